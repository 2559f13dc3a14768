"""One fit of the model to the answers, just as `oacbm fit --labels` would do it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.registry import DefaultScope
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts.answers import Answers
from oacbm_mm.datasets.layouts.partial import add_answers
from oacbm_mm.datasets.layouts.source import Source
from oacbm_mm.engine.building import build_model
from oacbm_mm.errors import UserError
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.extract import Extracted, extract
from oacbm_mm.fitting.fit import Fit, fit_model
from oacbm_mm.fitting.recipe import Options, Plan
from oacbm_mm.fitting.targets import labelled_batches
from oacbm_mm.models.checkpoints import describe, save_model
from oacbm_mm.models.mask_heads.probe import ProbeMaskHead
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.structures.examples import Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.teaching.photos import Photos

_BATCH = 8
_ANY_TREE = ConceptTree([Row("one", "part"), Row("other", "part")])


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What a model that was fitted to `answers` makes of the n encoded photos.

    Attributes:
        tree: The seen rows of the tree.
        numbers: (n,) those photos, in order.
        scores: (n, K).
        probabilities: (n, C), where C is 0 with fewer than two classes.
        looks: (n, G) the mean guidance feature of each object, of unit length.
        held: The class of each photo that was held out, by its number.
        parts: (R, D) the embeddings of the parts' names.
    """

    answers: Answers
    tree: ConceptTree
    numbers: NDArray[np.int64]
    scores: NDArray[np.float32]
    probabilities: NDArray[np.float32]
    looks: NDArray[np.float32]
    held: dict[int, int]
    mask_head: ProbeMaskHead
    neck: ProbeNeck
    parts: Tensor

    def right(self) -> dict[int, bool]:
        """Tell for each held photo whether the model names its class."""
        if not self.probabilities.size:
            return {}
        guesses = self.probabilities.argmax(axis=1)[np.searchsorted(self.numbers, list(self.held))]
        return {n: int(guess) == self.held[n] for n, guess in zip(self.held, guesses, strict=True)}


class Learner:
    """Holds the model. Only one thread may call `fit` and `save`."""

    def __init__(self, source: Source, path: Path, size: int | None, options: Options) -> None:
        self._plan = Plan(source, _ANY_TREE, {}, {}, 1, size=size)
        self.path, self.options = path, options
        cfg = self._config(_ANY_TREE)
        recipe.check_takes_marks(cfg)
        self.model, self.scope = build_model(cfg, None), cfg.default_scope
        self.photos, self._head = Photos(source, cfg, self.model.grounder), self.model.head

    def _config(self, tree: ConceptTree) -> Config:
        return recipe.compose(recipe.settings_for(replace(self._plan, tree=tree)), self.options)[1]

    def probes(self) -> tuple[ProbeMaskHead, ProbeNeck]:
        """Copy the stages that make the maps, to the CPU."""
        grounder = self.model.grounder
        return copy.deepcopy(grounder.mask_head).cpu(), copy.deepcopy(grounder.neck).cpu()

    @torch.no_grad()
    def fit(self, answers: Answers, go_on: Callable[[], None] = lambda: None) -> Snapshot:
        """Fit on the encoded photos, less a held fifth. `go_on` may raise, to stop early."""
        source, model = add_answers(self.photos.source, answers, self.path), self.model
        tree = source.default_tree()
        assert tree is not None
        plan = replace(self._plan, tree=tree)
        if plan.cannot_calibrate:
            raise UserError(f"{plan.cannot_calibrate}, so the model cannot learn from answers.")
        with DefaultScope.overwrite_default_scope(self.scope):
            data = self.photos.dataset(source, tree, holdout=recipe.holdouts(plan.seed)[0])

        def batches(_: str | None, limit: int) -> Iterator[tuple[ImageFeatures, Targets]]:
            for batch in labelled_batches(model, data, None, limit):
                go_on()
                yield batch

        model.head = self._head if plan.has_classes else None
        for stage in filter(None, [model.grounder, model.head]):
            stage.start_training(tree)
        fit, seen = fit_model(model, batches), tree.seen()
        names = (data.get_data_info(index)["name"] for index in fit.targets.index.tolist())
        numbers, photos = self._with_the_rest([self.photos.numbers[n] for n in names], fit, go_on)
        scores = photos.scores.patch.numpy()
        guidance = photos.object_features[:, -model.grounder.backbone.guidance_channels :]
        values = scores, self._probabilities(scores, seen), F.normalize(guidance).numpy()
        parts = model.grounder.vocabulary(seen).parts.float().cpu()
        return Snapshot(answers, seen, numbers, *values, self._held(data), *self.probes(), parts)

    def _with_the_rest(
        self, fitted: list[int], fit: Fit, go_on: Callable[[], None]
    ) -> tuple[NDArray[np.int64], Extracted]:
        """Score the encoded photos that the fit did not read, and give all in order."""
        rest, batches = sorted(self.photos.encoded - set(fitted)), [replace(fit.photos, parts=None)]
        for start in range(0, len(rest), _BATCH):
            go_on()
            inputs = self.photos.inputs(rest[start : start + _BATCH])
            batches.append(extract(self.model, self.model.grounder.encode(inputs)))
        numbers, order = torch.tensor(fitted + rest).sort()
        return numbers.numpy(), Extracted.cat(batches)[order]

    def _probabilities(self, scores: NDArray[np.float32], tree: ConceptTree) -> NDArray[np.float32]:
        if self.model.head is None:
            return scores[:, :0]
        rule = self.model.head.rule(tree)
        probabilities = np.zeros((len(scores), len(tree.objects)), np.float32)
        probabilities[:, list(rule.labels)] = rule.probabilities(scores.astype(np.float64))
        return probabilities

    def _held(self, data: Any) -> dict[int, int]:
        """Give the seen class of each encoded photo that has one, and that `data` left out."""
        records = list(map(data.get_data_info, range(len(data))))
        trained, alignment = {record["name"] for record in records}, records[0]["alignment"]
        tree, held = data.tree, {}
        for sample in filter(alignment.uses, data.source.samples):
            label = alignment.label(sample)
            if sample.name not in trained and label is not None and not tree.unseen_objects[label]:
                key = tree.object_ids[label]
                held[self.photos.numbers[sample.name]] = tree.seen().object_index[key]
        return held

    def save(self, path: Path) -> None:
        """Write the model as the last finished `fit` left it. It was scored on whole photos."""
        meta = describe(self._config(self.model.tree), self.model.grounder)
        meta["model"]["proposer"] = None
        save_model(self.model.state_dict(), meta, path)
