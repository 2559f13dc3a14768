"""Moving the borders of maps onto the edges of the photo."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import resize

_REACH, _STEPS = 2, 5
_OFFSETS = [(r * y, r * x) for r in (1, _REACH) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
_COLOUR = 12.0  # The distance in RGB, of 255, at which a neighbour counts 1 / e as much.


def _neighbours(maps: Tensor) -> list[Tensor]:
    height, width = maps.shape[-2:]
    padded = F.pad(maps, (_REACH,) * 4, mode="replicate")
    starts = ((_REACH + y, _REACH + x) for y, x in _OFFSETS)
    return [padded[..., y : y + height, x : x + width] for y, x in starts]


def snap_to_edges(maps: Tensor, pixels: Tensor) -> Tensor:
    """Average each cell of (B, N, H, W) over its neighbours of like colour, several times.

    This is pixel-adaptive mask refinement (Araslanov and Roth 2020), with a fixed colour scale.

    Args:
        pixels: (B, 3, ., .) RGB in 0..255.
    """
    fine = resize(pixels.float(), (4 * maps.shape[2], 4 * maps.shape[3]))
    photo = F.avg_pool2d(fine, 4) / _COLOUR
    distances = [(other - photo).square().sum(dim=1, keepdim=True) for other in _neighbours(photo)]
    first, *weights = (-torch.stack(distances).clamp(max=50)).softmax(dim=0)
    maps = maps.float().contiguous()
    for _ in range(_STEPS):
        nearest, *others = _neighbours(maps)
        maps = first * nearest
        for weight, other in zip(weights, others, strict=True):
            maps = torch.addcmul(maps, weight, other)
    return maps
