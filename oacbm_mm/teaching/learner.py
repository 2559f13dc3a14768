"""One fit of the model to the answers, just as `oacbm fit --labels` would do it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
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
from oacbm_mm.fitting.misfiled import probably_misfiled
from oacbm_mm.fitting.recipe import Options, Plan
from oacbm_mm.fitting.targets import labelled_batches
from oacbm_mm.models.checkpoints import describe, save_model
from oacbm_mm.models.mask_heads.probe import ProbeMaskHead
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.structures.examples import Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.teaching.gains import Gain, answer_gains
from oacbm_mm.teaching.photos import Photos

_BATCH = 8
_ANY_TREE = ConceptTree([Row("one", "part"), Row("other", "part")])


@dataclass(frozen=True, eq=False)
class Snapshot:
    """What the model of `answers` makes of the n encoded photos that are not left out.

    Attributes:
        tree: The seen rows of the tree.
        numbers: (n,) those photos, in order.
        scores: (n, K).
        probabilities: (n, C), where C is 0 with fewer than two classes.
        looks: (n, G) the mean guidance feature of each object, of unit length.
        held: The class of each photo that was held out, by its number.
        rejected: The photos that it calls none of the classes.
        doubts: The likeliest class of each photo that is probably misfiled, the worst first.
        unreadable: The keys of the concepts that it cannot read.
        gains: What each concept's answers have gained, by its key.
        parts: (R, D) the embeddings of the parts' names.
    """

    answers: Answers
    tree: ConceptTree
    numbers: NDArray[np.int64]
    scores: NDArray[np.float32]
    probabilities: NDArray[np.float32]
    looks: NDArray[np.float32]
    held: dict[int, int]
    rejected: set[int]
    doubts: dict[int, int]
    unreadable: set[tuple[str, str]]
    gains: dict[tuple[str, str], Gain]
    mask_head: ProbeMaskHead
    neck: ProbeNeck
    parts: Tensor

    def right(self) -> dict[int, bool]:
        """Tell for each held photo whether the model names its class, and does not reject it."""
        if not self.probabilities.size:
            return {}
        guesses = self.probabilities.argmax(axis=1)[np.searchsorted(self.numbers, list(self.held))]
        pairs = zip(self.held, guesses.tolist(), strict=True)
        return {n: guess == self.held[n] and n not in self.rejected for n, guess in pairs}


class Learner:
    """Holds the model. Only one thread may call `fit` and `save`."""

    def __init__(self, source: Source, path: Path, size: int | None, options: Options) -> None:
        self._plan = Plan(replace(source, partial=True), _ANY_TREE, {}, {}, 1, size=size)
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
        return self._snapshot(answers, data, fit_model(model, batches), go_on)

    def _snapshot(
        self, answers: Answers, data: Any, fit: Fit, go_on: Callable[[], None]
    ) -> Snapshot:
        grounder, tree = self.model.grounder, self.model.tree.seen()
        names = (data.get_data_info(index)["name"] for index in fit.targets.index.tolist())
        fitted = [self.photos.numbers[name] for name in names]
        samples = {self.photos.numbers[one.name]: one for one in data.source.samples}
        numbers, photos = self._with_the_rest(
            fitted, sorted(samples.keys() - {*fitted}), fit, go_on
        )
        scores, labels = photos.scores.patch.numpy(), self._labels(data)
        probabilities, doubts = self._probabilities(scores, tree), {}
        if fit.logits is not None:
            unbiased = probabilities.copy()
            unbiased[np.searchsorted(numbers, fitted)] = fit.logits.softmax(dim=1).numpy()
            filed = [-1 if samples[n].confirmed else labels.get(n, -1) for n in numbers.tolist()]
            rows = probably_misfiled(unbiased, np.array(filed))
            doubts = {int(numbers[row]): int(unbiased[row].argmax()) for row in rows}
        trained = {data.get_data_info(index)["name"] for index in range(len(data))}
        guidance = photos.object_features[:, -grounder.backbone.guidance_channels :]
        return Snapshot(
            answers,
            tree,
            numbers,
            scores,
            probabilities,
            F.normalize(guidance).numpy(),
            {n: label for n, label in labels.items() if samples[n].name not in trained},
            set(numbers[self._rejected(photos, probabilities, tree)].tolist()),
            doubts,
            {one.key for one in compress(tree.concepts, ~grounder.readable(tree))},
            answer_gains(self.model, fit),
            *self.probes(),
            grounder.vocabulary(tree).parts.float().cpu(),
        )

    def _with_the_rest(
        self, fitted: list[int], rest: list[int], fit: Fit, go_on: Callable[[], None]
    ) -> tuple[NDArray[np.int64], Extracted]:
        """Score the photos that the fit did not read, and give all in order."""
        batches = [replace(fit.photos, parts=None)]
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

    def _rejected(
        self, photos: Extracted, probabilities: NDArray[np.float32], tree: ConceptTree
    ) -> NDArray[np.bool_]:
        """Tell which photos `Explanation.unknown` would be true of."""
        head = self.model.head
        if head is None or (threshold := head.familiarity.threshold(tree)) is None:
            return np.zeros(len(probabilities), bool)
        data = photos.scores.patch, photos.familiarity_features
        guesses = torch.from_numpy(probabilities.argmax(axis=1))
        return (head.familiarity(*data, guesses, tree) < threshold).numpy()

    def _labels(self, data: Any) -> dict[int, int]:
        """Give the seen class of each photo of the data's source that has one, held out or not."""
        tree, alignment, labels = data.tree, data.get_data_info(0)["alignment"], {}
        for sample in filter(alignment.uses, data.source.samples):
            label = alignment.label(sample)
            if label is not None and not tree.unseen_objects[label]:
                key = tree.object_ids[label]
                labels[self.photos.numbers[sample.name]] = tree.seen().object_index[key]
        return labels

    def save(self, path: Path) -> None:
        """Write the model as the last finished `fit` left it. It was scored on whole photos."""
        meta = describe(self._config(self.model.tree), self.model.grounder)
        meta["model"]["proposer"] = None
        save_model(self.model.state_dict(), meta, path)
