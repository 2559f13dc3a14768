"""Sensitivity, specificity and balanced accuracy in percent, with 95% intervals.

Axes: N photos, C classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

_TAIL = 0.025


class Estimate(NamedTuple):
    """A percentage, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f}% ({self.low:.1f} to {self.high:.1f})"


def proportion(hits: NDArray[np.bool_], groups: NDArray[np.int64]) -> Estimate:
    """Give the Clopper-Pearson interval, at Kish's effective sample size.

    The photos of a group are taken to succeed or fail together, so equal groups count once each.

    Args:
        hits: (N,) for at least one photo.
        groups: (N,) the same number for copies of a photo, or for one patient's photos.

    Returns:
        The share of `hits` that are true.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    share, count = float(hits.mean()), sizes.sum() ** 2 / np.square(sizes).sum()
    right, wrong = share * count, (1 - share) * count
    low = beta.ppf(_TAIL, right, wrong + 1) if right else 0
    high = beta.isf(_TAIL, right + 1, wrong) if wrong else 1
    return Estimate(100 * share, 100 * float(low), 100 * float(high))


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Average independent estimates, with Newcombe's square-and-add interval.

    >>> mean_of([Estimate(80, 74, 83), Estimate(60, 52, 64)])
    Estimate(value=70.0, low=65.0, high=72.5)
    """
    values, lows, highs = np.transpose(estimates)
    below, above = (float(np.linalg.norm(ends - values)) / len(values) for ends in (lows, highs))
    mean = float(values.mean())
    return Estimate(mean, max(mean - below, 0.0), min(mean + above, 100.0))


def class_rates(
    true: NDArray[np.bool_], predicted: NDArray[np.bool_], groups: NDArray[np.int64]
) -> dict[str, Estimate]:
    """Score one class against the rest.

    Args:
        true: (N,) whether each photo is of the class.
        predicted: (N,) whether it is given the class.
        groups: (N,) as in `proportion`.

    Returns:
        `sensitivity` if it has photos, `specificity` if the rest have, and with both `balanced`.
    """
    rates = {
        name: proportion((true == predicted)[side], groups[side])
        for name, side in (("sensitivity", true), ("specificity", ~true))
        if side.any()
    }
    return rates | {"balanced": mean_of([*rates.values()])} if len(rates) == 2 else rates
