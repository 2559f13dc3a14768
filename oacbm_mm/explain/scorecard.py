"""How a model did on labelled photos: its scores by class and by concept, and what it confuses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.evaluation.accuracy_metric import accuracies
from oacbm_mm.evaluation.class_scores import proportion
from oacbm_mm.evaluation.concept_scores import worst_photos
from oacbm_mm.evaluation.figures import Figures, Outcome, Truth, groups_of, measure
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.page_data import distinct_names
from oacbm_mm.structures.operating_point import OperatingPoint
from oacbm_mm.structures.rule import DecisionRule

FORMAT_VERSION = 1
_MOST_MISFILED, _WORST_PHOTOS = 100, 5
_MISTAKE, _RIGHT, _UNLABELLED, _UNSEEN = range(4)


class Result(NamedTuple):
    """One photo's outcome.

    Attributes:
        truth: The number of its true class in the scorecard, if it has one.
        rank: Sorts mistakes first and unseen objects last; among equals, the least sure first.
        photo: Its name in the report.
        unknown: Whether it was called none of the classes.
    """

    truth: int | None
    rank: tuple[int, bool, float]
    photo: str
    unknown: bool = False


class Scorecard:
    """Counts photos by true and predicted class. All must share one tree and one rule.

    Classes are numbered as in the rule. The objects that it has no class for, the unseen ones,
    follow them and are never counted as mistakes. An `unknown` photo counts as its nearest class,
    as it does in `accuracy/top1`. Add every photo before asking for a figure.

    Args:
        findings: Sentences on where the photos contradict the tree.
        point: The model's operating point.
    """

    def __init__(self, findings: Sequence[str] = (), point: OperatingPoint | None = None) -> None:
        self._findings, self._point = list(findings), point or OperatingPoint()
        self._tree: ConceptTree | None = None
        self._rule: DecisionRule | None = None
        self._photos: list[tuple[Result, Outcome]] = []
        self._misfiled: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._numbers: dict[int, int] = {}  # From the tree's numbers to the scorecard's.
        self._seen = 0
        self._readable: dict[str, bool] = {}
        self._cells: Counter[tuple[int, int]] = Counter()
        self._unknown: Counter[int] = Counter()

    def add(self, explanation: Explanation, truth: Truth) -> Result:
        """Count one photo."""
        self._tree, self._rule = explanation.tree, explanation.rule
        result = self._count(explanation, truth.label)
        predicted = -1 if self._rule is None else self._rule.labels[explanation.label]
        self._photos.append((result, Outcome(truth, predicted, explanation.scores)))
        return result

    def _count(self, explanation: Explanation, true_object: int) -> Result:
        name = _encodable(explanation.image)
        if not self._readable:
            concepts = explanation.tree.concepts
            pairs = zip(concepts, explanation.readable.tolist(), strict=True)
            self._readable = {concept.name: readable for concept, readable in pairs}
        if (rule := explanation.rule) is None:
            return Result(None, (_UNLABELLED, True, 0), name)
        if not self._names:
            objects = explanation.tree.objects
            order = dict.fromkeys([*rule.labels, *range(len(objects))])
            self._numbers = {label: number for number, label in enumerate(order)}
            self._names, self._seen = [objects[label] for label in order], len(rule.classes)
        sureness = not explanation.unknown, float(explanation.probabilities.max())
        if true_object not in self._numbers:
            return Result(None, (_UNLABELLED, *sureness), name)
        truth = self._numbers[true_object]
        self._cells[truth, explanation.label] += 1
        self._unknown[truth] += bool(explanation.unknown)
        kind = _RIGHT if truth == explanation.label else _MISTAKE
        rank = kind if truth < self._seen else _UNSEEN, *sureness
        return Result(truth, rank, name, bool(explanation.unknown))

    def doubt(self, entry: Mapping[str, Any]) -> None:
        """List a photo as probably misfiled, after those that are more so, while there is room.

        Args:
            entry: Its `photo`, `filed`, `guess` and `probability`.
        """
        if len(self._misfiled) < _MOST_MISFILED:
            self._misfiled.append({**entry, "photo": _encodable(entry["photo"])})

    def truth_keys(self, result: Result) -> dict[str, Any]:
        """Give the keys that a scored photo adds to its entry in `explanations.json`."""
        if result.truth is None:
            return {}
        label = result.truth if result.truth < self._seen else None
        return {"true_class": self._names[result.truth], "true_label": label}

    @cached_property
    def _figures(self) -> Figures:
        outcomes = [outcome for _, outcome in self._photos]
        return Figures() if self._tree is None else measure(outcomes, self._tree, self._rule)

    @cached_property
    def _classified(self) -> list[tuple[Result, Outcome]]:
        return [photo for photo in self._photos if photo[0].rank[0] in (_MISTAKE, _RIGHT)]

    @cached_property
    def _worst(self) -> dict[int, list[int]]:
        """For each concept that has labels, the numbers of the photos on which it does worst."""
        photos, scores, answers = self._answered
        return {
            k: photos[worst_photos(scores[:, k], answers[:, k])[:_WORST_PHOTOS]].tolist()
            for k in self._figures.concepts.each
        }

    @cached_property
    def _answered(self) -> tuple[NDArray[Any], ...]:
        """The (N,) numbers of the photos with concept labels, and (N, K) scores and labels."""
        outcomes = {
            n: one for n, (_, one) in enumerate(self._photos) if one.truth.answers is not None
        }
        scores = [one.scores for one in outcomes.values()]
        answers = [one.truth.answers for one in outcomes.values()]
        return np.array(list(outcomes)), np.array(scores), np.array(answers)

    def order(self) -> list[int]:
        """Number the photos as they were added, and sort them for a page that may not hold all.

        The mistakes come first, then the concepts' worst photos, and then the rest.
        """
        worst = set().union(*self._worst.values())
        ranks = [result.rank for result, _ in self._photos]
        keys = [(rank[0] != _MISTAKE, n not in worst, rank) for n, rank in enumerate(ranks)]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def metrics(self) -> dict[str, float]:
        """Give what `ConceptAccuracy` and `ScorecardMetric` would, under the same keys."""
        photos = [(result.rank[0] == _RIGHT, result.unknown) for result, _ in self._classified]
        top1 = accuracies((right, right and not unknown) for right, unknown in photos)
        rest = {} if self._tree is None else self._figures.metrics(self._tree)
        return {f"accuracy/{key}": value for key, value in top1.items()} | rest

    def to_json(self) -> dict[str, Any]:
        """Give the contents of `per_class.json`. The commonest cells come first."""
        cells = sorted(self._cells.items(), key=lambda cell: (-cell[1], cell[0]))
        photos: Counter[int] = Counter()
        named: Counter[int] = Counter()
        for (truth, label), count in cells:
            photos[truth] += count
            named[label] += count * (truth < self._seen)
        # Seen classes are named as the rest of the page names them, whatever unseen ones there are.
        names = distinct_names(self._names[: self._seen])
        names += distinct_names(self._names)[self._seen :]
        classes = [
            {
                "class": name,
                "seen": number < self._seen,
                "photos": photos[number],
                "right": self._cells[number, number],
                "predicted": named[number],
                "unknown": self._unknown[number],
                **{key: one._asdict() for key, one in self._figures.classes.get(label, {}).items()},
            }
            for (label, number), name in zip(self._numbers.items(), names, strict=True)
        ]
        return {
            "format_version": FORMAT_VERSION,
            "classes": classes,
            "confusion": [{"true": t, "predicted": p, "photos": n} for (t, p), n in cells],
            "findings": self._findings,
            "misfiled": self._misfiled,
            "concepts": len(self._readable),
            "unreadable": [name for name, readable in self._readable.items() if not readable],
            "means": self._means(),
            "concept_scores": self._concept_scores(),
            "corrected": [{"share": n, "top1": x} for n, x in self._figures.corrected.items()],
            "operating_point": self._operating_point(),
        }

    def _means(self) -> dict[str, Any]:
        balanced, defects = self._figures.balanced, self._figures.defect_auroc
        means = {"balanced": balanced and balanced._asdict(), "defectAUROC": defects}
        return {
            key: one for key, one in means.items() if one is not None
        } | self._figures.concepts.means

    def _concept_scores(self) -> list[dict[str, Any]]:
        """Describe each concept that has labels, the lowest AUC first."""
        if self._tree is None:
            return []
        places, answers = np.argsort(self.order()).tolist(), self._answered[2]
        concepts = [
            {
                "concept": k,
                "name": self._tree.concepts[k].name,
                "yes": int((answers[:, k] > 0).sum()),
                "no": int((answers[:, k] == 0).sum()),
                **figures,
                "worst": [{"entry": places[n], **self._cell(n, k)} for n in self._worst[k]],
            }
            for k, figures in self._figures.concepts.each.items()
        ]
        return sorted(concepts, key=lambda one: one.get("AUC", np.inf))

    def _cell(self, photo: int, concept: int) -> dict[str, Any]:
        result, (truth, _, scores) = self._photos[photo]
        assert scores is not None and truth.answers is not None
        score, answer = float(scores[concept]), bool(truth.answers[concept])
        return {"photo": result.photo, "score": score, "answer": answer}

    def _operating_point(self) -> dict[str, Any] | None:
        """Follow the sentences on each thing that was asked for with what the photos reach."""
        lines, rejection = [], self._point.rejection
        for point in self._point.classes:
            assert self._tree is not None
            rates = self._figures.classes.get(self._tree.object_index[point.id], {})
            reached = [f"a {key} of {one}" for key, one in rates.items() if key != "balanced"]
            line = f"on the scored photos it has {' and '.join(reached)}, with 95% intervals"
            if "sensitivity" not in rates:
                line = "no scored photo is of this class"
            lines += [*point.sentences(), f"{point.name}: {line}."]
        if rejection and rejection.asked is not None:
            lines += rejection.sentences()
            if rejection.asked and self._classified:
                unknown = np.array([result.unknown for result, _ in self._classified])
                share = proportion(unknown, groups_of([one.truth for _, one in self._classified]))
                lines.append(f"Of the scored photos it rejects {share}, with a 95% interval.")
        return self._point.to_json() | {"sentences": lines} if lines else None


def _encodable(name: str) -> str:
    return name.encode(errors="replace").decode()
