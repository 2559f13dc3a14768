"""Fitting the probes that find objects and their parts, from class labels and a few marks."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions, resize
from oacbm_mm.layers.marks import Marks, click_heat
from oacbm_mm.models.base_grounder import BaseGrounder
from oacbm_mm.models.mask_heads.probe import ProbeMaskHead
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.structures.examples import Batches

MAX_PHOTOS = 600
"""The probes hold every patch in memory, so they are fitted on at most this many photos."""
_OFF_OBJECT = 0.7  # A part whose marks have less of the object mask than this widens it.


def has_probes(grounder: BaseGrounder) -> bool:
    return any(isinstance(one, ProbeMaskHead | ProbeNeck) for one in grounder.children())


def fit_probes(grounder: Any, batches: Batches) -> None:
    """Find the objects, and their parts: by their marks, or else by their names and looks."""
    tree, rows = grounder.tree, []
    vocabulary = grounder.vocabulary(tree.seen())
    for inputs, samples in batches("Finding the objects and their parts", MAX_PHOTOS):
        features = grounder.encode(inputs)
        size = features.frozen.shape[2:]
        masks = resize(grounder.find_objects(features, vocabulary).masks, size)
        pixels = resize(inputs, grounder.neck.map_size(features.adapted))
        batch = features.frozen.half(), pixels.half(), masks, seen_labels(samples, tree)
        rows.append([*(one.cpu() for one in batch), *marks_of(samples, tree, size)])
    frozen, pixels, masks, labels, *marks = map(torch.cat, zip(*rows, strict=True))
    rows.clear()
    if isinstance(grounder.mask_head, ProbeMaskHead):
        masks = grounder.mask_head.fit(frozen)
    if isinstance(grounder.neck, ProbeNeck):
        grounder.neck.fit(frozen, pixels, masks, labels, vocabulary)
        fit_marked(grounder.mask_head, grounder.neck, frozen, Marks(*marks), tree.seen().parts)


def fit_marked(
    mask_head: Any,
    neck: ProbeNeck,
    frozen: Tensor,
    marks: Marks,
    parts: Sequence[str],
    only: str | None = None,
) -> None:
    """Learn the marked parts, or `only` one. Those that lie off the object are added to it."""
    said = (marks.shown | marks.absent).any(dim=1)
    frozen, marks = frozen[said].float(), Marks(*(one[said] for one in marks))
    probes = neck.marked
    probes.fit(frozen[:, neck.widths[0] :], marks, parts, only)
    if isinstance(mask_head, ProbeMaskHead) and mask_head.is_fitted and said.any():
        inside = (marks.heat * mask_head.foreground(frozen)).sum(dim=(0, 2, 3))
        off = inside < _OFF_OBJECT * marks.heat.sum(dim=(0, 2, 3))
        rows = [row for row, name in enumerate(probes.parts) if name in parts]
        rows = [row for row in rows if off[parts.index(probes.parts[row])]]
        mask_head.widen(probes.weight[rows], probes.bias[rows] - probes.floor[rows])


def marks_of(samples: Sequence[Any], tree: ConceptTree, size: tuple[int, int]) -> Marks:
    """Draw the samples' keypoints and part masks on a grid of patches, for the seen parts."""
    count, heat, absent = len(tree.parts), [], []
    part_of = F.pad(torch.as_tensor(tree.part_of), (0, 1), value=count)
    for sample in samples:
        points = sample.get("gt_points", torch.zeros(0, 3)).cpu()
        own = click_heat(points / torch.tensor([1, *sample.img_shape[::-1]]), count, size)
        if "gt_sem_seg" in sample:
            labels = part_of[sample.gt_sem_seg.data.cpu().clamp(max=len(tree.concepts))]
            drawn = (labels == torch.arange(count)[:, None, None, None]).any(dim=1)
            own = own.maximum(F.adaptive_avg_pool2d(drawn.float(), size))
        heat.append(own)
        absent.append(sample.get("gt_absent", torch.zeros(count)).cpu() > 0)
    seen = positions(tree.seen().parts, tree.parts)
    return Marks(torch.stack(heat)[:, seen], torch.stack(absent)[:, seen])


def seen_labels(samples: Sequence[Any], tree: ConceptTree) -> Tensor:
    """(B,) each photo's number among the seen classes, or -1."""
    seen = torch.cat([positions(tree.object_ids, tree.seen().object_ids), torch.tensor([-1])])
    return seen[[int(sample.get("gt_label", -1)) for sample in samples]].long()
