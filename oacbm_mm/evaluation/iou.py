"""The arithmetic of h-IoU, in plain numpy. Labels are concepts 0..K-1, background K, ignore -1."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.errors import UserError

PROTOCOLS = ("pred_all", "pred_obj", "oracle_all", "oracle_obj")
LENIENCIES = ("ignore_background", "skip_zero")


class Counts(NamedTuple):
    """Pixels by concept: the sums of a confusion matrix that IoU needs.

    Attributes:
        concepts: (N,) the concepts that the other fields, also (N,), describe.
        true: Pixels labelled as the concept.
        predicted: Pixels predicted as the concept.
        hit: Pixels that are both.
        on_background: Pixels predicted as the concept and labelled as background.
    """

    concepts: NDArray[np.int64]
    true: NDArray[np.int64]
    predicted: NDArray[np.int64]
    hit: NDArray[np.int64]
    on_background: NDArray[np.int64]


def count_pixels(truth: NDArray, prediction: NDArray, num_concepts: int) -> Counts:
    """Count one photo, all facets together. Only the concepts that occur are listed."""
    if truth.shape != prediction.shape:
        raise UserError(
            f"the labels have the shape {truth.shape} and the prediction {prediction.shape}. "
            "Leave labels at the photo's size: test with ResizePhoto(annotations=False), "
            "or load them after Resize."
        )
    for kind, labels, lowest in (("labels", truth, -1), ("predictions", prediction, 0)):
        if labels.min() < lowest or labels.max() > num_concepts:
            raise UserError(
                f"the {kind} run from {labels.min()} to {labels.max()}, and the tree allows "
                f"{lowest} to {num_concepts}. Give the model and the data set the same tree."
            )
    known = truth >= 0
    true, predicted = truth[known], prediction[known]
    groups = (true, predicted, true[true == predicted], predicted[true == num_concepts])
    table = np.stack([np.bincount(group, minlength=num_concepts + 1) for group in groups])
    concepts = np.flatnonzero(table[:2, :num_concepts].any(axis=0))
    return Counts(concepts, *table[:, concepts].astype(np.int64))


def pool(photos: Iterable[Counts], num_concepts: int) -> Counts:
    """The sum over photos, with every concept listed in order."""
    table = np.zeros((4, num_concepts), dtype=np.int64)
    for photo in photos:
        table[:, photo.concepts] += np.stack(photo[1:])
    return Counts(np.arange(num_concepts), *table)


def concept_iou(counts: Counts, ignore_background: bool = False) -> NDArray[np.float64]:
    """(N,) IoU in percent. NaN for a concept that is absent from the ground truth."""
    union = counts.true + counts.predicted - counts.hit
    if ignore_background:
        union = union - counts.on_background
    return np.where(counts.true > 0, 100 * (counts.hit / np.maximum(union, 1)), np.nan)


def summarise(
    counts: Counts, unseen: NDArray[np.bool_], leniency: str | None = None
) -> dict[str, float]:
    """`hIoU`, `seen` and `unseen` in percent. A mean over no concept is left out, with `hIoU`.

    Args:
        unseen: (K,) true for an unseen concept.
        leniency: One of `LENIENCIES`, or None for the strict figures.
    """
    check_leniencies([] if leniency is None else [leniency])
    iou = concept_iou(counts, ignore_background=leniency == "ignore_background")
    means = {}
    for name, members in (("seen", ~unseen), ("unseen", unseen)):
        values = iou[members[counts.concepts] & (counts.true > 0)]
        if len(values):
            counted = np.count_nonzero(values) if leniency == "skip_zero" else len(values)
            means[name] = float(values.sum() / max(counted, 1))
    if len(means) < 2:
        return means
    total = means["seen"] + means["unseen"]
    return {"hIoU": 2 * means["seen"] * means["unseen"] / total if total else 0.0, **means}


def check_leniencies(names: Iterable[str]) -> None:
    for name in names:
        if name not in LENIENCIES:
            raise UserError(f"lenient: {name!r} is unknown. Use {' or '.join(LENIENCIES)}.")


def bootstrap(
    photos: Sequence[Counts],
    unseen: NDArray[np.bool_],
    rounds: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
) -> dict[str, tuple[float, float]]:
    """Percentile intervals of the strict figures, from photos drawn with replacement.

    A round whose photos hold no unseen concept adds nothing to `unseen` and `hIoU`.
    """
    if not photos:
        return {}
    owner = np.repeat(np.arange(len(photos)), [len(photo.concepts) for photo in photos])
    labels, *columns = (np.concatenate(column) for column in zip(*photos, strict=True))
    concepts, position = np.unique(labels, return_inverse=True)
    rng = np.random.default_rng(seed)
    figures: dict[str, list[float]] = {}
    for _ in range(rounds):
        draws = np.bincount(rng.integers(len(photos), size=len(photos)), minlength=len(photos))
        sums = (np.bincount(position, column * draws[owner]).astype(np.int64) for column in columns)
        for key, value in summarise(Counts(concepts, *sums), unseen).items():
            figures.setdefault(key, []).append(value)
    tail = (1 - confidence) / 2
    return {
        key: (float(np.quantile(values, tail)), float(np.quantile(values, 1 - tail)))
        for key, values in figures.items()
    }
