"""Finding a part in any photo from a few marks on it.

Axes: n photos, G features, R parts, h by w patches.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .losses import point_heat

_PENALTY = 0.3
_SPREAD = 0.6  # A click's standard deviation, in patches.
_CONTEXT = 0.55  # The share of a patch's value that its neighbourhood gives.
_FLOOR = 0.4


class Marks(NamedTuple):
    """What a person said of n photos.

    Attributes:
        heat: (n, R, h, w) in 0..1, where each part was clicked or drawn.
        absent: (n, R) true where a part was said not to be there.
    """

    heat: Tensor
    absent: Tensor

    @property
    def shown(self) -> Tensor:
        """(n, R) true where a part is marked. If it is not absent either, it is unknown."""
        return self.heat.amax(dim=(2, 3)) > 0


class PartProbe(NamedTuple):
    """A linear function of a patch's features that is about 1 on the part and 0 elsewhere.

    Attributes:
        floor: The value under which the part is taken not to be there.
    """

    weight: Tensor
    bias: Tensor
    floor: Tensor


def click_heat(points: Tensor, parts: int, size: tuple[int, int]) -> Tensor:
    """Turn (m, 3) rows of part, x and y in 0..1 into (R, h, w) Gaussians."""
    return point_heat(points, torch.zeros(2), parts, size, least=_SPREAD)


def in_context(values: Tensor) -> Tensor:
    """Blend (n, G, h, w) features, or a linear function of them, with their local means."""
    return values.lerp(F.avg_pool2d(values, 3, 1, 1, count_include_pad=False), _CONTEXT)


def fit_part(features: Tensor, marks: Marks, part: int) -> PartProbe:
    """Regress one part's marks on (n, G, h, w) features that are `in_context` already.

    A photo on which the part is unknown gives only the places of other parts, as negatives.
    """
    shown, absent = marks.shown[:, part], marks.absent[:, part]
    weights = torch.where((shown | absent)[:, None, None], 1, marks.heat.amax(dim=1))
    used = weights > 0.1
    inputs, targets = features.movedim(1, -1)[used], marks.heat[:, part][used]
    share = weights[used] / weights[used].sum()
    mean, level = share @ inputs, share @ targets
    rows = inputs.sub_(mean).mul_(share.sqrt()[:, None])
    gram = rows.T @ rows
    gram.diagonal().add_(_PENALTY)
    moments = rows.T @ (share.sqrt() * (targets - level))
    weight = torch.cholesky_solve(moments[:, None], torch.linalg.cholesky(gram))[:, 0]
    bias = level - mean @ weight
    peaks = (torch.einsum("nghw,g->nhw", features, weight) + bias).amax(dim=(1, 2))
    # The fewer photos a probe has seen, the lower it peaks on the next one.
    unit = (peaks[shown].mean() * shown.sum() / (shown.sum() + 1)).clamp(min=1e-6)
    floor = torch.tensor(_FLOOR)
    if absent.any():
        floor = (1.25 * peaks[absent].quantile(0.8) / unit).clamp(_FLOOR, 0.8)
    return PartProbe(weight / unit, bias / unit, floor)
