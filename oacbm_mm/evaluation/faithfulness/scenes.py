"""A photo as the model gets it, with the regions of its object and parts."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.evaluation.faithfulness.paint import RADIUS
from oacbm_mm.evaluation.samples import true_maps

KEYPOINT_SQUARE = 0.25
"""The side of a keypoint's region, as a share of the box's long side."""


@dataclass(frozen=True, eq=False)
class Scene:
    """
    Attributes:
        pixels: (3, H, W) RGB in 0..255.
        label: The object's number in the tree.
        object: (H, W) its mask or else its box. None if it has neither.
        parts: (H, W) for each part that is labelled, by its number in the tree.
        truth: (K,) what each score should be: 0 where the part is labelled as not visible.
        discs: (H, W) the discs about a part's keypoints, by its number. Empty if there are masks.
    """

    pixels: Tensor
    label: int
    object: Tensor | None
    parts: dict[int, Tensor]
    truth: Tensor
    discs: dict[int, Tensor] = field(default_factory=dict)


def scene_of(item: dict[str, Any], tree: ConceptTree) -> Scene:
    """From what a test pipeline packs: a stretched photo, and labels at its original size."""
    pixels, sample = item["inputs"].float(), item["data_samples"]
    size, label = pixels.shape[-2:], int(sample.gt_label)
    part_of = torch.as_tensor(tree.part_of)
    region = None
    parts: dict[int, Tensor] = {}
    discs: dict[int, Tensor] = {}
    if "gt_box" in sample:
        scale = torch.tensor(size[::-1]) / torch.tensor(sample.ori_shape[::-1])
        corners = sample.gt_box.view(2, 2)
        region = _rectangle(corners.mean(dim=0) * scale, corners.diff(dim=0)[0] * scale, size)
        long_side = corners.diff(dim=0).max() * scale
        for point in sample.get("gt_points", ()):
            part, centre = int(point[0]), point[1:] * scale
            square = _rectangle(centre, KEYPOINT_SQUARE * long_side, size)
            disc = _ellipse(centre, RADIUS * long_side, size)
            parts[part], discs[part] = (
                square | parts.get(part, square),
                disc | discs.get(part, disc),
            )
    if "gt_object_mask" in sample:
        region = _stretched(sample.gt_object_mask.data, size)[0] == 1
    if (concepts := true_maps(sample.to_dict())) is not None:
        # Background K and ignore -1 are the last two cells.
        labels = F.pad(part_of, (0, 2), value=-1)[_stretched(torch.from_numpy(concepts), size)]
        parts = {int(part): (labels == part).any(dim=0) for part in labels[labels >= 0].unique()}
        discs = {}
    truth = torch.as_tensor(tree.ownership[label]).float()
    if "gt_attributes" in sample:
        truth = torch.where(sample.gt_attributes >= 0, sample.gt_attributes, truth)
    if parts:
        truth = truth * torch.isin(part_of, torch.tensor(list(parts)))
    region = region if region is not None and region.any() else None
    return Scene(pixels, label, region, parts, truth, discs)


def _stretched(labels: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(labels[None].float(), size, mode="nearest-exact")[0].long()


def _ellipse(centre: Tensor, radii: Tensor, size: tuple[int, ...]) -> Tensor:
    """Mark the pixels whose middles are within the (x, y) `radii` of the (x, y) `centre`."""
    x, y = ((torch.arange(size[1 - axis]) + 0.5 - centre[axis]) / radii[axis] for axis in (0, 1))
    return x**2 + y[:, None] ** 2 <= 1


def _rectangle(centre: Tensor, extent: Tensor, size: tuple[int, ...]) -> Tensor:
    """Moved inside the photo rather than cut, so that equal extents give equal areas."""
    limit = torch.tensor(size[::-1])
    extent = extent.round().long().clamp(min=1).minimum(limit)
    x, y = (centre - extent / 2).round().long().clamp(min=0).minimum(limit - extent)
    region = torch.zeros(size, dtype=torch.bool)
    region[y : y + extent[1], x : x + extent[0]] = True
    return region
