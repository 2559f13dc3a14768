"""A part's maps as the latest clicks make them, without waiting for the whole fit."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers
from oacbm_mm.fitting.probes import MAX_PROBE_PHOTOS, fit_marks
from oacbm_mm.layers.marks import Marks, click_heat
from oacbm_mm.models.mask_heads.probe import ProbeMaskHead
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.structures.features import ImageFeatures, TowerFeatures
from oacbm_mm.structures.grounding import Objects
from oacbm_mm.structures.vocabulary import Vocabulary
from oacbm_mm.teaching.learner import Learner, Snapshot


def locate(
    mask_head: ProbeMaskHead, neck: ProbeNeck, frozen: Tensor, parts: Sequence[str], names: Tensor
) -> Tensor:
    """Map parts, whose (R, D) embeddings are `names`, from all that probes read: `frozen`."""
    frozen, tree = frozen.float(), ConceptTree(Row("", part) for part in parts)
    features = ImageFeatures(frozen, TowerFeatures(frozen, frozen, frozen), frozen, frozen)
    queries = Vocabulary(tree, names, names, names[:0]).part_queries()
    return neck.locate(features, Objects(mask_head.segment(frozen).sigmoid()), queries).maps


class LiveMaps:
    """Keeps its own copy of the model's probes, and teaches that the one part that is shown."""

    def __init__(self, learner: Learner) -> None:
        self.photos, (self.mask_head, self.neck) = learner.photos, learner.probes()
        self._snapshot: Snapshot | None = None
        self._taught: dict[str, dict[int, PhotoAnswers]] = {}

    def marked(self, answers: Answers) -> dict[int, PhotoAnswers]:
        """Give the photos that have marks and are not left out, by their numbers."""
        said = ((n, answers.photos.get(key)) for n, key in enumerate(self.photos.keys))
        return {number: one for number, one in said if one and one.parts and not one.left_out}

    @torch.no_grad()
    def __call__(
        self, numbers: Sequence[int], part: str, answers: Answers, snapshot: Snapshot | None
    ) -> dict[int, np.ndarray]:
        """Give (H, W) maps for those of the photos that are encoded, if the part can be mapped."""
        if snapshot and snapshot is not self._snapshot:
            self.mask_head, self.neck = copy.deepcopy((snapshot.mask_head, snapshot.neck))
            self._snapshot, self._taught = snapshot, {}
        marked = {n: one for n, one in self.marked(answers).items() if n in self.photos.encoded}
        if self._taught.get(part) != marked:
            self._teach(part, dict(list(marked.items())[:MAX_PROBE_PHOTOS]))
            self._taught[part] = marked
        name = torch.zeros(1, self.neck.widths[0])
        if snapshot and part in snapshot.tree.parts:
            name = snapshot.parts[[snapshot.tree.parts.index(part)]]
        numbers = [number for number in numbers if number in self.photos.encoded]
        if not numbers or not (part in self.neck.floors.value or name.any()):
            return {}
        maps = locate(self.mask_head, self.neck, self._frozen(numbers), [part], name)[:, 0]
        return dict(zip(numbers, maps.numpy(), strict=True))

    def _frozen(self, numbers: Sequence[int]) -> Tensor:
        return torch.stack([self.photos.frozen(number) for number in numbers])

    def _teach(self, part: str, marked: dict[int, PhotoAnswers]) -> None:
        if not marked:
            return self.neck.forget_marks(part)
        parts = sorted({part}.union(*(one.parts for one in marked.values())))
        frozen, heat = self._frozen(list(marked)), []
        for one in marked.values():
            rows = torch.tensor([(parts.index(name), x, y) for name, x, y in one.points])
            points = rows.view(-1, 3) / torch.tensor([1, *one.size])
            heat.append(click_heat(points, len(parts), (frozen.shape[2], frozen.shape[3])))
        absent = torch.tensor([[name in one.absent for name in parts] for one in marked.values()])
        marks = Marks(torch.stack(heat), absent, torch.ones_like(absent))
        fit_marks(self.mask_head, self.neck, frozen, marks, parts, part)
