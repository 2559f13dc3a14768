"""Trees as YAML and JSON. Every scalar is read as text, so `no` and `007` stay what they are."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import yaml
from yaml.composer import Composer

from oacbm_mm.errors import UserError

from .names import name_key
from .phrases import holds_phrases, phrase_rows, refuse_matrix
from .records import FORMAT_VERSION, VERSION, RawRow, check_version, column_of, resolve_headings
from .text import MAX_ROWS

_MAX_VALUES = 8 * MAX_ROWS
_MAX_DEPTH = 12
_NULLS = ("", "~", "null", "Null", "NULL")
_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DUMPER: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def parse_json(text: str, source: str) -> Iterator[RawRow]:
    hook = partial(_mapping, where=source)
    try:
        document = json.loads(
            text, object_pairs_hook=hook, parse_int=str, parse_float=str, parse_constant=str
        )
    except json.JSONDecodeError as error:
        raise UserError(
            f"{source}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Mend it there; JSON allows no comment and no comma after the last item."
        ) from None
    except RecursionError:
        raise UserError(f"{source} is nested too deeply to be a concept tree.") from None
    return _raw_rows(document, source)


def parse_yaml(text: str, source: str) -> Iterator[RawRow]:
    try:
        document = _YamlLoader(text, source).load()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise UserError(
            f"{where}: not valid YAML ({problem}). Indent with spaces, not tabs, and put text "
            "that holds a colon or starts with a sign in quotes."
        ) from None
    return _raw_rows(document, source)


def format_json(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = ",\n".join(f"  {json.dumps(row, ensure_ascii=False)}" for row in rows)
    return f'{{\n "{VERSION}": {FORMAT_VERSION},\n "rows": [\n{lines}\n ]\n}}\n'


def format_yaml(rows: Sequence[Mapping[str, Any]]) -> str:
    document = {VERSION: FORMAT_VERSION, "rows": list(rows)}
    return yaml.dump(document, Dumper=_DUMPER, allow_unicode=True, sort_keys=False, width=2**20)


class _YamlLoader(_LOADER, Composer):
    """PyYAML's loader of untyped text, with nulls, merge keys and limits.

    It uses the composer written in Python, since deep nesting crashes the one in C.
    """

    def __init__(self, text: str, source: str) -> None:
        _LOADER.__init__(self, text)
        Composer.__init__(self)
        self._source, self._depth, self._size = source, 0, 0
        self._anchor_sizes: dict[str | None, int] = {}

    def load(self) -> Any:
        document = None
        while Composer.check_node(self):
            node = self.compose_document()
            if document is not None:
                raise UserError(f"{self._at(node)}: a second YAML document starts. Join them.")
            document = self.construct_document(node)
        return document

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Compose as PyYAML does, and count the values that aliases would expand to."""
        event, before = self.peek_event(), self._size
        if self._depth > _MAX_DEPTH:
            raise UserError(f"{self._at(event)}: nested too deeply to be a concept tree.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise UserError(f"{self._at(event)}: *{event.anchor} has no anchor. Quote it.")
            self._count(self._anchor_sizes[event.anchor])
            return super().compose_node(parent, index)
        # An anchor is set once its node is whole, so no alias is recursive and names can be reused.
        anchor, event.anchor = event.anchor, None
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if parent is None or index is not None:  # It is a value, not a key.
            self._count(1)
            if anchor:
                self.anchors[anchor], self._anchor_sizes[anchor] = node, self._size - before
        return node

    def construct_scalar(self, node: Any) -> str | None:
        return None if not node.style and node.value in _NULLS else node.value

    def construct_mapping(self, node: Any) -> dict[str, Any]:
        """Refuse repeated keys, and merge `<<` in the order written, which PyYAML would reverse."""
        where = self._at(node)
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise UserError(f"{where}: a key must be text. Put it in quotes.")
        own = _mapping(((key.value, self.construct_object(one)) for key, one in node.value), where)
        merged: dict[str, Any] = {}
        for base in _items(own.pop("<<", [])):
            if not isinstance(base, dict):
                raise UserError(f"{where}: << must name a mapping, as in <<: *base.")
            merged |= {key: value for key, value in base.items() if key not in merged}
        return merged | own

    def _count(self, values: int) -> None:
        self._size += values
        if self._size > _MAX_VALUES:
            raise UserError(
                f"{self._source} is over the limit of {_MAX_VALUES:,} values, counting each alias "
                "in full. Split the tree."
            )

    def _at(self, marked: Any) -> str:
        return f"{self._source}, line {marked.start_mark.line + 1}"


def _mapping(pairs: Iterable[tuple[str, Any]], where: str) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise UserError(
                f"{where}: the key {key!r} is given twice, and one would be lost. Join the two; "
                "for two objects of one name, write rows with ids."
            )
        mapping[key] = value
    return mapping


def _raw_rows(document: Any, source: str) -> Iterator[RawRow]:
    if document is None:
        raise UserError(f"{source} is empty. Add 'rows', each with object, part and attribute.")
    lists = document if isinstance(document, dict) else {"phrases": document}
    if holds_phrases(lists) and not {"rows", "objects"} & set(map(name_key, lists)):
        yield from phrase_rows(lists, source)
        return
    pairs = document.items() if isinstance(document, dict) else [("rows", document)]
    top = _mapping(((name_key(key), value) for key, value in pairs), source)
    for key, value in top.items():
        if column_of(key) == VERSION:
            check_version(str(value), source)
    if not top.keys() & {"rows", "objects"}:
        raise UserError(
            f"{source} has the keys {', '.join(list(top)[:5])[:100] or '(none)'}, so it is not a "
            "concept tree. Put the tree under 'rows' or 'objects', or give each class a list of "
            "phrases."
        )
    for key, value in top.items():
        if key == "rows" or (key == "objects" and isinstance(value, list)):
            yield from _read_rows(value, source)
        elif key == "objects":
            rows = list(_read_objects(value, source))
            texts = [cells["attribute"] or cells["part"] for _, cells in rows]
            if texts[1:] and all(re.fullmatch(r"[01](\.\d+)?", text) for text in texts):
                refuse_matrix(texts, source)
            yield from rows


def _read_rows(rows: Any, source: str) -> Iterator[RawRow]:
    resolved: dict[tuple[str, ...], list[str | None]] = {}
    for number, row in enumerate(_items(rows), 1):
        where = f"{source}, row {number}"
        if row is None:
            continue
        if not isinstance(row, dict):
            raise UserError(f"{where} is {_kind(row)}. Give it object, part and attribute keys.")
        if (keys := tuple(row)) not in resolved:
            resolved[keys] = resolve_headings(keys, where)
        cells = {}
        for column, (key, value) in zip(resolved[keys], row.items(), strict=True):
            if column:
                cells[column] = _as_text(value, f"{where}, {key!r}", column)
            elif value is None:
                raise UserError(f"{where}: {key!r} has no value. Quote text that holds a comma.")
        yield where, cells


def _read_objects(objects: Any, source: str) -> Iterator[RawRow]:
    """Read the short form: object, then part, then an attribute or a list of them."""
    if not isinstance(objects, dict):
        raise UserError(f"{source}: 'objects' is {_kind(objects)}. Map each object to its parts.")
    for name, parts in objects.items():
        where = f"{source}, object {name[:60]!r}"
        for item in _items(parts or None):
            entries = item if isinstance(item, dict) else dict([_split(_as_text(item, where))])
            for part, attributes in entries.items():
                if column_of(part) in ("split", "id", "weight", "facet", "part", "exclusive"):
                    raise UserError(f"{where}: {part!r} would be a part here. Write 'rows'.")
                for attribute in _items(attributes or None):
                    text = _as_text(attribute, f"{where}, part {part[:60]!r}")
                    yield where, {"object": name, "part": part, "attribute": text}


def _split(text: str) -> tuple[str, str]:
    part, _, attribute = text.partition(":")
    return part, attribute


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any, where: str, column: str = "") -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool) and column == "exclusive":
        return str(value)
    raise UserError(f"{where}: found {_kind(value)}. Write one piece of text, in quotes.")


def _kind(value: Any) -> str:
    names: dict[type, str] = {list: "a list", dict: "a mapping"}
    return names.get(type(value)) or repr(value)[:40]
