"""The contents of `per_class.json` as a few lines for the terminal."""

from collections.abc import Mapping
from typing import Any

from oacbm_mm.evaluation.class_scores import Estimate
from oacbm_mm.io.tables import format_table

_CONFUSIONS_PRINTED, _MISFILED_PRINTED, _UNREADABLE_PRINTED, _ROWS_PRINTED = 5, 3, 20, 10
_RATES = ("sensitivity", "specificity", "balanced")
_CONCEPT_FIGURES = {"AUC": "AUC", "F1": "F1", "withinAUC": "within-class AUC"}


def score_lines(card: Mapping[str, Any]) -> list[str]:
    """Format the corrections, the weakest classes and concepts, and the operating point."""
    lines = []
    if curve := card["corrected"]:
        steps = ", ".join(f"{step['share']}%: {step['top1']:.1f}" for step in curve)
        lines += ["", f"Top-1 with a share of the concepts set to the truth. {steps}"]
    classes = [one for one in card["classes"] if "sensitivity" in one]
    rows = [
        [one["class"], *(str(Estimate(**one[key])) if key in one else "-" for key in _RATES)]
        for one in sorted(classes, key=lambda one: one["sensitivity"]["value"])
    ]
    lines += _weakest(["class (95% intervals)", *_RATES], rows)
    rows = [
        [one["name"], *(f"{one[key]:.1f}" if key in one else "-" for key in _CONCEPT_FIGURES)]
        for one in card["concept_scores"]
        if "AUC" in one
    ]
    lines += _weakest(["concept", *_CONCEPT_FIGURES.values()], rows)
    if point := card["operating_point"]:
        lines += ["", "The operating point:", *(f"  {line}" for line in point["sentences"])]
    return lines


def _weakest(header: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    rest = len(rows) - _ROWS_PRINTED
    table = format_table(header, rows[:_ROWS_PRINTED])
    return ["", *table.splitlines(), *[f"and {rest:,} better ones, in the report"] * (rest > 0)]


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
