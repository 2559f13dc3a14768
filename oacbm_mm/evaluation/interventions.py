"""Top-1 as concept scores are set by hand, for the audit and for the curve of corrections.

Axes: N photos, K concepts, C classes.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

CORRECTED_PERCENTS = (0, 25, 50, 75, 100)
_ORDERS = 5


class Decisions(NamedTuple):
    """A model's (N, K) scores, (N, C) logits and (C, K) weights, and the (N,) true classes."""

    scores: Tensor
    logits: Tensor
    weight: Tensor
    labels: Tensor

    def accuracy(self, chosen: Tensor, values: Tensor | float) -> float:
        """Give top-1 in percent, once the (N, K) `chosen` scores are set to `values`.

        The logits move by the change alone, so whatever else feeds them stays in.
        """
        logits = self.logits + (chosen * (values - self.scores)) @ self.weight.T
        return percent(logits.argmax(dim=1) == self.labels)


def random_ranks(shape: Sequence[int], seed: int) -> list[Tensor]:
    """Draw a few (N, M) arrays, each of whose rows is a permutation."""
    generator = torch.Generator().manual_seed(seed)
    return list(torch.rand(_ORDERS, *shape, generator=generator).argsort(dim=2))


def corrected_accuracy(
    decisions: Decisions, answers: Tensor, facets: Sequence[Any], seed: int = 0
) -> dict[int, float]:
    """Set more and more of each photo's labelled facets to the truth. This is an oracle.

    Args:
        decisions: The model's own.
        answers: (N, K) 1, 0, or -1 for a score that stays as it is.
        facets: The numbers of the concepts that are set together, with each concept once.
        seed: For the orders, which differ from photo to photo.

    Returns:
        Top-1 in percent, by the percentage of facets that is set, as the mean over the orders.
    """
    known, facet_of = answers >= 0, torch.zeros(answers.shape[1], dtype=torch.int64)
    for number, concepts in enumerate(facets):
        facet_of[concepts] = number
    labelled = torch.stack([known[:, concepts].any(dim=1) for concepts in facets], dim=1)
    orders = [
        ranks.masked_fill(~labelled, len(facets)).argsort(dim=1).argsort(dim=1)[:, facet_of]
        for ranks in random_ranks(labelled.shape, seed)
    ]
    curve = {}
    for share in CORRECTED_PERCENTS:
        counts = (share * labelled.sum(dim=1, keepdim=True) + 50) // 100
        curve[share] = fmean(decisions.accuracy(known & (one < counts), answers) for one in orders)
    return curve


def percent(right: Tensor) -> float:
    return 100 * right.double().mean().item()
