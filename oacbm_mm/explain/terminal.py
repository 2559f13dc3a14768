"""One explanation as a few lines of text, whose figures add up as printed."""

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from oacbm_mm.explain.explanation import TOP_REASONS, Explanation

_MAX_DECIMALS = 8
_LINE = 100


def photo_summary(explanation: Explanation) -> str:
    """Format the class and the sum behind it or, with no classes, the highest scores.

    The explanation's `shared_notes` are left to the caller, to print once.
    """
    if explanation.rule is None:
        rows = _rows(explanation, _by_score(explanation)[:TOP_REASONS])
        lines = [explanation.image, *(f"  {row}" for row in rows)]
    else:
        lines = _verdict(explanation, explanation.rule.threshold)
        lines += [f"  {why}"] if (why := explanation.no_reason) else []
        lines += [] if explanation.unknown else _sum(explanation)
    return "\n".join(
        [*lines, *note_lines(explanation.photo_notes, "  "), *_objects(explanation), ""]
    )


def note_lines(notes: Iterable[str], indent: str = "") -> list[str]:
    """Format each note, wrapped between its words."""
    wrapper = textwrap.TextWrapper(
        _LINE, f"{indent}Note: ", f"{indent}      ", break_long_words=False, break_on_hyphens=False
    )
    return [wrapper.fill(note) for note in notes]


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


def _by_score(explanation: Explanation) -> list[int]:
    """Order the concepts by falling score, with the unreadable last."""
    return np.lexsort((-explanation.scores, ~explanation.readable)).tolist()


def _answer(explanation: Explanation) -> str:
    if explanation.rule is None:
        return _rows(explanation, _by_score(explanation)[:1])[0]
    if explanation.empty:
        return "None of these"
    if explanation.unknown:  # A probability compares only the known classes, so it may be high.
        return f"None of these. The nearest is {explanation.prediction}"
    return f"{explanation.prediction} ({explanation.probabilities.max():.0%})"


def _objects(explanation: Explanation) -> list[str]:
    """List every object with its box and its class or, with no classes, its highest score."""
    if not (objects := explanation.objects):
        return []
    boxes = [" ".join(f"{side:.0f}" for side in found.box) for found in objects]
    width, main = max(map(len, boxes)), explanation.main_number
    lines = [f"  {len(objects)} object{'s' * (len(objects) != 1)}:"]
    for number, (found, box) in enumerate(zip(objects, boxes, strict=True)):
        answer = _answer(found) + ", shown above" * (number == main)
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
    top = [reason.concept for reason in explanation.top_reasons]
    rows, evidence = _rows(explanation, top), explanation.evidence()
    terms = evidence[top].tolist()
    if others := len(evidence) - len(top):
        rows.append(f"{others:,} {'other ' * bool(top)}concept{'s' * (others != 1)}")
        terms.append(np.delete(evidence, top).sum())
    figures = hundredths([*terms, explanation.baseline()], explanation.logit)
    rows += ["baseline", f"in all: the logit of {explanation.prediction}"]
    pairs = zip([*figures, sum(figures)], rows, strict=True)
    return [f"  {figure / 100:+6.2f}  {row}" for figure, row in pairs]


def _rows(explanation: Explanation, concepts: Sequence[int]) -> list[str]:
    texts = [explanation.text(k) for k in concepts]
    width = max(map(len, texts), default=0)
    return [
        f"{text:<{width}}  {_reading(explanation, k)}".rstrip()
        for k, text in zip(concepts, texts, strict=True)
    ]


def _reading(explanation: Explanation, concept: int) -> str:
    """Give the score if it means anything, and the place if the map shows one."""
    if not explanation.readable[concept]:
        return ""
    score = f"score {explanation.scores[concept]:.2f}"
    if not explanation.located[concept]:
        return score
    x, y = explanation.peaks[concept]
    doubtful = explanation.tree.concepts[concept].part in explanation.doubtful_parts
    return f"{score}  at ({x:.0f}, {y:.0f})" + ", map not to be trusted" * doubtful
