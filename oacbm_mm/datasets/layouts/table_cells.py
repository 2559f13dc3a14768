"""A table that names photos: its separator, its header, and its column of photos."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.text import read_text
from oacbm_mm.datasets.layouts.files import MAX_ANNOTATION_BYTES
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import PHOTO_SUFFIXES

_SAMPLED = 50
_SEPARATORS = ",;\t| "
_PHOTO = re.compile(r"((image|img|photo|file)s?)?(file)?(names?|paths?|ids?|url)?")
# Headings of the class, the best first.
_LABELS = (
    r"(label|class|category|species|breed)name",
    r"(gt)?labels?",
    r"class(es)?",
    r"category|species|breed|target|diagnosis|choice",
    r"(label|class|category|species)(id|index|idx)",
    r"type|kind|tags?|y",
)
# How R, pandas and Excel write an empty cell.
MISSING = ("", "NA", "nan", "NaN", "N/A", "#N/A", "NULL")

Cells = list[str]


@dataclass(frozen=True)
class Table:
    """Rows of equal length, in which the column numbered `photos` is filled.

    Attributes:
        header: Empty if the table has none, and otherwise as long as the rows.
    """

    file: Path
    header: Cells
    rows: list[Cells]
    photos: int

    def column(self, heading: str | None) -> int | None:
        """Find a column by its heading, in any case and spacing."""
        if heading in self.header:
            return self.header.index(heading)
        keys = list(map(heading_key, self.header))
        return (
            keys.index(heading_key(heading)) if heading and heading_key(heading) in keys else None
        )

    def heading(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def values(self, column: int) -> set[str]:
        """Collect a column's distinct cells, but for the empty ones."""
        return {cells[column] for cells in self.rows}.difference(MISSING)


def read_cells(
    file: Path, names_photo: Callable[[str], bool], heading: str | None = None
) -> Table | None:
    """Read a table, unless it names no photos. `heading` is that of their column, if known."""
    lines = read_text(file, MAX_ANNOTATION_BYTES).split("\n")
    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    tried = [_split(lines[:_SAMPLED], separator, file) for separator in _SEPARATORS]
    fits = [_photo_column(rows, names_photo, heading) for rows in tried]
    best = max(range(len(fits)), key=lambda n: fits[n][0])
    # Between spaces the label comes last. Words before a photo are the start of its path.
    if not fits[best][0] or (_SEPARATORS[best] == " " and fits[best][1]):
        return None
    column, rows = fits[best][1], _split(lines, _SEPARATORS[best], file)
    header, rows = _cut_header([cells for cells in rows if any(cells)], column, names_photo)
    width = max(map(len, [header, *rows]))
    header, rows = (
        header and header + [""] * (width - len(header)),
        [cells + [""] * (width - len(cells)) for cells in rows],
    )
    rows = [cells for cells in rows if cells[column] not in ("", *header[column:][:1])]
    return Table(file, header, rows, column)


def _split(lines: Sequence[str], separator: str, file: Path) -> list[Cells]:
    if separator == " ":
        return [line.strip().rsplit(maxsplit=1) for line in lines]
    try:
        rows = csv.reader(
            (f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True
        )
        return [[cell.strip() for cell in cells] for cells in rows]
    except csv.Error as error:
        raise UserError(f"{file} cannot be read as a table: {error}. Save it as CSV.") from None


def _photo_column(
    rows: list[Cells], names_photo: Callable[[str], bool], heading: str | None
) -> tuple[tuple[Any, ...], int]:
    """Find the column that names most photos. Gives how well it does, or (), and its number."""
    best: tuple[tuple[Any, ...], int] = (), 0
    rows = [cells for cells in rows if len(cells) > 1]
    width = max(map(len, rows), default=0)
    for n in range(width if heading else min(width, _SAMPLED)):
        cells = {row[n] for row in rows if n < len(row) and row[n]}
        if heading and heading_key(heading) not in map(heading_key, cells):
            continue
        found = set(filter(names_photo, cells))
        titled = any(_PHOTO.fullmatch(key) for key in map(heading_key, cells) if key)
        fit = (any(map(_has_suffix, found)), titled, len(found))
        if found and (heading or fit[0] or 3 * len(found) > len(cells)) and fit > best[0]:
            best = fit, n
    return best


def _cut_header(
    rows: list[Cells], column: int, names_photo: Callable[[str], bool]
) -> tuple[Cells, list[Cells]]:
    """Find the header, which may follow a title or be missing. Return it and the rows below."""
    cells = ["".join(row[column:][:1]) for row in rows]
    first = next(n for n, c in enumerate(cells) if c and (_has_suffix(c) or names_photo(c)))
    above = [n for n in range(first) if sum(map(bool, rows[n])) > 1 and not cells[n].isdigit()]
    known = [
        n for n in above if _PHOTO.fullmatch(heading_key(cells[n])) or any(map(label_rank, rows[n]))
    ]
    if start := known[-1:] or above[-1:]:
        return rows[start[0]], rows[start[0] + 1 :]
    return [], rows[first:]


def label_rank(heading: str) -> int:
    """Tell how well a heading says "class", 0 being not at all."""
    key = heading_key(heading)
    return next((len(_LABELS) - n for n, form in enumerate(_LABELS) if re.fullmatch(form, key)), 0)


def heading_key(heading: str) -> str:
    return name_key(heading).replace(" ", "")


def _has_suffix(cell: str) -> bool:
    return cell.lower().endswith(tuple(PHOTO_SUFFIXES))
