"""What a table's rows say of each photo: its labels, its split and its box."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from oacbm_mm.concepts.text import tidy
from oacbm_mm.datasets.layouts.concept_columns import column_key
from oacbm_mm.datasets.layouts.files import Schema, parse
from oacbm_mm.datasets.layouts.naming import split_named, split_within
from oacbm_mm.datasets.layouts.source import Box, Columns
from oacbm_mm.datasets.layouts.table_cells import MISSING, Cells, Table, heading_key, label_rank
from oacbm_mm.errors import UserError, listed

# JSON, a row of numbers, or a mask's file.
_NO_CLASS = re.compile(r"\[?\{|\[?[\d.]+([ ,]+[\d.]+){2}|.*\.png$")
_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
_SIDES = (("bboxx", "bboxy", "bboxwidth", "bboxheight"),)
_TICKS = {"0", "1", "0.0", "1.0"}
_NUMBER = re.compile(r"-?[\d.]+")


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


@dataclass(frozen=True)
class Roles:
    """The numbers of a table's columns: that of splits or -1, those of a box, and the others."""

    table: Table
    split: int
    box: list[int]
    others: list[int]

    def split_of(self, cells: Cells) -> str:
        if self.split < 0:
            return ""
        return _split_name(heading_key(self.table.heading(self.split)), cells[self.split])


def column_roles(table: Table, named: Columns) -> Roles:
    headings, others = list(map(heading_key, table.header)), other_columns(table, named)
    split = next((n for n in others if _is_split(table, n) and n != table.column(named.label)), -1)
    box = next((box for box in _CORNERS + _SIDES if {*box} <= {*headings}), ())
    sides = [headings.index(name) for name in box]
    return Roles(table, split, sides, [n for n in others if n != split and n not in sides])


def read_rows(
    table: Table, named: Columns, guess: bool, concepts: Collection[str]
) -> tuple[list[Row], list[int], list[int]]:
    """Read the rows, and list the columns of labels and those left. With no labels, all is empty.

    Args:
        guess: Take a sole other column as the labels whatever its heading. Otherwise the heading
            must say "class", or the file's name a split.
        concepts: The `column_key` of each column that is known to hold no classes.
    """
    if not table.header and not table.photos and all(map(_is_bare_box, table.rows)):
        table = replace(table, header=["file", *_CORNERS[0], "label"])
    roles = column_roles(table, named)
    others = [n for n in roles.others if column_key(table.heading(n)) not in concepts]
    labels = _label_columns(table, others, named.label, guess)
    is_leftover = len(labels) == 1 and others != roles.others and named.label is None
    if not labels or (is_leftover and not label_rank(table.heading(labels[0]))):
        return [], [], []
    has_sides = tuple(heading_key(table.header[n]) for n in roles.box) in _SIDES
    if len(labels) == 1:
        _refuse_odd_labels(table, labels[0], named.label is not None)
    rows = [
        Row(
            table.file,
            cells[table.photos],
            _labels(tidy(cells[labels[0]]))
            if len(labels) == 1
            else tuple(tidy(table.header[n]) for n in labels if cells[n].startswith("1")),
            roles.split_of(cells),
            _box([cells[n] for n in roles.box], has_sides, table.file),
        )
        for cells in table.rows
    ]
    return rows, labels, [n for n in others if n not in labels]


def other_columns(table: Table, named: Columns) -> list[int]:
    """List the filled columns, but for those of photos, of groups, and of the rows' numbers."""
    own = [PureWindowsPath(cells[table.photos]).name for cells in table.rows[:5]]
    counts = [list(map(str, range(start, start + len(table.rows)))) for start in (0, 1)]
    return [
        n
        for n, cells in enumerate(map(list, zip(*table.rows, strict=True)))
        if any(cells)
        and n not in (table.photos, table.column(named.group))
        and [PureWindowsPath(cell).name for cell in cells[:5]] != own
        and not (n == 0 and table.header and not table.header[0] and cells in counts)
    ]


