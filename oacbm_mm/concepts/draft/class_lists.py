"""A file of class names: one a line, numbered or not, or a table under its header."""

import re
from collections.abc import Iterable

from oacbm_mm.errors import UserError, listed

from ..names import name_key
from ..records import RawRow
from ..table import TITLE_LINES, Header, find_header, find_tree_header, has_cells, read_rows
from ..text import filled_lines

# Headings, of which the first that a table has is taken.
_NAMES = (
    *("name", "object", "class", "class name", "label", "object name", "label name"),
    *("common name", "display name", "category name", "species", "category"),
)
_IDS = ("synset", "wnid", "id", "class id", "label id", "category id", "index", "idx")
_NOT_CUB = r"(?!\s*\d{3}\.)"  # In CUB's "1 001.Auk", the folder's name is the id.
_NUMBERED = re.compile(rf"([0-9]{{1,9}})[.):]?{_NOT_CUB}\s+(.+)")
_NUMBER_LAST = re.compile(r'"?(?P<name>.+?)"?[\s,;:|]+(?P<id>[0-9]{1,9})')
_NUMBERED_ROW = re.compile(rf'"?[0-9]+"? *([,;|\t]){_NOT_CUB}.*')


def parse_class_list(text: str, source: str, is_csv: bool) -> Iterable[RawRow]:
    """Read each class's `name`, and its `id` if the file gives one."""
    lines = filled_lines(text)
    if not lines:
        raise UserError(f"{source} is empty. Write one object name a line.")
    if lines[min(lines)].startswith(("{", "[")):
        raise UserError(
            f"{source} looks like JSON. Write one name a line, or use --coco, --tree or --phrases."
        )
    if (tree := find_tree_header(text)) and tree.width > 1:
        raise UserError(f"{source} is a concept tree. Pass it as --tree.")
    if header := _find_header(text, lines):
        rows = read_rows(text, source, header, _columns(header, source))
        return [(where, cells) for where, cells in rows if any(cells.values())]
    if numbered := _numbered_behind(lines):
        return [(f"{source}, line {n}", cells) for n, cells in numbered.items()]
    if has_cells(lines.values()) and not all(re.match(r"n?\d", line) for line in lines.values()):
        raise UserError(f"{source} is a table with no 'name' column. Head the classes with it.")
    return [(f"{source}, line {n}", cells) for n, cells in _from_lines(lines, is_csv).items()]


def _numbered_behind(lines: dict[int, str]) -> dict[int, dict[str, str]]:
    """Read lines such as `bus 0` and `van,1`, if the numbers count from 0 and the names differ."""
    rows = {n: m.groupdict() for n, line in lines.items() if (m := _NUMBER_LAST.fullmatch(line))}
    counts = [int(row["id"]) for row in rows.values()] == list(range(len(lines)))
    return rows if counts and len({row["name"] for row in rows.values()}) > 1 else {}


def _key(heading: str) -> str:
    return name_key(heading).strip(".:*# ")


def _find_header(text: str, lines: dict[int, str]) -> Header | None:
    """Find a table's header. A title may hold a heading's word, so the surest signs go first."""

    def having(headings: Iterable[str], count: int) -> Header | None:
        wanted = set(headings)
        return find_header(
            text, lambda row: len(row) > 1 and len(wanted & {*map(_key, row)}) >= count
        )

    if header := having(_NAMES + _IDS, 2) or having(_IDS, 1):
        return header
    if (header := having(_NAMES, 1)) and header.line in list(lines)[: TITLE_LINES + 1]:
        return header
    rows = {n: match for n, line in lines.items() if (match := _NUMBERED_ROW.fullmatch(line))}
    if _ends_the_file(rows, lines):
        return Header(min(rows) - 1, rows[min(rows)][1], ["id", "name"])
    return None


def _ends_the_file(some: Iterable[int], lines: Iterable[int]) -> bool:
    """Tell whether these lines, two or more, are all that follows a title and a header."""
    some, lines = list(some), list(lines)
    return len(some) > 1 and some == lines[-len(some) :] and some[0] in lines[: TITLE_LINES + 2]


def _columns(header: Header, source: str) -> list[str | None]:
    keys = [_key(cell) for cell in header.cells]
    names = [key for key in _NAMES if key in keys][:1]
    names = names or [key for key in keys if key and key not in _IDS]
    if len(names) != 1:
        raise UserError(
            f"{source}, line {header.line}: it is not clear which of {listed(header.cells)} holds "
            "the classes. Rename that column to 'name'."
        )
    roles = {names[0]: "name"} | {key: "id" for key in [one for one in _IDS if one in keys][:1]}
    return [roles.get(key) for key in keys]


def _from_lines(lines: dict[int, str], is_csv: bool) -> dict[int, dict[str, str]]:
    """Read one class a line, below a lone heading if there is one."""
    names = {n: re.sub(r'^"(.*)"$', r"\1", line.rstrip(",;\t ")) for n, line in lines.items()}
    for place, (number, name) in enumerate(list(names.items())[: TITLE_LINES + 1]):
        may_be_class = _key(name) in ("object", "label") and (place or not is_csv)
        if _key(name) in _NAMES and not may_be_class:
            names = {n: name for n, name in names.items() if n > number}
    numbered = {n: match for n, name in names.items() if (match := _NUMBERED.fullmatch(name))}
    ids = [int(match[1]) for match in numbered.values()]
    # "3 wheeler" is a name. Only numbers that count the lines are ids.
    if _ends_the_file(numbered, names) and ids[0] < 2 and ids == sorted(set(ids)):
        return {n: {"id": match[1], "name": match[2]} for n, match in numbered.items()}
    return {n: {"name": name} for n, name in names.items()}
