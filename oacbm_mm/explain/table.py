"""Explanations as the rows of `explanations.csv`, whose text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

from oacbm_mm.concepts.table import guard_cell
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.page_data import distinct_names

_OBJECT = ("image", "object", "main", "x0", "y0", "x1", "y1", "object_found")
_CLASS = ("class", "probability", "unknown", "familiarity", "reasons")
_BREAKS = re.compile(r"[\t\r\n]")  # A spreadsheet skips them, and runs a formula behind.


def table_header(explanation: Explanation) -> str:
    # Not the concepts' bare names, which `fit` would take for columns of labels.
    scores = (f"score[{concept.name}]" for concept in explanation.tree.concepts)
    columns = (*_OBJECT, *(_CLASS if explanation.rule else ()), "notes", *scores)
    return _lines([map(_text, columns)])


def table_rows(explanation: Explanation) -> str:
    """Give a row for each of its `objects`, or else one for the photo."""
    if not explanation.objects:
        return _lines([_row(explanation, 1, True)])
    main = explanation.main_number
    return _lines(_row(one, n + 1, n == main) for n, one in enumerate(explanation.objects))


def _row(one: Explanation, number: int, is_main: bool) -> list[object]:
    row: list[object] = [_text(one.image), number, is_main]
    row += [*(round(side, 2) for side in one.box), one.object_found]
    if one.rule is not None:
        reasons = "; ".join(reason.text for reason in one.top_reasons)
        probability = "" if one.unknown else round(float(one.probabilities.max()), 6)
        row += [_text(distinct_names(one.rule.classes)[one.label]), probability, one.unknown]
        row += [round(one.familiarity, 6), _text(reasons)]
    return [*row, _text(" ".join(one.notes)), *one.scores.round(6).tolist()]


def _text(cell: str) -> str:
    return guard_cell(_BREAKS.sub(" ", cell))


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
