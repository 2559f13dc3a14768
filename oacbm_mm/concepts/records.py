"""From the cells of a tree file, in any format, to checked rows."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from oacbm_mm.errors import UserError

from .names import name_key
from .text import MAX_CONCEPTS, MAX_ROWS, clean_name, log
from .tree import SPLITS, Row, exclusive_scope

FORMAT_VERSION = 1
VERSION = "format_version"
COLUMNS = ("object", "part", "attribute", "facet", "value", "split", "id", "weight", "exclusive")
UNFILLED = "<fill in>"

RawRow = tuple[str, dict[str, str]]
"""A row's place, such as `tree.csv, line 3`, and its cells by column."""

_ALIASES = {
    **{f"{name}{end}": name for name in COLUMNS for end in ("", "s", " name")},
    **dict.fromkeys(("class", "class name"), "object"),
    **dict.fromkeys(("synset", "object id", "class id"), "id"),
    **dict.fromkeys(("mutually exclusive", "is exclusive", "exclusive?"), "exclusive"),
    **dict.fromkeys(("version", "format version"), VERSION),
}
_TRUTH = {
    **dict.fromkeys(("yes", "y", "true", "t", "1", "x", "\u2713", "\u2714", "exclusive"), True),
    **dict.fromkeys(("no", "n", "false", "f", "0", ""), False),
}


def column_of(heading: str) -> str | None:
    """Return the column that a heading or key stands for, if any."""
    return _ALIASES.get(name_key(heading).strip("#*:\ufeff "))


def resolve_headings(headings: Sequence[str], where: str) -> list[str | None]:
    """Map headings to columns. Refuse a repeated or misspelt one, whose cells would be lost."""
    columns = [column_of(heading) for heading in headings]
    present = [column for column in columns if column]
    for column in present:
        if present.count(column) > 1:
            raise UserError(f"{where}: {column!r} is given twice. Keep one; a row holds one value.")
    absent = [column for column in COLUMNS if column not in present]
    for heading, known in zip(headings[:100], columns, strict=False):
        words = [] if known else name_key(heading).split()[:1]
        if words and (near := difflib.get_close_matches(words[0], absent, 1, cutoff=0.8)):
            raise UserError(
                f"{where}: {heading.strip()!r} is not a column of a tree. "
                f"Rename it to {near[0]!r}, or to 'note' if it is to be ignored."
            )
    return columns


def check_version(text: str, where: str) -> None:
    number = re.fullmatch(r"([1-9][0-9]{0,8})(?:[.,]0*)?", text.strip())
    if not number:
        raise UserError(f"{where}: the format version is {text[:40]!r}. Write {FORMAT_VERSION}.")
    if int(number[1]) > FORMAT_VERSION:
        raise UserError(
            f"{where}: this tree has format version {number[1]}, and this release reads "
            f"version {FORMAT_VERSION}. Upgrade oacbm-mm."
        )


def check_size(rows: int, concepts: int, source: str) -> None:
    for count, limit, what in ((rows, MAX_ROWS, "rows"), (concepts, MAX_CONCEPTS, "concepts")):
        if count > limit:
            raise UserError(f"{source} is over the limit of {limit:,} {what}. Split the tree.")


def to_rows(raw_rows: Iterable[RawRow], source: str) -> list[Row]:
    """Check the rows and build them in order, with one spelling for each name."""
    spellings = _Spellings()
    rows: list[Row] = []
    concepts: set[tuple[str, str]] = set()
    exclusive: dict[tuple[str, str, str], bool] = {}
    for where, cells in _clean_cells(raw_rows):
        row = Row(
            object=spellings.object(cells.get("object", ""), cells.get("id", ""), where),
            part=spellings.first("part", cells.get("part", ""), where),
            attribute=spellings.first("attribute", cells.get("attribute", ""), where),
            facet=spellings.first("facet", cells.get("facet", ""), where),
            split=_parse_split(cells.get("split", ""), where),
            id=cells.get("id", ""),
            weight=_parse_weight(cells.get("weight", "1"), where),
            exclusive=_parse_exclusive(cells.get("exclusive", ""), where),
            value=spellings.first("value", cells.get("value", ""), where),
        )
        stated = row.attribute and "exclusive" in cells
        if stated and exclusive.setdefault(exclusive_scope(row), row.exclusive) != row.exclusive:
            raise UserError(
                f"{where}: {row.facet or row.attribute!r} of {row.part!r} is exclusive in some "
                "rows and not in others. Give them all one answer, or use two facets."
            )
        rows.append(row)
        concepts.update([row.concept.key] if row.part else [])
        check_size(len(rows), len(concepts), source)
    _check_ids(rows, source)
    spellings.report()
    splits = {row.object_id: row.split for row in rows if row.object and row.split}
    return [
        row if row.split else replace(row, split=splits.get(row.object_id, "seen")) for row in rows
    ]


