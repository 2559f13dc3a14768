"""Fits the probes that find objects and parts where masks and keypoints are few, or none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.fitting.targets import Batches
from oacbm_mm.layers import zoom
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.marks import Marks, grow_clicks
from oacbm_mm.layers.upsampling import SCALE
from oacbm_mm.models.mask_heads.probe import ProbeMaskHead
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.structures.examples import Targets
from oacbm_mm.structures.features import ImageFeatures

MAX_PROBE_PHOTOS = 600
"""The probes hold every patch in memory, so they are fitted on fewer photos than the reader."""
_ZOOM_PHOTOS = 80


def fit_zoom(grounder: Any, batches: Batches) -> None:
    """Have the model read each photo in a window, if the objects of some photos are all small.

    A mark may lie anywhere, and so may a defect, so either keeps the whole photo in view.
    """
    head, rows = grounder.mask_head, []
    if not isinstance(head, ProbeMaskHead):
        return
    head.finder.clear()
    if not head.zoom or grounder.tree.seen().by_absence.any():
        return
    for features, targets in batches("Measuring the objects", _ZOOM_PHOTOS):
        if any(said.any() for said in _marks(targets)):
            return
        rows.append((features.frozen.half().cpu(), features.pixels))
    masks = head.fit(torch.cat([frozen for frozen, _ in rows]))
    if head.are_small(masks):
        head.fit_finder(torch.cat([grounder.glance(pixels).cpu() for _, pixels in rows]), masks)


def fit_probes(grounder: Any, batches: Batches) -> Batches:
    """Find the objects, and their parts: by marks, answers, good photos, or names and looks.

    Returns:
        The same batches, in which the good photos differ from the others as fresh ones would.
    """
    vocabulary, neck, rows = grounder.vocabulary(grounder.tree.seen()), grounder.neck, []
    for features, targets in batches("Finding the objects and their parts", MAX_PROBE_PHOTOS):
        masks = grounder.find_objects(features, vocabulary).masks
        images = features.frozen, features.pixels, masks, _marks(targets).heat.to(masks)
        frozen, pixels, masks, heat = (x.cpu() for x in _as_encoded(features, images))
        rows.append((frozen.half(), pixels.half(), masks, replace(targets, heat=heat)))
    *columns, batched = zip(*rows, strict=True)
    (frozen, pixels, masks), targets = map(torch.cat, columns), Targets.cat(batched)
    del rows, columns
    marks, held_out = _marks(targets), {}
    if isinstance(neck, ProbeNeck):
        held_out = neck.fit_defects(frozen, targets, marks, vocabulary.tree)
    if isinstance(grounder.mask_head, ProbeMaskHead):
        masks = grounder.mask_head.fit(frozen, whole_frame=bool(held_out))
    if isinstance(neck, ProbeNeck):
        neck.fit_names(frozen, pixels, masks, targets.labels, vocabulary, targets.answers)
        fit_marks(grounder.mask_head, neck, frozen, marks, vocabulary.tree.parts)

    def out_of_fold(title: str | None, limit: int) -> Iterator[tuple[ImageFeatures, Targets]]:
        for features, targets in batches(title, limit):
            pairs = zip(targets.index.tolist(), neck.anomaly(features), strict=True)
            anomaly = torch.stack([held_out.get(n, fitted).to(fitted) for n, fitted in pairs])
            yield replace(features, anomaly=anomaly), targets

    return out_of_fold if held_out else batches


def _marks(targets: Targets) -> Marks:
    assert targets.heat is not None and targets.absent is not None and targets.clicked is not None
    return Marks(targets.heat, targets.absent, targets.clicked)


def _as_encoded(features: ImageFeatures, images: Sequence[Tensor]) -> list[Tensor]:
    """Bring features, pixels, masks and marks to the window and the grid that the towers saw."""
    windows, grid = features.windows, features.frozen.shape[2:]
    sizes = [grid, [SCALE * side for side in grid], grid, grid]
    images = [resize(image, tuple(size)) for image, size in zip(images, sizes, strict=True)]
    if windows is None:
        return images
    return [zoom.crop(x, windows, tuple(n // zoom.FACTOR for n in x.shape[2:])) for x in images]


def fit_marks(
    mask_head: Any,
    neck: ProbeNeck,
    frozen: Tensor,
    marks: Marks,
    parts: Sequence[str],
    only: str | None = None,
) -> None:
    """Learn the marked parts, or `only` one. Those that lie off the object are added to it."""
    said = (marks.shown | marks.absent).any(dim=1)
    frozen, marks = frozen[said], Marks(*(values[said] for values in marks))
    if not said.any():
        return neck.fit_marks(frozen, marks, parts, only)
    by_probe = isinstance(mask_head, ProbeMaskHead)
    masks = mask_head.without_marks(frozen) if by_probe else torch.ones_like(marks.heat[:, :1])
    neck.fit_marks(frozen, grow_clicks(marks, masks), parts, only)
    if by_probe:
        mask_head.take_in(neck, masks, marks, parts)
