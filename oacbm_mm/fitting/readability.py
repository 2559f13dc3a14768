"""Which concepts held-out photos show that a model can read."""

import torch
from torch import Tensor

from oacbm_mm.structures.examples import Targets

LEAST_AUC = 0.55
"""A concept is readable if its AUC is above this, and above what chance reaches one time in ten."""
_ONE_IN_TEN = 1.28  # Standard errors.


def readable_concepts(scores: Tensor, unaided: Tensor, targets: Targets) -> Tensor:
    """Measure each concept against its labels, or else against the classes that own it.

    Args:
        scores: (N, K) out-of-fold scores.
        unaided: (N, K) the same without any detector that was fitted to what classes own. Such a
            detector tells the owners apart whether or not it reads the concept.

    Returns:
        (K,) false where the photos could have shown it to be readable, and did not.
    """
    truth, copies = targets.values >= 0.5, len(targets.groups) / len(targets.groups.unique())
    measured, passed = _better_than_chance(unaided, truth, targets.weights > 0, copies)
    if targets.answers is not None:
        answered, agrees = _better_than_chance(scores, truth, targets.answers >= 0, copies)
        measured, passed = measured | answered, passed | agrees
    return passed | ~measured


def _better_than_chance(
    scores: Tensor, truth: Tensor, known: Tensor, copies: float
) -> tuple[Tensor, Tensor]:
    """Run the Mann-Whitney test on each column of (N, K).

    Returns:
        (K,) whether there are enough photos on each side to pass, and (K,) whether it passes.
    """
    positive, negative = truth & known, ~truth & known
    others = scores.masked_fill(~negative, torch.inf).T.sort()[0].contiguous()
    cues = scores.T.contiguous()
    below = sum(torch.searchsorted(others, cues, right=right) for right in (False, True)) / 2
    positives, negatives = positive.sum(dim=0), negative.sum(dim=0)
    pairs = (positives * negatives).clamp(min=1e-9)
    auc = (below * positive.T).sum(dim=1) / pairs
    error = (copies * (positives + negatives + 1) / (12 * pairs)).sqrt()
    mark = (0.5 + _ONE_IN_TEN * error).clamp(min=LEAST_AUC)
    return mark < 1, auc > mark
