"""Finding a part in any photo from a few marks on it.

Axes: n photos, G features, R parts, h by w patches.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .classifiers import Linear
from .losses import point_heat
from .ridge import Ridge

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


def click_heat(points: Tensor, parts: int, size: tuple[int, int]) -> Tensor:
    """Turn (m, 3) rows of part, x and y in 0..1 into (R, h, w) Gaussians."""
    return point_heat(points, torch.zeros(2), parts, size, least=_SPREAD)


def in_context(values: Tensor) -> Tensor:
    """Blend (n, G, h, w) features, or a linear function of them, with their local means."""
    return values.lerp(F.avg_pool2d(values, 3, 1, 1, count_include_pad=False), _CONTEXT)


def fit_part(features: Tensor, marks: Marks, part: int) -> tuple[Linear, float]:
    """Regress one part's marks on (n, G, h, w) features that are `in_context` already.

    A photo on which the part is unknown gives only the places of other parts, as negatives.

    Returns:
        A (1, G) probe that is about 1 on the part and 0 elsewhere, and the value under which the
        part is taken not to be there.
    """
    shown, absent = marks.shown[:, part], marks.absent[:, part]
    weights = torch.where((shown | absent)[:, None, None], 1, marks.heat.amax(dim=1))
    used, patches = weights > 0.1, features.movedim(1, -1)
    probe = Ridge(patches[used], _PENALTY, weights[used]).fit(marks.heat[:, part][used, None])
    peaks = F.linear(patches, *probe).amax(dim=(1, 2, 3))
    # The fewer photos a probe has seen, the lower it peaks on the next one.
    unit = (peaks[shown].mean() * shown.sum() / (shown.sum() + 1)).clamp(min=1e-6)
    floor = _FLOOR
    if absent.any():
        floor = (1.25 * peaks[absent].quantile(0.8) / unit).clamp(_FLOOR, 0.8).item()
    return Linear(probe.weight / unit, probe.bias / unit), floor
