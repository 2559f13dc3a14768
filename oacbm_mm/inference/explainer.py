"""A loaded model, as the two steps of an explanation: the towers, then a vocabulary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import Concept, ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.inference.inputs import Picture
from oacbm_mm.io.storage import PathLike
from oacbm_mm.models.base import mean_with_mirror
from oacbm_mm.models.checkpoints import load_model, save_model
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.shipped import model_path
from oacbm_mm.structures.explanation import Explanation, some_of
from oacbm_mm.structures.grounding import READOUTS, Encoded, Grounding
from oacbm_mm.structures.rule import LinearRule

_HEAD_KEYS = ("readout", "concepts_per_class")


class Explainer:
    """The torch side of `ConceptInferencer`, which lists the arguments."""

    def __init__(self, name: PathLike, device: Any, options: Mapping[str, Any]) -> None:
        path, self.device, rest = model_path(name), _device(device), dict(options)
        wanted = {key: rest.pop(f"head.{key}") for key in _HEAD_KEYS if f"head.{key}" in rest}
        self.model, self.about = load_model(path, rest)
        # An untrained head classifies by the tree's own weights, under any readout.
        self.head = self.model.head or ConceptBottleneckHead(
            variants=[{"readout": readout} for readout in READOUTS]
        )
        self._choose_head(wanted, name)
        self.model.to(self.device)
        self._rule: tuple[ConceptTree, LinearRule] | None = None

    def _heads(self) -> dict[str, dict[str, Any]]:
        return {
            key: {"readout": key.partition("-")[0], "concepts_per_class": layer.keep}
            for key, layer in self.head.layers.items()
        }

    def _choose_head(self, wanted: Mapping[str, Any], name: PathLike) -> None:
        """Of the layers that fit `wanted`, take the one that is most like the default."""
        heads = self._heads()
        fits = [key for key, one in heads.items() if one == {**one, **wanted}]
        if not fits:
            raise UserError(
                f"{name} holds no head with {_describe(wanted)}. It holds: "
                f"{'; '.join(map(_describe, heads.values()))}. Choose one of those."
            )
        default = heads[self.head.chosen]
        best = max(fits, key=lambda key: sum(heads[key][k] == default[k] for k in _HEAD_KEYS))
        self.head.choose(best)

    @torch.no_grad()
    def encode(self, pictures: Sequence[Picture]) -> list[Encoded]:
        """The batch and, for a model that averages with the mirror, the mirrored batch."""
        pixels = torch.from_numpy(np.stack([picture.pixels for picture in pictures]))
        inputs = pixels.to(self.device).permute(0, 3, 1, 2).contiguous().float()
        views = [inputs, inputs.flip(-1)] if self.model.flip_tta else [inputs]
        return [self.model.grounder.encode(view) for view in views]

    @torch.no_grad()
    def ground(
        self, views: Sequence[Encoded], tree: ConceptTree, mask: Tensor | None = None
    ) -> Grounding:
        mask = None if mask is None else mask.to(self.device)
        prune = len(views) == len(views[0].photo) == 1 and self.model.grounder.prunes(tree)
        found = self.model.grounder.ground(views[0], tree, mask, prune)
        if len(views) == 1:
            return found
        mirrored = None if mask is None else mask.flip(-1)
        return mean_with_mirror(found, self.model.grounder.ground(views[1], tree, mirrored))

    def explanations(
        self,
        pictures: Sequence[Picture],
        found: Grounding,
        classify: bool,
        notes: Sequence[str] = (),
    ) -> list[Explanation]:
        tree, map_of = found.vocabulary.tree, found.map_of.cpu().numpy()
        rule = self.rule(tree) if classify else None
        notes = (*self._zero_shot_notes(tree), *(self._off_notes(tree) if rule else ()), *notes)
        scores, presence = _array(found.scores(self.head.readout)), _array(found.presence)
        visibility = np.zeros((len(pictures), len(tree.parts)), dtype=np.float32)
        np.maximum.at(visibility.T, tree.part_of, presence.T[map_of])
        if not self.model.grounder.trained.value["queries"]:
            visibility[:] = 1  # A tower's own maps are faint everywhere, so they prove no absence.
        return [
            Explanation(
                image=picture.name,
                size=picture.frame.size,
                thumbnail=picture.thumbnail,
                tree=tree,
                scores=scores[index].astype(np.float64),
                maps=_array(found.maps[index]),
                map_of=map_of,
                object_mask=_array(found.mask[index, 0]),
                visibility=visibility[index],
                rule=rule,
                readout=self.head.readout,
                extra_notes=notes,
            )
            for index, picture in enumerate(pictures)
        ]

    @torch.no_grad()
    def rule(self, tree: ConceptTree) -> LinearRule:
        """One object for as long as the tree stays, so that explanations share their weights."""
        if self._rule is None or self._rule[0] != tree:
            weight, bias, labels, trained = self.head.rule(tree)
            classes = tuple(tree.objects[label] for label in labels.tolist())
            arrays = (x.cpu().double().numpy() for x in (weight, bias))
            self._rule = tree, LinearRule(classes, next(arrays), next(arrays), trained)
        return self._rule[1]

    def _zero_shot_notes(self, tree: ConceptTree) -> list[str]:
        grounder = self.model.grounder
        queries = set(grounder.trained.value["queries"])
        if grounder.neck.factorised:
            seen = grounder.trained_tree.seen().concepts if grounder.trained_tree else ()
            trained = {one[:2] for one in seen}
            parts = [part for part in tree.parts if part not in queries]
            new = [one.name for one in tree.concepts if one.attribute and one[:2] not in trained]
        else:
            parts, new = [], [one.name for one in tree.concepts if one.name not in queries]
        return [
            f"The model was not trained on these {kind}, and reads them zero-shot: "
            f"{some_of(names, '; ')}."
            for kind, names in (("parts", parts), ("concepts", new))
            if names
        ]

    def _off_notes(self, tree: ConceptTree) -> list[str]:
        off = set(map(tuple, self.head.trained.value["off"]))
        names = [one.name for one in tree.concepts if one[:2] in off]
        return [f"Switched off, so no class uses them: {some_of(names, '; ')}."] if names else []

    def switch_off(self, concept: Concept) -> None:
        self.head.switch_off(concept.part, concept.attribute)
        self.model.head, self._rule = self.head.to(self.device), None

    def save(self, path: PathLike) -> None:
        config = dict(self.about["model"])
        if self.model.head is not None:
            heads, own = self._heads(), config.get("head") or {"type": "ConceptBottleneckHead"}
            config["head"] = {**own, **heads[self.head.chosen], "variants": [*heads.values()]}
        try:
            save_model(self.model.state_dict(), {**self.about, "model": config}, path)
        except (OSError, RuntimeError) as error:  # torch.save reports a bad place as the latter.
            cause = getattr(error, "strerror", None) or error
            raise UserError(f"{path} cannot be written: {cause}. Choose another file.") from None


def _array(values: Tensor) -> NDArray[np.float32]:
    """A copy, so that one explanation does not hold its whole batch in memory."""
    return values.float().cpu().numpy().copy()


def _describe(head: Mapping[str, Any]) -> str:
    words = [f"the {head['readout']} readout"] if "readout" in head else []
    if "concepts_per_class" in head:
        count = head["concepts_per_class"]
        words.append(f"{'all' if count is None else count} concepts per class")
    return " and ".join(words)


def _device(name: Any) -> torch.device:
    try:
        device = torch.device(get_device() if name is None else name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0][:120]
        raise UserError(
            f"The device {name!r} cannot be used ({cause}). Give cpu, or a GPU such as cuda:0."
        ) from None
    return device
