"""Reading and writing concept trees as CSV, YAML and JSON."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike, write_text
from oacbm_mm.shipped import tree_path

from .documents import format_json, format_yaml, parse_json, parse_yaml
from .names import distinct_ids
from .phrases import parse_text
from .records import UNFILLED, RawRow, check_size, to_cells, to_rows
from .table import format_table, parse_table
from .text import MAX_BYTES, clean_name, read_text
from .tree import Concept, ConceptTree, Row

_PARSERS: dict[str, Callable[[str, str], Iterable[RawRow]]] = {
    **dict.fromkeys((".csv", ".tsv"), parse_table),
    **dict.fromkeys((".txt", ""), parse_text),
    ".yaml": parse_yaml,
    ".yml": parse_yaml,
    ".json": parse_json,
}
_FORMATTERS: dict[str, Callable[[Sequence[Mapping[str, Any]]], str]] = {
    ".csv": format_table,
    ".yaml": format_yaml,
    ".yml": format_yaml,
    ".json": format_json,
}


def read_tree(path: PathLike) -> ConceptTree:
    """Read a CSV, YAML or JSON tree, or a shipped one named as `oacbm_mm::NAME`.

    A list of phrases, by class or one a line, gives attributes of the part `whole`.
    Rows keep their order. Stray spaces go, and a name that differs from an earlier one only in
    case or Unicode normal form takes the earlier spelling.

    Args:
        path: A .csv, .tsv, .txt, .yaml, .yml or .json file, or `oacbm_mm::NAME`.

    Returns:
        The tree, whose `source` is `path`.
    """
    source, file = str(path), tree_path(path)
    if file.is_dir():
        raise UserError(f"{source} is a folder. Name the tree's CSV, YAML or JSON file.")
    parse = _PARSERS.get(file.suffix.lower())
    if parse is None:
        raise UserError(f"{source}: {file.suffix} is not a tree format. Use CSV, YAML or JSON.")
    text = read_text(file)
    if not text.strip():
        raise UserError(f"{source} is empty. Add rows, each with an object, part and attribute.")
    return ConceptTree(to_rows(parse(text, source), source), source)


def write_tree(tree: ConceptTree, path: PathLike) -> None:
    """Write a tree in the format that the suffix names.

    Args:
        tree: All its rows are written, also the unused ones.
        path: A .csv, .yaml, .yml or .json file, which is replaced if it exists.
    """
    check_size(len(tree.rows), len(tree.concepts), tree.source)
    _write(path, _format(tree.rows, path))


def check_writable(path: PathLike) -> None:
    """Refuse a path that `write_tree` would refuse, before long work leads up to it."""
    if Path(path).suffix.lower() not in _FORMATTERS or Path(path).is_dir():
        raise UserError(f"{path} cannot hold a tree. Name a .csv, .yaml or .json file.")


def write_template(
    objects: Sequence[str],
    path: PathLike,
    parts: Mapping[str, Sequence[str]] | Sequence[str] | None = None,
    *,
    ids: Sequence[str] | None = None,
) -> None:
    """Write a tree for a person to fill in. A file that differs from it is never overwritten.

    Args:
        objects: The class names.
        path: The file, usually a .csv.
        parts: Known parts: by object id or name, or one list for all objects.
        ids: An id for each object. Objects of one name get one if they have none.
    """
    rows = []
    for name, key in zip(objects, distinct_ids(objects, ids), strict=True):
        known = (parts.get(key) or parts.get(name)) if isinstance(parts, Mapping) else parts
        rows += [Row(name, part, part and UNFILLED, id=key) for part in known or [UNFILLED]]
    text = _format(rows, path)
    if Path(path).exists() and Path(path).read_bytes() != text.encode():
        raise UserError(f"{path} exists and is not this blank template. Use it, or remove it.")
    _write(path, text)


def parse_concept(text: str) -> Concept:
    """Split `part: attribute` at the first colon. Without a colon, the text is a part alone.

    Args:
        text: A concept as a user types it.

    Returns:
        The concept, with no facet.

    >>> parse_concept("head: rounded")
    Concept(part='head', attribute='rounded', facet='')
    """
    part, *attribute = re.split("[:\uff1a]", clean_name(text, "The concept"), maxsplit=1)
    if not part.strip():
        raise UserError(f"The concept {text!r} has no part. Write it as 'head: rounded'.")
    return Concept(part.strip(), "".join(attribute).strip())


def _format(rows: Iterable[Row], path: PathLike) -> str:
    check_writable(path)
    text = _FORMATTERS[Path(path).suffix.lower()]([to_cells(row) for row in rows])
    if len(text.encode()) > MAX_BYTES:
        raise UserError(f"{path} would be over the limit of {MAX_BYTES // 2**20} MB. Split it.")
    return text


def _write(path: PathLike, text: str) -> None:
    try:
        write_text(path, text)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}. Choose another.") from None