def to_cells(row: Row) -> dict[str, Any]:
    """Return the object, part and attribute, and any other cell that is not at its default."""
    blank = Row("", "")
    return {
        column: float(row.weight) if column == "weight" else getattr(row, column)
        for column in COLUMNS
        if column in COLUMNS[:3] or getattr(row, column) != getattr(blank, column)
    }


def _clean_cells(raw_rows: Iterable[RawRow]) -> Iterator[RawRow]:
    for where, raw in raw_rows:
        cells = {key: name for key, text in raw.items() if (name := clean_name(text, where))}
        if VERSION in cells:
            check_version(cells.pop(VERSION), where)
        if not cells:
            continue
        if UNFILLED in cells.values():
            todo = " and ".join(key for key, text in cells.items() if text == UNFILLED)
            raise UserError(
                f"{where}: fill in the {todo} of {cells.get('object', 'this row')!r}, in place of "
                f"{UNFILLED}. A part is something visible (wheel) and an attribute is how it "
                "looks (black with a silver hub). Add a row for each further part."
            )
        weighed = "part" not in cells and _parse_weight(cells.get("weight", "1"), where) != 1
        described = weighed or cells.keys() & {"attribute", "facet", "value"}
        if "part" not in cells and (described or "object" not in cells):
            first = next(iter(cells.values()))
            raise UserError(f"{where}: {first!r} has no part. Name one, or delete the row.")
        yield where, cells


class _Spellings:
    """Reads a name as an earlier one that differs only in case, letter width or a full stop.

    Outside attributes and values, `_` and `-` also count as spaces, as when data meets a tree.
    """

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], str] = {}
        self._changes: dict[str, str] = {}

    def first(self, column: str, name: str, where: str) -> str:
        plain = unicodedata.normalize("NFKC", name).removesuffix(".")
        key = (plain.casefold() if column in ("attribute", "value") else name_key(plain)) or name
        first = self._first.setdefault((column, key), name)
        if first != name:
            self._changes.setdefault(name, f"{where}: {name!r} is read as the {column} {first!r}.")
        return first

    def object(self, name: str, object_id: str, where: str) -> str:
        if not object_id:
            return self.first("object", name, where)
        first = self._first.setdefault(("id", object_id), name)
        if not name or name_key(first) != name_key(name):
            found = f"is on both {first!r} and {name!r}" if name else "has no object"
            raise UserError(f"{where}: the id {object_id!r} {found}. Give each id one object.")
        return first

    def report(self) -> None:
        changes = list(self._changes.values())
        for change in changes[:5]:
            log.warning(change)
        if len(changes) > 5:
            log.warning(f"{len(changes) - 5} more names are read as an earlier spelling.")


def _check_ids(rows: Sequence[Row], source: str) -> None:
    ids = {row.id: row.object for row in rows if row.id}
    names = {name_key(name) for name in ids.values()}
    for name in dict.fromkeys(row.object for row in rows if row.object and not row.id):
        if name_key(name) in names or name in ids:
            raise UserError(
                f"{source}: {name!r} has an id in some rows and none in others, or is another "
                "object's id. Give every row of it an id."
            )
    if len(ids) == len(rows) > 2 * len(names):
        raise UserError(
            f"{source}: every row has its own id, which makes {len(rows)} objects of "
            f"{len(names)} names. An id stands for an object; if these number rows, remove them."
        )


def _parse_split(text: str, where: str) -> str:
    split = name_key(text)
    if text and split not in SPLITS:
        raise UserError(
            f"{where}: the split is {text!r}. Use one of {', '.join(SPLITS)}. "
            "If this belongs to the cell before it, put that cell in quotes."
        )
    return split


def _parse_exclusive(text: str, where: str) -> bool:
    word = re.sub(r"[.,]0*$", "", name_key(text))
    if word not in _TRUTH:
        raise UserError(f"{where}: exclusive is {text!r}. Write yes, or leave it empty.")
    return _TRUTH[word]


def _parse_weight(text: str, where: str) -> float:
    text = unicodedata.normalize("NFKC", text)
    ambiguous = re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)
    try:
        weight = float(text.removesuffix("%").replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        weight = math.nan
    if ambiguous or not math.isfinite(weight):
        raise UserError(f"{where}: the weight is {text!r}. Write a plain number, such as 0.5.")
    return weight / 100 if text.endswith("%") else weight
