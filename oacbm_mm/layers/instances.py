"""Telling apart the objects that one foreground mask covers."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import resize

_SIDE = 32
_OFF = 30.0  # Taken from the logits of every other object.


def keep_main_object(logits: Tensor) -> Tensor:
    """Lower (B, 1, H, W) mask logits wherever `main_object` sees another object."""
    return logits - _OFF * (1 - main_object(logits.sigmoid()))


def main_object(
    mask: Tensor, core: float = 0.9, rival: float = 0.1, spread: float = 0.25
) -> Tensor:
    """(B, 1, H, W) in 0..1: 0 where a pixel lies nearer to another object than to the main one.

    An object is a connected patch of `mask` above `core`, and the main one is the largest, its
    pixels weighted by a Gaussian around the middle. With no rival, the result is 1 all over.

    Args:
        rival: A smaller patch than this share of the main one is a stray part, and no object.
        spread: The Gaussian's standard deviation, as a share of the photo's side.
    """
    inside = (resize(mask.float(), (_SIDE, _SIDE)) > core).float()
    numbers = torch.arange(1, _SIDE**2 + 1, device=mask.device).view(_SIDE, _SIDE)
    labels = _settled(lambda x: inside * F.max_pool2d(x, 3, 1, 1), inside * numbers, 2 * _SIDE)
    offset = ((torch.arange(_SIDE, device=mask.device) + 0.5) / _SIDE - 0.5) / spread
    central = (-0.5 * (offset[:, None].square() + offset.square())).exp()
    area, weight = _totals(labels, inside), _totals(labels, inside * central)
    main = weight.argmax(dim=1, keepdim=True)
    counts = area.gather(1, labels.long().flatten(1)) >= rival * area.gather(1, main)
    # The main object claims a cell with 2 and a rival with 1, and both spread at the same pace.
    claim = inside * counts.view_as(inside) * (1 + (labels == main[..., None, None]))
    claim = _settled(lambda x: torch.where(x > 0, x, F.max_pool2d(x, 3, 1, 1)), claim, _SIDE)
    return resize((claim != 1).float(), mask.shape[-2:])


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
