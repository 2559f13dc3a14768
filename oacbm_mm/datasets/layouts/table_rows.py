"""Reading a table's rows: its separator, its header, and its columns of photos and labels."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.text import read_text, tidy
from oacbm_mm.datasets.layouts.files import MAX_ANNOTATION_BYTES, Schema, parse
from oacbm_mm.datasets.layouts.naming import split_named, split_within
from oacbm_mm.datasets.layouts.source import Box
from oacbm_mm.errors import UserError, listed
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
# JSON, a row of numbers, or a mask's file.
_NO_CLASS = re.compile(r"\[?\{|\[?[\d.]+([ ,]+[\d.]+){2}|.*\.png$")
_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
_SIDES = (("bboxx", "bboxy", "bboxwidth", "bboxheight"),)
# How R, pandas and Excel write an empty cell.
_MISSING = ("NA", "nan", "NaN", "N/A", "#N/A", "NULL")
_NUMBER = re.compile(r"-?[\d.]+")

Cells = list[str]


@dataclass(frozen=True)
class Row:
    """What one line says. `labels` may be numbers, which a list of classes names."""

    file: Path
    photo: str
    labels: tuple[str, ...]
    split: str = ""
    box: Box | None = None


class _Box(Schema):
    box: Box


def read_rows(file: Path, names_photo: Callable[[str], bool], guess: bool) -> list[Row]:
    """Read a table. It has no rows if it names no photos, or has no column of labels.

    Args:
        guess: Take a sole other column as the labels whatever its heading, and refuse several.
            Otherwise the heading must say "class", or the file's name a split.
    """
    lines = read_text(file, MAX_ANNOTATION_BYTES).split("\n")
    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    tried = [_split(lines[:_SAMPLED], separator, file) for separator in _SEPARATORS]
    fits = [_photo_column(rows, names_photo) for rows in tried]
    best = max(range(len(fits)), key=lambda n: fits[n][0])
    # Between spaces the label comes last. Words before a photo are the start of its path.
    if not fits[best][0] or (_SEPARATORS[best] == " " and fits[best][1]):
        return []
    column, rows = fits[best][1], _split(lines, _SEPARATORS[best], file)
    rows = [cells for cells in rows if any(cells)]
    header, rows = _cut_header(rows, column, names_photo)
    if not header and not column and all(map(_is_bare_box, rows)):
        header = ["file", *_CORNERS[0], "label"]
    width = max(map(len, [header, *rows]))
    headings, rows = (
        [*map(_key, header), *[""] * width],
        [c + [""] * (width - len(c)) for c in rows],
    )
    rows = [
        cells for cells in rows if cells[column] and cells[column] != "".join(header[column:][:1])
    ]
    others = [n for n in range(width) if n != column and any(cells[n] for cells in rows)]
    split = next((n for n in others if _is_split(headings[n], [cells[n] for cells in rows])), None)
    box = next((box for box in _CORNERS + _SIDES if {*box} <= {*headings}), ())
    labels = _labeller(file, header, [n for n in others if n != split], rows, guess)
    if labels is None:
        return []
    return [
        Row(
            file,
            cells[column],
            labels(cells),
            "" if split is None else _split_name(headings[split], cells[split]),
            _box([cells[headings.index(name)] for name in box], box in _SIDES, file),
        )
        for cells in rows
    ]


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
    rows: list[Cells], names_photo: Callable[[str], bool]
) -> tuple[tuple[Any, ...], int]:
    """Find the column that names most photos. Gives how well it does, or (), and its number."""
    best: tuple[tuple[Any, ...], int] = (), 0
    rows = [cells for cells in rows if len(cells) > 1]
    for n in range(min(max(map(len, rows), default=0), _SAMPLED)):
        cells = {row[n] for row in rows if n < len(row) and row[n]}
        found = set(filter(names_photo, cells))
        titled = any(_PHOTO.fullmatch(_key(cell)) for cell in cells if _key(cell))
        fit = (any(map(_has_suffix, found)), titled, len(found))
        if found and (fit[0] or 3 * len(found) > len(cells)) and fit > best[0]:
            best = fit, n
    return best


def _cut_header(
    rows: list[Cells], column: int, names_photo: Callable[[str], bool]
) -> tuple[Cells, list[Cells]]:
    """Find the header, which may follow a title or be missing. Return it and the rows below."""
    cells = ["".join(row[column:][:1]) for row in rows]
    first = next(n for n, c in enumerate(cells) if c and (_has_suffix(c) or names_photo(c)))
    above = [n for n in range(first) if sum(map(bool, rows[n])) > 1 and not cells[n].isdigit()]
    known = [n for n in above if _PHOTO.fullmatch(_key(cells[n])) or any(map(_rank, rows[n]))]
    if start := known[-1:] or above[-1:]:
        return rows[start[0]], rows[start[0] + 1 :]
    return [], rows[first:]


def _labeller(
    file: Path, header: Cells, columns: list[int], rows: list[Cells], guess: bool
) -> Callable[[Cells], tuple[str, ...]] | None:
    """Choose the column of labels, or one column of 0 and 1 for each class."""
    titled = [n for n in columns if n < len(header) and header[n]]
    ranks = {n: _rank(header[n]) for n in titled}
    ticked = [n for n in titled if {cells[n] for cells in rows} <= {"0", "1", "0.0", "1.0", ""}]
    if max(ranks.values(), default=0) > (0 if guess else 1):
        column = max(ranks, key=ranks.__getitem__)
    elif not guess and (header or not (split_within(file.stem) or "label" in file.stem.lower())):
        return None
    elif len(ticked) == len(titled) > 1:
        return lambda cells: tuple(tidy(header[n]) for n in ticked if cells[n].startswith("1"))
    elif len(sole := titled if header else columns) == 1:
        column = sole[0]
    elif columns and guess:
        raise UserError(
            f"{file} names photos, but none of its columns is headed `label` or `class`: "
            f"{listed(header or rows[0], 10)}. Give the column of classes that heading."
        )
    else:
        return None
    values = {cells[column] for cells in rows}
    is_prose = not ranks.get(column) and len(values) > max(10, 0.8 * len(rows))
    odd = [v for v in sorted(values) if _NO_CLASS.match(v) or (is_prose and not v.isdecimal())]
    if odd:
        raise UserError(
            f"{file} gives photos values that are no classes, such as {odd[0][:40]!r}. Head a "
            "column of classes `label`, or export shapes and masks in another format."
        )
    return lambda cells: _labels(tidy(cells[column]))


def _labels(cell: str) -> tuple[str, ...]:
    """Read a cell's labels: none, one, or a list as Python or JSON writes it.

    >>> _labels("['lid']"), _labels("2.0"), _labels("NA")
    (('lid',), ('2',), ())
    """
    inside = cell[1:-1].split(",") if re.fullmatch(r"\[([\"'].*[\"']|[\d, ]*)\]", cell) else None
    names = [cell] if inside is None else [name.strip(" \"'") for name in inside]
    return tuple(re.sub(r"^(-?\d+)\.0$", r"\1", n) for n in names if n and n not in _MISSING)


def _is_bare_box(cells: Cells) -> bool:
    """Tell whether a row is RetinaNet's: photo, four corners, class, or the photo alone."""
    return len(cells) == 6 and (all(map(_NUMBER.fullmatch, cells[1:5])) or not any(cells[1:]))


def _split_name(heading: str, cell: str) -> str:
    if heading == "isvalid":  # fastai's
        return "valid" if cell.lower() in ("true", "1") else "train"
    return (split_named(cell) or tidy(cell)).lower()


def _is_split(heading: str, cells: Sequence[str]) -> bool:
    return heading in ("split", "subset", "isvalid") or (
        not _rank(heading) and all(split_named(cell) for cell in set(cells) if cell)
    )


def _box(cells: Cells, has_sides: bool, file: Path) -> Box | None:
    if not any(cells):
        return None
    x0, y0, x1, y1 = parse(_Box, {"box": cells}, file, "as a table of boxes").box
    return (x0, y0, x0 + x1, y0 + y1) if has_sides else (x0, y0, x1, y1)


def _rank(heading: str) -> int:
    """Tell how well a heading says "class", 0 being not at all."""
    ranks = (
        len(_LABELS) - n for n, form in enumerate(_LABELS) if re.fullmatch(form, _key(heading))
    )
    return next(ranks, 0)


def _key(heading: str) -> str:
    return name_key(heading).replace(" ", "")


def _has_suffix(cell: str) -> bool:
    return cell.lower().endswith(tuple(PHOTO_SUFFIXES))
