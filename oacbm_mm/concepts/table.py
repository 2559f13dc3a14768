"""Trees and other tables as CSV, the way spreadsheets save and open it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from oacbm_mm.errors import UserError, listed

from .records import COLUMNS, FORMAT_VERSION, VERSION, RawRow, column_of, resolve_headings
from .text import MAX_ROWS, log, tidy

TITLE_LINES = 3
"""The most lines above a header that might also be an item of a plain list."""
_HEADER_WITHIN = 50
_MAX_LINES = 2**20 + MAX_ROWS  # A spreadsheet may save every empty row of its sheet.
_MAX_COLUMNS = 2**14
_CELLS = re.compile(r"[,;|\t][^\s,;|]")
_NOTE = re.compile(r"notes?|comments?", re.IGNORECASE)
_RULE = re.compile(r"[-=_:\s]*")
_SHEET_ERROR = re.compile(r"#(NAME\?|N/A|REF!|VALUE!|DIV/0!|NUM!|NULL!|ERROR!)")
# What a spreadsheet would run as a formula, or turn into a number, date or truth value.
_NOT_TEXT = re.compile(
    r"[=+\-@#\uff1d\uff0b\uff0d\uff20].*|true|false|(?![1-9]\d{0,10}$|0$)[\d.][\d\s.,:/%e+-]*",
    re.IGNORECASE | re.DOTALL,
)


class Header(NamedTuple):
    """A table's headings, and the number of the line that its rows follow."""

    line: int
    delimiter: str
    cells: list[str]

    @property
    def width(self) -> int:
        """How many headings are not empty."""
        return sum(bool(cell.strip()) for cell in self.cells)


def has_cells(lines: Iterable[str]) -> bool:
    """Tell whether every line has a separator as a table has it, with no space after it."""
    return all(map(_CELLS.search, lines))


def find_header(text: str, fits: Callable[[list[str]], bool]) -> Header | None:
    """Find the first line whose filled cells fit. It may follow a title, and use `,;|` or tabs."""
    for number, line in enumerate(islice(_lines(text), _HEADER_WITHIN), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            if fits([cell for cell in cells[:_MAX_COLUMNS] if cell.strip()]):
                return Header(number, delimiter, cells)
    return None


def find_tree_header(text: str) -> Header | None:
    def fits(cells: list[str]) -> bool:
        named = [column_of(cell) for cell in cells]
        return "part" in named and (len(named) == 1 or len(set(named) - {None}) > 1)

    return find_header(text, fits)


def parse_table(text: str, source: str) -> Iterator[RawRow]:
    """Read the rows of a tree."""
    if (header := find_tree_header(text)) is None:
        first = text.strip().partition("\n")[0]
        raise UserError(
            f"{source} starts with {first[:60]!r} and has no header with a 'part' column. "
            "Begin it with the line: object,part,attribute. Save a list of phrases as .txt."
        )
    columns = resolve_headings(header.cells, f"{source}, line {header.line}")
    others = (cell.strip() for cell, known in zip(header.cells, columns, strict=True) if not known)
    if unread := [cell for cell in others if cell and not _NOTE.fullmatch(cell)]:
        log.warning(f"{source}: these columns are not read: {listed(unread, 10)}.")
    return read_rows(text, source, header, columns)


def read_rows(
    text: str, source: str, header: Header, columns: Sequence[str | None]
) -> Iterator[RawRow]:
    """Read the rows below the header. `columns` names each cell to keep."""
    if text.count("\n") > _MAX_LINES:
        raise UserError(f"{source} is over the limit of {MAX_ROWS:,} rows. Split it.")
    start, delimiter, headings = header
    end = max(index for index, heading in enumerate(headings) if heading.strip()) + 1
    lines = islice(_lines(text), start, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if not _is_decoration(cells) and [cell.lstrip("\ufeff") for cell in cells] != headings:
                yield _raw_row(cells, columns[:end], f"{source}, line {line}")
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
        cells = ["yes" if cell is True else cell for cell in cells]
        guarded = [guard_cell(tidy(cell)) if isinstance(cell, str) else cell for cell in cells]
        writer.writerow([*guarded, FORMAT_VERSION])
    table = text.getvalue()
    return table if table.isascii() else "\ufeff" + table  # Excel needs the mark to read UTF-8.


def _lines(text: str) -> Iterator[str]:
    return (line.rstrip(" \n") + "\n" for line in io.StringIO(text))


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
    return bool(_NOT_TEXT.fullmatch(piece.lstrip("'\" ")))
