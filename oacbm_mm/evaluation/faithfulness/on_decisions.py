"""The checks of what a model says about its answers: their reasons and their probabilities."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.evaluation.faithfulness.on_scores import Answers
from oacbm_mm.evaluation.faithfulness.subject import Subject
from oacbm_mm.evaluation.interventions import percent

Result = dict[str, Any]

MIN_PRESENT = 90.0
MAX_FOREIGN = 5.0
MAX_BROKEN = 1.0
MAX_CALIBRATION_ERROR = 4.0
BINS = 15


def reasons(test: Answers, subject: Subject) -> Result:
    """Measure whether the top reasons are in the photo, in the tree, and safe to confirm."""
    owned, predicted = torch.as_tensor(subject.tree.ownership), test.logits.argmax(dim=1)
    contributions = subject.weight[predicted] * test.scores
    top = _largest(contributions, 3)
    sizes = contributions.gather(1, top)
    present = percent(test.scores.gather(1, top[:, :1]) >= 0.5)
    foreign = percent((~owned[predicted].gather(1, top) & (sizes > sizes[:, :1] / 10)).any(dim=1))
    breaks = _breaks(test, subject.weight, owned)
    broken = percent(breaks) if len(breaks) else None
    safe = broken is not None and broken <= MAX_BROKEN
    rankings = dict(evidence=_evidence(test, subject), contribution=contributions)
    classes = owned[list(subject.rule.labels)]
    common = 3 * classes.sum(dim=0) >= len(classes)
    return dict(
        passed=present >= MIN_PRESENT and foreign <= MAX_FOREIGN and safe,
        present=present,
        foreign=foreign,
        broken=broken,
        corrections=len(breaks),
        common={name: _share_of_reasons(common, one) for name, one in rankings.items()},
    )


def _largest(values: Tensor, count: int) -> Tensor:
    return values.argsort(dim=1, descending=True, stable=True)[:, :count]


def _share_of_reasons(chosen: Tensor, values: Tensor) -> float:
    """Measure the (K,) chosen concepts' share of the five largest positive values of each row."""
    top = _largest(values, 5)
    listed = top[values.gather(1, top) > 0]
    return percent(chosen[listed]) if len(listed) else 0.0


def _breaks(test: Answers, weight: Tensor, owned: Tensor) -> Tensor:
    """Tell, for each concept of each right answer's class, if setting it to 1 makes that wrong."""
    right = test.logits.argmax(dim=1) == test.labels
    photos, concepts = (owned[test.labels] & right[:, None]).nonzero(as_tuple=True)
    rise = 1 - test.scores[photos, concepts]
    logits = test.logits[photos] + rise[:, None] * weight.T[concepts]
    return logits.argmax(dim=1) != test.labels[photos]


def _evidence(test: Answers, subject: Subject) -> Tensor:
    """Compute the (N, K) evidence for each photo's predicted class."""
    rule = subject.rule
    rows = test.logits[:, list(rule.labels)].argmax(dim=1).tolist()
    return torch.from_numpy(np.stack([*map(rule.evidence, test.scores.double().numpy(), rows)]))


def calibration(test: Answers) -> Result:
    """Measure the expected calibration error of the top class, in equal bins of its probability."""
    confidence, predicted = test.logits.double().softmax(dim=1).max(dim=1)
    bins = (BINS * confidence).ceil().long() - 1
    counts = bins.bincount()
    sure, right = (
        100 * bins.bincount(one.double())[counts > 0] / counts[counts > 0]
        for one in (confidence, predicted == test.labels)
    )
    counts = counts[counts > 0]
    error = float((counts * (sure - right).abs()).sum() / counts.sum())
    return dict(
        passed=error <= MAX_CALIBRATION_ERROR,
        error=error,
        photos=counts.tolist(),
        confidence=sure.tolist(),
        accuracy=right.tolist(),
    )
