"""How a model did on photos of known class: its scores by class, and what it confuses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.page_data import distinct_names

FORMAT_VERSION = 1
_CONFUSIONS_PRINTED, _MISFILED_PRINTED, _UNREADABLE_PRINTED = 5, 3, 20
_MOST_MISFILED = 100
_MISTAKE, _RIGHT, _UNLABELLED, _UNSEEN = range(4)


class Result(NamedTuple):
    """One photo's outcome.

    Attributes:
        truth: The number of its true class in the scorecard, if it has one.
        rank: Sorts mistakes first and unseen objects last; among equals, the least sure first.
    """

    truth: int | None
    rank: tuple[int, bool, float]


class Scorecard:
    """Counts photos by true and predicted class. All must share one tree and one rule.

    Classes are numbered as in the rule. The objects that it has no class for, the unseen ones,
    follow them and are never counted as mistakes. An `unknown` photo counts as its nearest class,
    as it does in `accuracy/top1`.

    Args:
        findings: Sentences on where the photos contradict the tree.
    """

    def __init__(self, findings: Sequence[str] = ()) -> None:
        self._findings = list(findings)
        self._misfiled: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._numbers: dict[int, int] = {}  # From the tree's numbers to the scorecard's.
        self._seen = 0
        self._readable: dict[str, bool] = {}
        self._cells: Counter[tuple[int, int]] = Counter()
        self._unknown: Counter[int] = Counter()

    def add(self, explanation: Explanation, true_object: int | None) -> Result:
        """Count one photo. `true_object` is its object's number in the tree, if it has one."""
        if not self._readable:
            concepts = explanation.tree.concepts
            pairs = zip(concepts, explanation.readable.tolist(), strict=True)
            self._readable = {concept.name: readable for concept, readable in pairs}
        if (rule := explanation.rule) is None:
            return Result(None, (_UNLABELLED, True, 0))
        if not self._names:
            objects = explanation.tree.objects
            order = dict.fromkeys([*rule.labels, *range(len(objects))])
            self._numbers = {label: number for number, label in enumerate(order)}
            self._names, self._seen = [objects[label] for label in order], len(rule.classes)
        sureness = not explanation.unknown, float(explanation.probabilities.max())
        if true_object not in self._numbers:
            return Result(None, (_UNLABELLED, *sureness))
        truth = self._numbers[true_object]
        self._cells[truth, explanation.label] += 1
        self._unknown[truth] += bool(explanation.unknown)
        kind = _RIGHT if truth == explanation.label else _MISTAKE
        return Result(truth, (kind if truth < self._seen else _UNSEEN, *sureness))

    def doubt(self, entry: Mapping[str, Any]) -> None:
        """List a photo as probably misfiled, after those that are more so, while there is room.

        Args:
            entry: Its `photo`, `filed`, `guess` and `probability`.
        """
        if len(self._misfiled) < _MOST_MISFILED:
            name = entry["photo"].encode(errors="replace").decode()
            self._misfiled.append({**entry, "photo": name})

    def truth_keys(self, result: Result) -> dict[str, Any]:
        """Give the keys that a scored photo adds to its entry in `explanations.json`."""
        if result.truth is None:
            return {}
        label = result.truth if result.truth < self._seen else None
        return {"true_class": self._names[result.truth], "true_label": label}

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
            }
            for number, name in enumerate(names)
        ]
        return {
            "format_version": FORMAT_VERSION,
            "classes": classes,
            "confusion": [{"true": t, "predicted": p, "photos": n} for (t, p), n in cells],
            "findings": self._findings,
            "misfiled": self._misfiled,
            "concepts": len(self._readable),
            "unreadable": [name for name, readable in self._readable.items() if not readable],
        }


def unreadable_lines(card: Mapping[str, Any]) -> list[str]:
    """Say which concepts of `Scorecard.to_json` cannot be read, and what would help."""
    names, total = card["unreadable"], card["concepts"]
    if not names:
        return []
    verdict = f"{len(names)} of the {total} concepts cannot be read, and are no reasons:"
    if len(names) == total:
        verdict = "No concept can be read, so the model can only guess the class:"
    rest = len(names) - _UNREADABLE_PRINTED
    return [
        verdict,
        *(f"  {name}" for name in names[:_UNREADABLE_PRINTED]),
        *[f"  and {rest:,} more, in per_class.json"] * (rest > 0),
        "On held-out photos they did no better than chance. It helps to word each as what is seen,",
        "to add photos, or to mark its part and answer yes or no for it in `oacbm teach`.",
        "",
    ]


def summary_lines(card: Mapping[str, Any]) -> list[str]:
    """Format the commonest confusions, the doubts and the findings of `Scorecard.to_json`."""
    classes, lines = card["classes"], []
    wrong = [
        (classes[cell["true"]], classes[cell["predicted"]], cell["photos"])
        for cell in card["confusion"]
        if cell["true"] != cell["predicted"] and classes[cell["true"]]["seen"]
    ]
    if wrong:
        total = sum(one["photos"] for one in classes if one["seen"])
        mistakes = sum(count for *_, count in wrong)
        lines += ["", f"Wrong on {mistakes:,} of {total:,} photos. The commonest confusions:"]
    for truth, prediction, count in wrong[:_CONFUSIONS_PRINTED]:
        share = f"{count:,} of {truth['photos']:,}"
        lines.append(f"  {truth['class']} taken for {prediction['class']}: {share}")
    if others := sum(count for *_, count in wrong[_CONFUSIONS_PRINTED:]):
        lines.append(f"  and {others:,} more, in the report")
    if misfiled := card.get("misfiled"):
        lines += ["", "The photos that are likeliest to be misfiled:"]
        lines += [
            f"  {one['photo']}: filed as {one['filed']}, but looks like {one['guess']}"
            for one in misfiled[:_MISFILED_PRINTED]
        ]
    if card["findings"]:
        lines += ["", "Where the photos contradict the tree:"]
    return lines + [f"  {finding}" for finding in card["findings"]]
