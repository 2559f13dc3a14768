"""The checks that work on the scores of unedited photos: sparsity, corrections and deletion."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oacbm_mm.evaluation.faithfulness.scenes import Scene
from oacbm_mm.evaluation.faithfulness.subject import Subject
from oacbm_mm.evaluation.interventions import Decisions, percent, random_ranks
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.discriminant import signed_logistic

Result = dict[str, Any]

MIN_SPARSE_MARGIN = 7.0
MIN_DELETION_GAP = 10.0
CONCEPTS_PER_CLASS = (5, 10, 30)
CORRECTED_SHARES = (0.0, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0)
DELETED = (1, 2, 5, 10, 20)
BATCH = 4


class Answers(NamedTuple):
    """A `Reading` of N photos without its maps, their (N,) labels and their (N, K) true scores."""

    scores: Tensor
    random: Tensor
    logits: Tensor
    labels: Tensor
    truth: Tensor


def answers(subject: Subject, scenes: Sequence[Scene], title: str = "Scoring") -> Answers:
    batches = []
    for start in progress(range(0, len(scenes), BATCH), title, " batches"):
        batch = [scenes[n] for n in range(start, min(start + BATCH, len(scenes)))]
        reading = subject.read([scene.pixels for scene in batch])
        labels = torch.tensor([scene.label for scene in batch])
        batches.append((*reading[:3], labels, torch.stack([scene.truth for scene in batch])))
    return Answers(*map(torch.cat, zip(*batches, strict=True)))


def sparsity(train: Answers, test: Answers) -> Result:
    """Accuracy of heads fitted afresh with few concepts a class, and with few random directions."""
    total = train.scores.shape[1]
    counts = [*(count for count in CONCEPTS_PER_CLASS if count < total), total]
    curves = {
        name: [_refitted(train, test, field, count) for count in counts]
        for name, field in (("concepts", "scores"), ("random", "random"))
    }
    margin = curves["concepts"][0] - curves["random"][0]
    return dict(passed=margin >= MIN_SPARSE_MARGIN, margin=margin, per_class=counts, **curves)


def _refitted(train: Answers, test: Answers, field: str, keep: int) -> float:
    spread, mean = torch.std_mean(getattr(train, field), dim=0, correction=0)
    # A quarter is about the spread of scores in 0..1.
    known, new = ((getattr(split, field) - mean) / (4 * spread + 1e-6) for split in (train, test))
    free = torch.zeros(train.logits.shape[1], known.shape[1])
    return percent(signed_logistic(known, train.labels, free, keep).predict(new) == test.labels)


def corrections(test: Answers, weight: Tensor, seed: int = 0) -> Result:
    """Accuracy as more scores, in random order, are set to their true values. This is an oracle."""
    total, orders = weight.shape[1], random_ranks(test.scores.shape, seed)
    decisions = Decisions(test.scores, test.logits, weight, test.labels)
    counts = sorted({round(share * total) for share in CORRECTED_SHARES})
    curve = [
        fmean(decisions.accuracy(ranks < count, test.truth) for ranks in orders) for count in counts
    ]
    gain = curve[-1] - curve[0]
    return dict(passed=gain > 0 or curve[-1] == 100, gain=gain, corrected=counts, accuracy=curve)


def deletion(test: Answers, weight: Tensor, seed: int = 0) -> Result:
    """Accuracy as the scores that add most to the predicted class are zeroed, or random ones."""
    counts = [0, *(count for count in DELETED if count == 1 or 2 * count <= weight.shape[1])]
    contributions = weight[test.logits.argmax(dim=1)] * test.scores
    top_ranks = contributions.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    decisions = Decisions(test.scores, test.logits, weight, test.labels)
    top, random = (
        [fmean(decisions.accuracy(ranks < count, 0) for ranks in orders) for count in counts]
        for orders in ([top_ranks], random_ranks(test.scores.shape, seed))
    )
    gap = fmean(random[1:]) - fmean(top[1:])
    return dict(passed=gap >= MIN_DELETION_GAP, gap=gap, deleted=counts, top=top, random=random)
