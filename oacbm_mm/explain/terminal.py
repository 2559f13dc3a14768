"""One explanation as a few lines of text, whose figures add up as printed."""

from collections.abc import Sequence

import numpy as np

from oacbm_mm.explain.explanation import TOP_REASONS, Explanation

_MAX_DECIMALS = 8
_LINE = 100


def photo_summary(explanation: Explanation) -> str:
    """Format the class and the sum behind it or, with no classes, the highest scores."""
    if explanation.rule is None:
        top = np.argsort(-explanation.scores, kind="stable")[:TOP_REASONS].tolist()
        names = [explanation.tree.concepts[k].name for k in top]
        lines = [explanation.image, *(f"  {row}" for row in _rows(explanation, top, names))]
    else:
        lines = [*_verdict(explanation, explanation.rule.threshold), *_sum(explanation)]
    notes = (_one_line(f"  Note: {note}") for note in explanation.notes)
    return "\n".join([*lines, *notes, *_objects(explanation), ""])


def hundredths(terms: Sequence[float], total: float) -> list[int]:
    """Round terms to hundredths that sum to their rounded total. None moves by more than one.

    >>> hundredths([0.334, 0.333, 0.333, 0], total=1)
    [34, 33, 33, 0]
    """
    exact = 100 * np.array(terms)
    rounded = exact.round()
    missing = round(100 * round(total, 2) - rounded.sum())
    step = np.sign(missing)
    rounded[np.argsort(step * (rounded - exact), kind="stable")[: abs(missing)]] += step
    return rounded.astype(int).tolist()


def _one_line(note: str) -> str:
    """Cut a long note after a whole sentence or name. The report has all of it."""
    if len(note) <= _LINE:
        return note
    head, start = note[: _LINE - 3], note.find(": ", len("  Note: "))
    if (end := head.rfind(". ")) > start:
        return head[: end + 1]
    end = head.rfind("; " if "; " in note else ", ")
    return f"{head[: end if end > start else head.rfind(' ')]} ..."


def _answer(explanation: Explanation) -> str:
    nearest = "None of these. The nearest is " * explanation.unknown
    return f"{nearest}{explanation.prediction} ({explanation.probabilities.max():.0%})"


def _objects(explanation: Explanation) -> list[str]:
    """List every object with its box and its class or, with no classes, its highest score."""
    if not (objects := explanation.objects):
        return []
    boxes = [" ".join(f"{side:.0f}" for side in one.box) for one in objects]
    width, main = max(map(len, boxes)), explanation.main_number
    lines = [f"  {len(objects)} object{'s' * (len(objects) != 1)}:"]
    for number, (one, box) in enumerate(zip(objects, boxes, strict=True)):
        top = f"{one.tree.concepts[one.scores.argmax()].name} {one.scores.max():.2f}"
        answer = (top if one.rule is None else _answer(one)) + ", shown above" * (number == main)
        lines.append(f"  {number + 1:>3}. box {box:<{width}}  {answer}")
    return lines


def _verdict(explanation: Explanation, threshold: float | None) -> list[str]:
    title = f"{explanation.image}: {_answer(explanation)}"
    if threshold is None or explanation.empty:
        return [title]
    familiarity, decimals = explanation.familiarity, 2
    while decimals < _MAX_DECIMALS and round(familiarity, decimals) == round(threshold, decimals):
        decimals += 1
    side = "is below" if explanation.unknown else "reaches"
    figures = f"{familiarity:.{decimals}f} {side} the threshold of {threshold:.{decimals}f}"
    return [title, f"  Familiarity {figures}."]


def _sum(explanation: Explanation) -> list[str]:
    reasons = explanation.reasons()[:TOP_REASONS]
    top, evidence = [reason.concept for reason in reasons], explanation.evidence()
    rows = _rows(explanation, top, [reason.text for reason in reasons])
    terms = evidence[top].tolist()
    if others := len(evidence) - len(top):
        rows.append(f"{others:,} other concept{'s' * (others != 1)}")
        terms.append(np.delete(evidence, top).sum())
    figures = hundredths([*terms, explanation.baseline()], explanation.logit)
    rows += ["baseline", f"in all: the logit of {explanation.prediction}"]
    pairs = zip([*figures, sum(figures)], rows, strict=True)
    return [f"  {figure / 100:+6.2f}  {row}" for figure, row in pairs]


def _rows(explanation: Explanation, concepts: Sequence[int], texts: Sequence[str]) -> list[str]:
    width = max(map(len, texts), default=0)
    return [
        f"{text:<{width}}  score {explanation.scores[k]:.2f}  {_place(explanation, k)}"
        for k, text in zip(concepts, texts, strict=True)
    ]


def _place(explanation: Explanation, concept: int) -> str:
    if not explanation.visible[concept]:
        return "not visible"
    x, y = explanation.peaks[concept]
    doubtful = explanation.tree.concepts[concept].part in explanation.doubtful_parts
    return f"at ({x:.0f}, {y:.0f})" + ", map not to be trusted" * doubtful
