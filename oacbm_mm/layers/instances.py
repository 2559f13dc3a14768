"""Telling apart the objects that one foreground mask covers."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import resize

_SIDE = 32
_OFF = 30.0  # Taken from the logits of every other object.


def keep_main_object(logits: Tensor, ramp: float) -> Tensor:
    """Lower (B, 1, H, W) mask logits wherever `main_object` sees another object.

    Args:
        ramp: A rival fades in as its link to the main object falls this far under the threshold
            that parts them. At 0 it goes all at once, so rounding can cut off a bird's tail.
    """
    kept, apart = main_object(logits.sigmoid(), ramp=ramp)
    pair = torch.stack([logits, logits - _OFF * (1 - kept)])
    shares = torch.stack([1 - apart, apart])
    on, off = ((shares * x.sigmoid()).sum(dim=0).clamp(min=1e-30).log() for x in (pair, -pair))
    return on - off


def main_object(
    mask: Tensor, core: float = 0.9, rival: float = 0.1, spread: float = 0.25, ramp: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Tell the main object of a (B, 1, H, W) mask from its rivals.

    An object is a connected patch of `mask` above `core`, and the main one is the largest, its
    pixels weighted by a Gaussian around the middle.

    Args:
        rival: A smaller patch than this share of the main one is a stray part, and no object.
        spread: The Gaussian's standard deviation, as a share of the photo's side.
        ramp: See `keep_main_object`.

    Returns:
        (B, 1, H, W) in 0..1, which is 0 where a pixel lies nearer to a rival than to the main
        object, and (B, 1, 1, 1) in 0..1, how plainly a rival stands apart.
    """
    small = resize(mask.float(), (_SIDE, _SIDE))
    inside = (small > core).float()
    numbers = torch.arange(1, _SIDE**2 + 1, device=mask.device).view(_SIDE, _SIDE)
    labels = _settled(lambda x: inside * F.max_pool2d(x, 3, 1, 1), inside * numbers, 2 * _SIDE)
    offset = ((torch.arange(_SIDE, device=mask.device) + 0.5) / _SIDE - 0.5) / spread
    central = (-0.5 * (offset[:, None].square() + offset.square())).exp()
    area, weight = _totals(labels, inside), _totals(labels, inside * central)
    main = weight.argmax(dim=1, keepdim=True)
    size = area.gather(1, labels.long().flatten(1)) / area.gather(1, main).clamp(min=1)
    size, is_main = size.view_as(inside), labels == main[..., None, None]
    # The main object claims a cell with 2 and a rival with 1, and both spread at the same pace.
    claim = inside * (size >= rival) * (1 + is_main)
    claim = _settled(lambda x: torch.where(x > 0, x, F.max_pool2d(x, 3, 1, 1)), claim, _SIDE)
    kept = resize((claim != 1).float(), mask.shape[-2:])
    if not ramp:
        return kept, torch.ones_like(kept[..., :1, :1])
    # The lowest value on the best path from the main object.
    link = _settled(lambda x: small.minimum(F.max_pool2d(x, 3, 1, 1)), small * is_main, 2 * _SIDE)
    apart = inside * ((core - link) / ramp).clamp(0, 1) * (size / rival - 1).clamp(0, 1)
    return kept, apart.amax(dim=(2, 3), keepdim=True)


def _settled(step: Callable[[Tensor], Tensor], values: Tensor, limit: int) -> Tensor:
    """Take `limit` steps. A CPU stops once they change nothing, which an export cannot see."""
    may_stop = values.is_cpu and not torch.compiler.is_compiling()
    for _ in range(limit):
        before, values = values, step(values)
        if may_stop and torch.equal(before, values):
            break
    return values


def _totals(labels: Tensor, values: Tensor) -> Tensor:
    """(B, labels) the sum of the values under each label."""
    empty = F.pad(torch.zeros_like(values.flatten(1)), (0, 1))
    return empty.scatter_add(1, labels.long().flatten(1), values.flatten(1))
