"""Concept lists of other projects, in which each phrase is an attribute of the whole object."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oacbm_mm.errors import UserError

from .names import distinct_ids, name_key
from .records import RawRow
from .table import TITLE_LINES, find_tree_header, has_cells, parse_table
from .text import filled_lines, log
from .tree import WHOLE

_BULLET = re.compile(r"^(?:[-*\u2022]|\d+[.)])\s+")
_NUMBERS = re.compile(r"[\W\d_]+|.*?([\s,;:|]+[-+]?\d[\d.e+-]*){3}")
_NO_CLASS = ("concepts", "phrases", "attributes")


def parse_text(text: str, source: str) -> Iterator[RawRow]:
    """Read a tree's table if the text has its header, and otherwise one phrase a line."""
    lines, header = filled_lines(text), find_tree_header(text)
    # Far down a list, a lone "parts" is one of its phrases.
    if header and (header.width > 1 or sum(n < header.line for n in lines) <= TITLE_LINES):
        return parse_table(text, source)
    if text.lstrip().startswith(("{", "[")):
        raise UserError(f"{source} looks like JSON. End its name in .json.")
    refuse_matrix(list(lines.values()), source)
    if len(lines) > 1 and has_cells(lines.values()):
        raise UserError(f"{source} is a table with no header. Begin it with: object,part,attribute")
    return (
        (f"{source}, line {number}", {"part": WHOLE, "attribute": _BULLET.sub("", line)})
        for number, line in lines.items()
    )


def refuse_matrix(phrases: Sequence[str], source: str) -> None:
    """Refuse phrases of which most are numbers, or end in a row of them."""
    numbers = [phrase for phrase in phrases if _NUMBERS.fullmatch(phrase[-200:])]
    if 2 * len(numbers) > len(phrases):
        raise UserError(
            f"{source} holds numbers, such as {numbers[0][:40]!r}, which name no concepts. Write "
            "a table with the header object,part,attribute, and a row for each that a class has."
        )


def holds_phrases(lists: Mapping[str, Any]) -> bool:
    """Tell whether each value is a list of texts, with words in some of them."""
    values = [value for value in lists.values() if value is not None]
    if not all(isinstance(value, list) for value in values):
        return False
    texts = [text for value in values for text in value if text is not None]
    return all(isinstance(text, str) for text in texts) and any(map(str.isalpha, "".join(texts)))


def phrase_rows(lists: Mapping[str, Sequence[str] | None], source: str) -> Iterator[RawRow]:
    """Read each class's phrases. A class with none is kept, with the part alone."""
    refuse_matrix([text for texts in lists.values() for text in texts or () if text], source)
    unowned = len(lists) == 1 and name_key(*lists) in _NO_CLASS
    for (name, phrases), key in zip(lists.items(), distinct_ids(list(lists)), strict=True):
        where = source if unowned else f"{source}, class {name[:60]!r}"
        kept = [phrase for phrase in phrases or () if phrase and phrase.strip()]
        if not kept:
            log.warning(f"{where} has no phrase, so nothing describes it. Give it some.")
        for phrase in dict.fromkeys(kept or [""]):
            owner = {} if unowned else {"object": name, "id": key}
            yield where, {**owner, "part": WHOLE, "attribute": phrase}
