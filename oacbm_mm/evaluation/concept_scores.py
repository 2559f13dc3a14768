"""Concept scores against each photo's own labels: AUC, F1 and within-class AUC, in percent.

Axes: N photos, K concepts. `answers` are 1, 0, or -1 for unknown, and unknown cells are left out.
"""

from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import ConceptTree

MIN_ON_EACH_SIDE = 10
"""A class counts in a concept's within-class AUC with this many photos with it, and without."""


class ConceptFigures(NamedTuple):
    """Those of `AUC`, `F1` and `withinAUC` that can be measured.

    Attributes:
        each: By the number of each concept that has a label.
        means: Over the concepts, where `macroF1` stands for `F1`.
    """

    each: dict[int, dict[str, float]]
    means: dict[str, float]


def auc(truth: NDArray[Any], scores: NDArray[Any]) -> float:
    """Give the area under the ROC curve of (N,) scores, where (N,) `truth` has both 0 and 1."""
    from sklearn.metrics import roc_auc_score  # It is slow to import.

    return 100 * float(roc_auc_score(truth, scores))


def facets_of(tree: ConceptTree) -> list[NDArray[np.int64]]:
    """List the concepts of each exclusive facet, and then each other concept alone."""
    groups = tree.exclusive_groups
    exclusive = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    return [*exclusive, *np.flatnonzero(groups < 0)[:, None]]


def with_rivals_ruled_out(answers: NDArray[Any], tree: ConceptTree) -> NDArray[Any]:
    """Copy (N, K) answers, with 0 for the unknown rivals of an exclusive concept that is true."""
    answers = answers.copy()
    for facet in facets_of(tree):
        given = answers[:, facet]
        answers[:, facet] = np.where((given > 0).any(axis=1, keepdims=True), given > 0, given)
    return answers


def concept_figures(
    scores: NDArray[Any], answers: NDArray[Any], classes: NDArray[np.int64], tree: ConceptTree
) -> ConceptFigures:
    """Score every concept that has labels.

    Args:
        scores: (N, K) in 0..1.
        answers: (N, K).
        classes: (N,) each photo's true class, or -1.
        tree: Says which concepts are exclusive.

    Returns:
        Each concept's figures, and their means.
    """
    each: dict[int, dict[str, float]] = {}
    within: list[float] = []
    for k in np.flatnonzero((answers >= 0).any(axis=0)).tolist():
        known, each[k] = answers[:, k] >= 0, {}
        truth, own = answers[known, k] > 0, scores[known, k]
        if truth.any() and not truth.all():
            each[k]["AUC"] = auc(truth, own)
        if by_class := _within_classes(truth, own, classes[known]):
            each[k]["withinAUC"] = fmean(by_class)
            within += by_class
    macro, answers = [], with_rivals_ruled_out(answers, tree)
    for facet in facets_of(tree):
        if by_value := _f1_by_value(scores[:, facet], answers[:, facet]):
            macro.append(fmean(by_value.values()))
        for value, k in enumerate(facet.tolist()):
            if value in by_value:
                each[k]["F1"] = by_value[value]
    aucs = [one["AUC"] for one in each.values() if "AUC" in one]
    lists = {"AUC": aucs, "macroF1": macro, "withinAUC": within}
    return ConceptFigures(each, {key: fmean(values) for key, values in lists.items() if values})


def _within_classes(
    truth: NDArray[np.bool_], scores: NDArray[Any], classes: NDArray[np.int64]
) -> list[float]:
    counts = (np.bincount(classes[side & (classes >= 0)]) for side in (truth, ~truth))
    having, lacking = (np.flatnonzero(count >= MIN_ON_EACH_SIDE) for count in counts)
    enough = np.intersect1d(having, lacking)
    return [auc(truth[classes == label], scores[classes == label]) for label in enough]


def _f1_by_value(scores: NDArray[Any], answers: NDArray[Any]) -> dict[int, float]:
    """Give each photo the highest of a facet's (N, V) scores, and score the values that occur.

    If some photo has none of them, that is value V, and scores one less their sum. So a concept
    alone is a yes or a no at a half. A facet that shows only one value has no score.
    """
    from sklearn.metrics import f1_score  # It is slow to import.

    known = (answers >= 0).all(axis=1) & (answers.sum(axis=1) <= 1)
    scores, answers = scores[known], answers[known]
    if not answers.any(axis=1).all():
        scores, answers = (np.c_[one, 1 - one.sum(axis=1)] for one in (scores, answers))
    truth = answers.argmax(axis=1)
    if len(values := np.unique(truth)) < 2:
        return {}
    figures = f1_score(truth, scores.argmax(axis=1), labels=values, average=None)
    return dict(zip(values.tolist(), (100 * figures).tolist(), strict=True))


def worst_photos(scores: NDArray[Any], answers: NDArray[Any]) -> NDArray[np.int64]:
    """Find where one concept's (N,) scores lie on the wrong side of a half, the furthest first.

    >>> worst_photos(np.array([0.4, 0.9, 0.9, 0.9]), np.array([1, 1, 0, -1]))
    array([2, 0])
    """
    wrong = np.flatnonzero((answers >= 0) & ((scores >= 0.5) != (answers > 0)))
    return wrong[np.argsort(-np.abs(scores - answers)[wrong], kind="stable")]
