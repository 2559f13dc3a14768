"""Shifts of class biases under which fresh photos reach given sensitivities (split conformal).

Axes: n photos, C classes, A classes that have a sensitivity.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_LEAD = 1e-4  # The photo at the rank wins by this much.
_ROUNDS = 40
_LIFTS = (0.0, *(2.0**power for power in range(-3, 7)))


class HeldOut(NamedTuple):
    """Out-of-fold answers.

    Attributes:
        logits: (n, C).
        labels: (n,) the true classes.
        groups: (n,) the same number for photos that are not independent.
    """

    logits: NDArray[np.float64]
    labels: NDArray[np.int64]
    groups: NDArray[np.int64]

    def counts(self, label: int) -> tuple[int, int]:
        """Count a class's photos, and their groups."""
        groups = self.groups[self.labels == label]
        return len(groups), len(np.unique(groups))


def conformal_rank(percent: float, photos: int, groups: int) -> int:
    """Give how many photos must pass, so that a fresh one passes with at least this chance.

    For independent photos that is the ceiling of p (n + 1). Otherwise the fresh photo stands for a
    whole group. Where the photos are too few, the rank is higher than their number.

    >>> conformal_rank(95, 100, 100), conformal_rank(95, 100, 25), conformal_rank(95, 10, 10)
    (96, 99, 11)
    """
    return math.ceil(percent / 100 * photos * (groups + 1) / groups - 1e-9)


def promised(percent: float, groups: int) -> float:
    """Lower a percentage to what this many independent photos can promise, if they all pass."""
    return percent if conformal_rank(percent, groups, groups) <= groups else 100 / (1 + 1 / groups)


def bias_shifts(held: HeldOut, asked: Mapping[int, float]) -> NDArray[np.float64] | None:
    """Find the lowest shifts under which each class wins its conformal rank of photos.

    A shift is negative only as far as that spares photos of the classes with no sensitivity.

    Args:
        asked: Sensitivities in percent, by class. Each class needs a photo.

    Returns:
        (C,) shifts, 0 for the other classes. None if the sensitivities cannot all hold.
    """
    labels, shifts = list(asked), np.zeros(held.logits.shape[1])
    if not labels:
        return shifts
    # How far each of a class's photos is behind the A classes, and behind the best of the rest.
    rest = np.delete(held.logits, labels, axis=1).max(axis=1, initial=-np.inf)
    rivals = np.column_stack([held.logits[:, labels], rest])
    deficits, ranks, floors = [], [], np.zeros(len(labels))
    for column, label in enumerate(labels):
        behind = rivals - held.logits[:, [label]]
        behind[:, column] = -np.inf
        photos, groups = held.counts(label)
        rank = conformal_rank(asked[label], photos, groups)
        deficits.append(behind[held.labels == label])
        ranks.append(min(rank, photos))
        if rank <= photos:
            needed = np.sort(deficits[-1].max(axis=1))[rank - 1]
            taken_from = behind[~np.isin(held.labels, labels), -1]
            floors[column] = (taken_from[taken_from > needed] - _LEAD).min(initial=0)
    # Two classes can outbid each other in tiny steps, and still agree once both are higher.
    for lift in _LIFTS:
        if (found := _fixed_point(deficits, ranks, floors + lift)) is not None:
            shifts[labels] = found
            return shifts
    return None


def _fixed_point(
    deficits: list[NDArray[np.float64]], ranks: list[int], start: NDArray[np.float64]
) -> NDArray[np.float64] | None:
    """Raise each of (A,) shifts in turn to what its class needs, until none needs more."""
    shifts = np.append(start, 0)
    for _ in range(_ROUNDS):
        before = shifts.copy()
        for column, (behind, rank) in enumerate(zip(deficits, ranks, strict=True)):
            needed = np.sort((behind + shifts).max(axis=1))[rank - 1]
            shifts[column] = max(shifts[column], needed + _LEAD)
        if (shifts == before).all():
            return shifts[:-1]
    return None
