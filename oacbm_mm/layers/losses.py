"""Losses for masks, boxes and keypoints. Each is a mean over photos of a mean within a photo."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .adapter import distinct_looks
from .blocks import resize


def weighted_bce(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Binary cross-entropy on (B, ...) values. A photo with no weight adds nothing."""
    loss = F.binary_cross_entropy_with_logits(logits.float(), target.float(), reduction="none")
    weight = weight.float().expand_as(loss).flatten(1)
    return ((loss.flatten(1) * weight).sum(dim=1) / weight.sum(dim=1).clamp(min=1)).mean()


def attribute_bce(logits: Tensor, targets: Tensor, visible: Tensor | float = 1) -> Tensor:
    """The same on (B, K) targets in 0..1, leaving out those of -1 and those not `visible`."""
    return weighted_bce(logits, targets.clamp(min=0), visible * (targets >= 0))


def box_cover(boxes: Tensor, size: tuple[int, ...]) -> Tensor:
    """(B, 1, h, w) how much of each cell lies in (B, 4) boxes x0, y0, x1, y1 given in 0..1."""

    def along(low: Tensor, high: Tensor, cells: int) -> Tensor:
        edge = torch.arange(cells, device=boxes.device)
        low, high = ((end[:, None] * cells - edge).clamp(0, 1) for end in (low, high))
        return high - low

    x0, y0, x1, y1 = boxes.T
    rows, columns = along(y0, y1, size[0]), along(x0, x1, size[1])
    return (rows[:, :, None] * columns[:, None, :])[:, None]


@torch.no_grad()
def mask_from_box(boxes: Tensor, guidance: Tensor, size: tuple[int, ...]) -> Tensor:
    """A (B, 1, H, W) guess at the object in each box: two-means on the guidance features.

    Patches outside the box stay background, and those inside join the group that they resemble.
    """
    looks = distinct_looks(guidance.float()).flatten(1, 2)
    cover = box_cover(boxes, guidance.shape[-2:]).flatten(1)[..., None]
    share = cover
    for _ in range(4):
        inside, outside = F.normalize(share, 1, dim=1), F.normalize(1 - share, 1, dim=1)
        margin = looks @ (looks.mT @ (inside - outside))
        middle = (margin * (inside + outside)).sum(dim=1, keepdim=True) / 2
        share = (cover > 0) * (30 * (margin - middle)).sigmoid()
    share = torch.where(cover.mean(dim=1, keepdim=True) > 0.9, 1, share)  # No background to go by.
    return resize(share.view(-1, 1, *guidance.shape[-2:]), size) * box_cover(boxes, size)


def point_heat(
    points: Tensor, spread: Tensor, parts: int, size: tuple[int, ...], least: float = 1.0
) -> Tensor:
    """(R, H, W) Gaussians of height 1 at one photo's (N, 3) rows of part, x, y in 0..1.

    Args:
        spread: (2,) the standard deviation along x and y, in 0..1.
        least: The least standard deviation, in cells.
    """

    def along(centres: Tensor, sigma: Tensor, cells: int) -> Tensor:
        offset = torch.arange(cells, device=points.device) + 0.5 - centres[:, None] * cells
        return (-0.5 * (offset / (sigma * cells).clamp(min=least)).square()).exp()

    rows = along(points[:, 2].clamp(0, 1), spread[1], size[0])
    columns = along(points[:, 1].clamp(0, 1), spread[0], size[1])
    blobs = rows[:, :, None] * columns[:, None, :]
    index = points[:, 0].long()[:, None, None].expand_as(blobs)
    return blobs.new_zeros(parts, *size).scatter_reduce(0, index, blobs, "amax")


def heat_loss(logits: Tensor, heat: Tensor) -> Tensor:
    """For (B, R, H, W) maps: each should peak at its keypoint, and be 1 near it and 0 elsewhere."""
    logits, heat = logits.float().flatten(2), heat.flatten(2)
    visible = (heat.amax(dim=-1) > 0).float()
    target = F.normalize(heat.square(), 1, dim=-1)
    place = -(target * logits.log_softmax(dim=-1)).sum(dim=(1, 2)) / visible.sum(1).clamp(min=1)
    level = F.binary_cross_entropy_with_logits(logits, (2 * heat - 0.3).clamp(0, 1))
    return place.mean() + 30 * level
