"""A closer look at small objects: a window of half the photo's width and height.

A window is (x, y, side): its centre in -1..1, and its side as a share of the photo's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import resize

FACTOR = 2
_CELLS = 16  # Along a window's side. Windows start on whole cells, so patches stay whole.


def best_windows(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Centre a window on the bulk of each of (B, 1, h, w) masks.

    Returns:
        The (B, 3) windows, and the (B,) share of each mask that the best window can hold.
    """
    masks = resize(masks.float(), (FACTOR * _CELLS,) * 2)
    held = F.avg_pool2d(masks, _CELLS, 1).amax(dim=(1, 2, 3)) / FACTOR**2
    centred = F.avg_pool2d(F.avg_pool2d(masks, _CELLS // 2, 1), _CELLS // 2 + 1, 1)
    best, count = centred.flatten(1).argmax(dim=1), centred.shape[-1]
    centres = (torch.stack([best % count, best // count], dim=1) - count // 2) / _CELLS
    return F.pad(centres, (0, 1), value=1 / FACTOR), held / (masks.mean(dim=(1, 2, 3)) + 1e-6)


def windows_on(masks: Tensor, least_share: float) -> Tensor:
    """Give `best_windows`, or the whole photo where one holds under `least_share` of its mask."""
    windows, shares = best_windows(masks)
    return windows.where(shares[:, None] >= least_share, windows.new_tensor([0, 0, 1]))


def crop(images: Tensor, windows: Tensor, size: tuple[int, ...], mode: str = "bilinear") -> Tensor:
    """Resample what (B, D, ., .) images have in their (B, 3) windows to an (h, w) `size`."""
    grid = _grid(size, windows) * windows[:, None, None, 2:] + windows[:, None, None, :2]
    return F.grid_sample(images.float(), grid, mode, "border", align_corners=False)


def paste(images: Tensor, windows: Tensor) -> Tensor:
    """Lay (B, D, h, w) crops on (B, D, 2h, 2w) whole photos. Their borders fill the rest."""
    inverse = torch.cat([-windows[:, :2], torch.ones_like(windows[:, 2:])], dim=1) / windows[:, 2:]
    return crop(images, inverse, (FACTOR * images.shape[2], FACTOR * images.shape[3]))


def inside(windows: Tensor, size: tuple[int, ...]) -> Tensor:
    """(B, 1, h, w) true in each of the (B, 3) windows."""
    distances = (_grid(size, windows) - windows[:, None, None, :2]).abs().amax(dim=-1)
    return (distances < windows[:, None, None, 2])[:, None]


def _grid(size: tuple[int, ...], like: Tensor) -> Tensor:
    """(h, w, 2) x and y of the cells' centres, in -1..1."""
    y, x = ((2 * torch.arange(side, device=like.device) + 1) / side - 1 for side in size)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)