def class_like_columns(table: Table, named: Columns) -> list[int]:
    """List the columns that may hold classes: words or single digits, of which some repeat."""
    return [
        n
        for n in other_columns(table, named)
        if 1 < len(values := table.values(n)) <= 0.8 * len(table.rows)
        and not _is_split(table, n)
        and not any(_NUMBER.fullmatch(v) and len(v.removesuffix(".0")) > 1 for v in values)
    ]


def no_labels(table: Table, named: Columns) -> str:
    """Word the error for a table in which `read_rows` found no labels."""
    wanted = f"`{named.label}`" if named.label else "`label` or `class`"
    return (
        f"{table.file} names photos, but has no column of labels. None that is filled is headed "
        f"{wanted}: {listed(list(filter(None, table.header or table.rows[0])), 20)}. Add one, or "
        "name it with --label-column."
    )


def _label_columns(table: Table, columns: list[int], heading: str | None, guess: bool) -> list[int]:
    """Choose the column of labels, or one column of 0 and 1 for each class."""
    if heading is not None:
        return [] if (column := table.column(heading)) is None else [column]
    titled = [n for n in columns if table.heading(n)]
    ranks = {n: label_rank(table.header[n]) for n in titled}
    if max(ranks.values(), default=0) > (0 if guess else 1):
        return [max(ranks, key=ranks.__getitem__)]
    stem = table.file.stem
    if not guess and (table.header or not (split_within(stem) or "label" in stem.lower())):
        return []
    if max(map(label_rank, table.header), default=0) > 1:  # Its column is empty.
        return []
    if len(titled) > 1 and all(table.values(n) <= _TICKS for n in titled):
        return titled
    return sole if len(sole := titled if table.header else columns) == 1 else []


def _refuse_odd_labels(table: Table, column: int, is_named: bool) -> None:
    values = table.values(column)
    is_guess = not is_named and not label_rank(table.heading(column))
    is_prose = is_guess and len(values) > max(10, 0.8 * len(table.rows))
    odd = [v for v in sorted(values) if _NO_CLASS.match(v) or (is_prose and not v.isdecimal())]
    if odd:
        raise UserError(
            f"{table.file} gives photos values that are no classes, such as {odd[0][:40]!r}. Name "
            "a column of labels with --label-column, or export shapes and masks in another format."
        )


def _labels(cell: str) -> tuple[str, ...]:
    """Read a cell's labels: none, one, or a list as Python or JSON writes it.

    >>> _labels("['lid']"), _labels("2.0"), _labels("NA")
    (('lid',), ('2',), ())
    """
    inside = cell[1:-1].split(",") if re.fullmatch(r"\[([\"'].*[\"']|[\d, ]*)\]", cell) else None
    names = [cell] if inside is None else [name.strip(" \"'") for name in inside]
    return tuple(re.sub(r"^(-?\d+)\.0$", r"\1", n) for n in names if n not in MISSING)


def _is_bare_box(cells: Cells) -> bool:
    """Tell whether a row is RetinaNet's: photo, four corners, class, or the photo alone."""
    return len(cells) == 6 and (all(map(_NUMBER.fullmatch, cells[1:5])) or not any(cells[1:]))


def _split_name(heading: str, cell: str) -> str:
    if heading == "isvalid":  # fastai's
        return "valid" if cell.lower() in ("true", "1") else "train"
    return (split_named(cell) or tidy(cell)).lower()


def _is_split(table: Table, column: int) -> bool:
    heading = table.heading(column)
    return heading_key(heading) in ("split", "subset", "isvalid") or (
        not label_rank(heading) and all(map(split_named, table.values(column)))
    )


def _box(cells: Cells, has_sides: bool, file: Path) -> Box | None:
    if not any(cells):
        return None
    x0, y0, x1, y1 = parse(_Box, {"box": cells}, file, "as a table of boxes").box
    return (x0, y0, x0 + x1, y0 + y1) if has_sides else (x0, y0, x1, y1)
