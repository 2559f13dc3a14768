"""Trees as CSV, the way spreadsheets save and open it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from oacbm_mm.errors import UserError

from .records import COLUMNS, FORMAT_VERSION, VERSION, RawRow, column_of, resolve_headings
from .text import MAX_ROWS, tidy

_HEADER_WITHIN = 50
_MAX_LINES = 2**20 + MAX_ROWS  # A spreadsheet may save every empty row of its sheet.
_MAX_COLUMNS = 2**14
_RULE = re.compile(r"[-=_:\s]*")
_SHEET_ERROR = re.compile(r"#(NAME\?|N/A|REF!|VALUE!|DIV/0!|NUM!|NULL!|ERROR!)")
# What a spreadsheet would run as a formula, or turn into a number, date or truth value.
_NOT_TEXT = re.compile(
    r"[=+\-@#\uff1d\uff0b\uff0d\uff20].*|true|false|(?![1-9]\d{0,10}$|0$)[\d.][\d\s.,:/%e+-]*",
    re.IGNORECASE | re.DOTALL,
)


def parse_table(text: str, source: str) -> Iterator[RawRow]:
    """Read the rows below the header, which may follow a title and use `,`, `;`, tab or `|`."""
    if text.count("\n") > _MAX_LINES:
        raise UserError(f"{source} is over the limit of {MAX_ROWS:,} rows. Split the tree.")
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(text))
    start, delimiter, header = _find_header(lines, source)
    columns = resolve_headings(header, f"{source}, line {start}")
    width = max(index for index, heading in enumerate(header) if heading.strip()) + 1
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if not _is_decoration(cells) and [cell.lstrip("\ufeff") for cell in cells] != header:
                yield _raw_row(cells, columns[:width], f"{source}, line {line}")
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{source}, line {line}: a quote is left open or misplaced ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def format_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format rows as CSV in which a spreadsheet runs no cell and changes none."""
    columns = [column for column in COLUMNS if any(column in row for row in rows)]
    defaults = {"split": "seen", "weight": 1.0}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*columns, VERSION])
    for row in rows:
        cells = [row.get(column, defaults.get(column, "")) for column in columns]
        guarded = [guard_cell(tidy(cell)) if isinstance(cell, str) else cell for cell in cells]
        writer.writerow([*guarded, FORMAT_VERSION])
    table = text.getvalue()
    return table if table.isascii() else "\ufeff" + table  # Excel needs the mark to read UTF-8.


def _find_header(lines: Iterator[str], source: str) -> tuple[int, str, list[str]]:
    first = ""
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), 1):
        first = first or line.strip()
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            named = [column_of(cell) for cell in cells[:_MAX_COLUMNS] if cell.strip()]
            if "part" in named and (len(named) == 1 or len(set(named) - {None}) > 1):
                return number, delimiter, cells
    raise UserError(
        f"{source} starts with {first[:60]!r} and has no header with a 'part' column. "
        "Begin it with the line: object,part,attribute"
    )


def _is_decoration(cells: Sequence[str]) -> bool:
    """Tell whether this is an empty row, a rule of dashes, or a comment."""
    if _RULE.fullmatch("".join(cells)):
        return True
    return cells[0].startswith("# ") or (cells[0].startswith("#") and not "".join(cells[1:]))


def _raw_row(cells: Sequence[str], columns: Sequence[str | None], where: str) -> RawRow:
    if extra := "".join(cells[len(columns) :]).strip():
        raise UserError(
            f"{where}: {extra[:40]!r} lies beyond the last column. "
            "Put a cell that holds the separator in quotes, or give the column a heading."
        )
    by_column = {}
    for column, cell in zip(columns, cells, strict=False):
        if column and _SHEET_ERROR.fullmatch(cell.strip()):
            raise UserError(f"{where}: the {column} is the spreadsheet error {cell}. Retype it.")
        if column:
            by_column[column] = _unguard(cell.strip())
    return where, by_column


def guard_cell(cell: str) -> str:
    # Where `;` is the list separator, a spreadsheet starts a new cell after each one.
    return ";".join("'" + piece if _needs_guard(piece) else piece for piece in cell.split(";"))


def _unguard(cell: str) -> str:
    if "'" not in cell:
        return cell
    pieces = cell.split(";")
    return ";".join(piece.removeprefix("'") if _needs_guard(piece) else piece for piece in pieces)


def _needs_guard(piece: str) -> bool:
    return bool(_NOT_TEXT.fullmatch(piece.lstrip("' ")))
