"""The scores by class and by concept, as both `oacbm fit` and `oacbm test` measure them.

Axes: N photos, K concepts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.evaluation.class_scores import Estimate, class_rates, mean_of
from oacbm_mm.evaluation.concept_scores import (
    ConceptFigures,
    auc,
    concept_figures,
    facets_of,
    with_rivals_ruled_out,
)
from oacbm_mm.evaluation.interventions import Decisions, corrected_accuracy
from oacbm_mm.structures.rule import DecisionRule


class Truth(NamedTuple):
    """What is known of one scored photo.

    Attributes:
        label: Its object's number in the tree, or -1.
        answers: (K,) 1, 0, or -1 for unknown. None if it has no concept labels.
        group: The same for copies of a photo, or for one patient's photos. None if it is alone.
        name: Its name in the data set. Photos are measured in that order, however they arrive.
    """

    label: int = -1
    answers: NDArray[Any] | None = None
    group: int | None = None
    name: str = ""


class Outcome(NamedTuple):
    """A photo's truth, its predicted object's number in the tree or -1, and its (K,) scores."""

    truth: Truth
    predicted: int
    scores: NDArray[Any] | None


@dataclass
class Figures:
    """Scores in percent. What cannot be measured is left out.

    Attributes:
        classes: What `class_rates` gives, by each seen object's number in the tree.
        balanced: The mean of their sensitivities.
        defect_auroc: For telling the other classes from those that are defined by absence.
        concepts: Against the photos' concept labels.
        corrected: Top-1 on the photos that have those, by the percentage that is set to the truth.
    """

    classes: dict[int, dict[str, Estimate]] = field(default_factory=dict)
    balanced: Estimate | None = None
    defect_auroc: float | None = None
    concepts: ConceptFigures = field(default_factory=lambda: ConceptFigures({}, {}))
    corrected: dict[int, float] = field(default_factory=dict)

    def metrics(self, tree: ConceptTree) -> dict[str, float]:
        """Give the figures under their keys in `metrics.json`."""
        metrics = _flat("accuracy/balanced", self.balanced) if self.balanced else {}
        if self.defect_auroc is not None:
            metrics["accuracy/defectAUROC"] = self.defect_auroc
        metrics |= {f"concepts/{key}": value for key, value in self.concepts.means.items()}
        metrics |= {f"corrected/{share}": value for share, value in self.corrected.items()}
        for label, rates in self.classes.items():
            for key, estimate in rates.items():
                metrics |= _flat(f"class/{tree.object_ids[label]}/{key}", estimate)
        for k, figures in self.concepts.each.items():
            metrics |= {f"concept/{tree.concepts[k].name}/{key}": x for key, x in figures.items()}
        return metrics


def _flat(key: str, estimate: Estimate) -> dict[str, float]:
    return {key: estimate.value, f"{key}/low": estimate.low, f"{key}/high": estimate.high}


def measure(outcomes: Sequence[Outcome], tree: ConceptTree, rule: DecisionRule | None) -> Figures:
    """Score the photos of one model.

    Args:
        outcomes: One for each photo. Those of unseen objects count only for the concepts.
        tree: Numbers the objects and the concepts.
        rule: From the scores to the classes. Without it there is no defect AUROC and no curve.

    Returns:
        All that these photos can show.
    """
    figures, outcomes = Figures(), sorted(outcomes, key=lambda one: one.truth.name)
    seen = np.flatnonzero(~tree.unseen_objects).tolist() if rule is None else list(rule.labels)
    if classified := [one for one in outcomes if one.predicted >= 0 and one.truth.label in seen]:
        labels, predicted = _labels(classified), np.array([one.predicted for one in classified])
        groups = groups_of([one.truth for one in classified])
        figures.classes = {
            c: class_rates(labels == c, predicted == c, groups) for c in sorted(seen)
        }
        figures.balanced = mean_of([figures.classes[c]["sensitivity"] for c in np.unique(labels)])
    if answered := list(filter(_is_answered, outcomes)):
        columns = _scores(answered), _answers(answered), _labels(answered)
        figures.concepts = concept_figures(*columns, tree)
    if rule is not None and classified:
        figures.defect_auroc = _defect_auroc(classified, tree, rule)
        figures.corrected = _corrected(list(filter(_is_answered, classified)), tree, rule)
    return figures


def groups_of(truths: Sequence[Truth]) -> NDArray[np.int64]:
    """(N,) the photos' groups, with a new one for each photo that has none."""
    return np.array([-1 - n if one.group is None else one.group for n, one in enumerate(truths)])


def _is_answered(outcome: Outcome) -> bool:
    answers = outcome.truth.answers
    return outcome.scores is not None and answers is not None and bool((answers >= 0).any())


def _labels(outcomes: Sequence[Outcome]) -> NDArray[np.int64]:
    return np.array([one.truth.label for one in outcomes])


def _scores(outcomes: Sequence[Outcome]) -> NDArray[np.float64]:
    return np.array([one.scores for one in outcomes], dtype=np.float64)


def _answers(outcomes: Sequence[Outcome]) -> NDArray[np.float64]:
    return np.array([one.truth.answers for one in outcomes], dtype=np.float64)


def _defect_auroc(
    outcomes: Sequence[Outcome], tree: ConceptTree, rule: DecisionRule
) -> float | None:
    defective = ~tree.by_absence[_labels(outcomes)]
    if defective.all() or not defective.any():
        return None
    # The log-odds rank as one less the probability does, and do not round to a tie.
    logits, good = rule.logits(_scores(outcomes)), tree.by_absence[list(rule.labels)]
    against, towards = (np.logaddexp.reduce(logits[:, side], axis=1) for side in (~good, good))
    return auc(defective, against - towards)


def _corrected(
    outcomes: Sequence[Outcome], tree: ConceptTree, rule: DecisionRule
) -> dict[int, float]:
    if not outcomes:
        return {}
    scores, labels = _scores(outcomes), [rule.labels.index(one.truth.label) for one in outcomes]
    decisions = Decisions(*map(torch.tensor, (scores, rule.logits(scores), rule.weight, labels)))
    answers = torch.tensor(with_rivals_ruled_out(_answers(outcomes), tree))
    return corrected_accuracy(decisions, answers, facets_of(tree))
