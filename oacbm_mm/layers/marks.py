"""Finding a part in any photo from a few marks on it.

Axes: n photos, G features, R parts, h by w patches.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .classifiers import Linear
from .growing import along_affinities, diffuse
from .losses import point_heat
from .ridge import Ridge

_PENALTY = 0.3
_SPREAD = 0.6  # A click's standard deviation, in patches.
_CONTEXT = 0.55  # The share of a patch's value that its neighbourhood gives.
_FLOOR = 0.4
_MOST_STEPS = 8
_TWIN = 0.75  # What a twin's mark counts for.
_SLOPE = 0.5  # The slopes' scale beside the features'.


class Marks(NamedTuple):
    """What a person said of n photos.

    Attributes:
        heat: (n, R, h, w) in 0..1, where each part was clicked or drawn.
        absent: (n, R) true where a part was said not to be there.
        clicked: (n, R) true where a part was clicked and not drawn, so its extent is unknown.
    """

    heat: Tensor
    absent: Tensor
    clicked: Tensor

    @property
    def shown(self) -> Tensor:
        """(n, R) true where a part is marked. If it is not absent either, it is unknown."""
        return self.heat.amax(dim=(2, 3)) > 0


class MarkedPart(NamedTuple):
    """A function that is about 1 on a part and 0 elsewhere: the sum of two probes.

    Attributes:
        probe: (1, G) on features `in_context`.
        sides: (1, G) on their `slopes`, with no bias. None unless the part is a left or right one.
        floor: The value under which the part is taken not to be there.
    """

    probe: Linear
    sides: Linear | None
    floor: float


def click_heat(points: Tensor, parts: int, size: tuple[int, int]) -> Tensor:
    """Turn (m, 3) rows of part, x and y in 0..1 into (R, h, w) Gaussians."""
    return point_heat(points, torch.zeros(2), parts, size, least=_SPREAD)


def in_context(values: Tensor) -> Tensor:
    """Blend (n, G, h, w) features, or a linear function of them, with their local means."""
    return values.lerp(F.avg_pool2d(values, 3, 1, 1, count_include_pad=False), _CONTEXT)


def slopes(values: Tensor) -> Tensor:
    """Give each patch of (n, G, h, w) its right neighbour less its left. A mirror negates that."""
    padded = F.pad(values, (1, 1, 0, 0), mode="replicate")
    return _SLOPE * (padded[..., 2:] - padded[..., :-2])


def grow_clicks(marks: Marks, masks: Tensor) -> Marks:
    """Grow each click until it meets other marks or the edge of the (n, 1, h, w) objects.

    Only other marks tell where a part ends, so a click takes one step for each other marked part.
    """
    cores = (marks.heat / marks.heat.amax(dim=(2, 3), keepdim=True).clamp(min=1e-6)).square()
    total = cores.sum(dim=1, keepdim=True)
    sources, free = cores / total.clamp(min=1), (1 - total).relu() * (masks > 0.5)
    steps = (marks.shown.sum(dim=1) - 1).clamp(0, _MOST_STEPS).tolist()
    grown = torch.cat(list(map(diffuse, sources.split(1), free.split(1), steps)))
    return marks._replace(heat=marks.heat.maximum(grown * marks.clicked[..., None, None]))


def fit_part(features: Tensor, marks: Marks, part: int, twin: int) -> MarkedPart:
    """Regress one part's marks on (n, G, h, w) features.

    A photo on which the part is unknown gives only the places of other parts, as negatives.

    Args:
        twin: The part that it is in a mirror: itself, another, or -1 if that is not among them.
            Twins look alike and differ in what lies to either side. So a twin's marks count for
            the part in the features, and against it in their `slopes`.
    """
    pair = [part, twin] if twin >= 0 else [part]
    known, shown = (marks.shown | marks.absent)[:, pair].any(dim=1), marks.shown[:, part]
    weights = torch.where(known[:, None, None], 1, marks.heat.amax(dim=1))
    used, own = weights > 0.1, marks.heat[:, part]
    other = _TWIN * marks.heat[:, twin] * (twin not in (part, -1))

    def regress(inputs: Tensor, targets: Tensor) -> tuple[Linear, Tensor]:
        patches = inputs.movedim(1, -1)
        probe = Ridge(patches[used], _PENALTY, weights[used]).fit(targets[used, None])
        return probe, F.linear(patches, *probe)

    probe, values = regress(in_context(features), own + other)
    slope = None
    if twin != part:
        (slope, level), more = regress(slopes(features), own - other)
        values = values + more - level
    values = values.movedim(-1, 1)
    peak = values[shown].amax(dim=(1, 2, 3)).mean()
    # The fewer photos a probe has seen, the lower it peaks on the next one.
    unit = (peak * shown.sum() / (shown.sum() + 1)).clamp(min=1e-6)
    floor = _FLOOR
    if (absent := marks.absent[:, part]).any():
        peaks = along_affinities(values[absent], features[absent]).amax(dim=(1, 2, 3))
        floor = (1.25 * peaks.quantile(0.8) / unit).clamp(_FLOOR, 0.8).item()
    sides = None if slope is None else Linear(slope / unit, torch.zeros(1))
    return MarkedPart(Linear(probe.weight / unit, probe.bias / unit), sides, floor)
