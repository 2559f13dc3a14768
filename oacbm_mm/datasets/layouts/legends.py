"""The files that give numbers their names: classes.txt, labelmap.txt, _classes.csv and the like."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from oacbm_mm.concepts.text import clean_name
from oacbm_mm.datasets.layouts.files import Label, Schema, parse, read_json, read_lines
from oacbm_mm.datasets.masks import Colours
from oacbm_mm.errors import UserError

# In order of preference, without the marks between words.
_NAMES = (
    r"label(map|colou?rs)\.txt",
    r"(label)?class(dict|map|list)\w*\.(csv|txt)",
    r"(class|label)names\.(txt|csv|json)",
    r"classes\.(txt|csv|json)",
    r"id2label\.json",
    r".*\.(names|labels)",
    r"labels\.txt",
    r"datasetmeta\.json",
)
_NO_NAME = ("class", "classes", "class_name", "__ignore__")  # LabelMe numbers the last -1.
_WORDS = re.compile(r"[\s,;:]")
_BETWEEN = r'"?\s*[,;:\t ]\s*"?'
_RGB = r"\(?(?P<r>\d+)[,;\s]+(?P<g>\d+)[,;\s]+(?P<b>\d+)\)?"
_NAME = r'(?P<quote>")?(?P<name>(?(quote)[^"]+|[^,;\t]*?[^\s,;]))"?'
_ID = r'"?(?P<id>\d+)(\.0*)?'
_REST = r'"?\s*([,;:\t].*)?'
_FORMS = [
    re.compile(form)
    for form in (
        rf"(\d+[,;\t]\s*)?{_NAME}{_BETWEEN}{_RGB}{_REST}",
        rf"{_RGB}[,;\s]+{_NAME}{_REST}",
        rf"{_ID}{_BETWEEN}{_NAME}\s*([,;\t].*)?",
        rf"{_NAME}\s*[,;:\t]\s*{_ID}{_REST}",
    )
]


@dataclass(frozen=True, eq=False)
class Legend:
    """The name of each number, and its colour if the file has them.

    Attributes:
        numbered: Whether the file states the numbers. If not, they count its lines from 0.
    """

    file: Path
    names: dict[int, str]
    colours: Colours = ()
    numbered: bool = False


class Legends:
    """The legends among a survey's files. Each is read when first needed, and added to `used`."""

    def __init__(self, files: Sequence[Path], used: set[Path] | None = None) -> None:
        self._used = set() if used is None else used
        ranked = sorted((rank, file) for file in files if (rank := legend_rank(file)) is not None)
        self._files = {file.parent: file for _, file in reversed(ranked)}
        self._any = ranked[0][1] if ranked else None
        self._read: dict[Path, Legend | None] = {}

    def near(self, file: Path) -> Legend | None:
        """Read the legend in the nearest folder above `file`, or else the likeliest elsewhere."""
        found = next((self._files[up] for up in file.parents if up in self._files), self._any)
        if found and found not in self._read:
            self._read[found] = (
                _read_meta if found.name.lower().endswith("meta.json") else _read_legend
            )(found)
        if found and self._read[found]:
            self._used.add(found)
        return self._read[found] if found else None


def legend_rank(file: Path) -> int | None:
    """Tell how likely a file of this name is a legend, 0 being most. None if it is not."""
    name = re.sub(r"[\s_-]", "", file.name.lower())
    if not any(word in name for word in ("class", "label", "names", "meta")):
        return None
    return next((rank for rank, form in enumerate(_NAMES) if re.fullmatch(form, name)), None)


class _Meta(Schema):
    label_map: dict[int, Label] | None = None
    labels: list[Label] | None = None
    segmentation_colors: tuple[tuple[int, int, int], ...] = ()


def _read_meta(file: Path) -> Legend | None:
    """Read Datumaro's dataset_meta.json, unless it names nothing."""
    meta = parse(_Meta, read_json(file), file, "as Datumaro's list of labels")
    names = meta.label_map or dict(enumerate(meta.labels or ()))
    if meta.segmentation_colors:  # They go with the names in order, whatever their numbers.
        names = dict(enumerate(names.values()))
    return Legend(file, names, meta.segmentation_colors, bool(meta.label_map)) if names else None


def _read_legend(file: Path) -> Legend:
    if file.suffix.lower() == ".json":
        content = read_json(file)
        is_map = isinstance(content, dict)
        lines = [f"{k}:{v}" for k, v in content.items()] if is_map else content
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise UserError(f'{file} is no list of names. Write it as {{"0": "background", ...}}.')
    else:
        lines = [line for _, line in read_lines(file) if line.strip(",;\t") and line[0] != "#"]
    is_csv = file.suffix.lower() == ".csv"
    for form in _FORMS:
        matches = list(dropwhile(lambda match: not match, map(form.fullmatch, lines)))
        rows = [match for match in matches if match]
        titles = lines[: len(lines) - len(rows)]
        has_header = is_csv or (len(titles) < min(len(rows), 2) and all(map(_WORDS.search, titles)))
        if rows and len(rows) == len(matches) and has_header:
            names = [clean_name(row["name"], str(file)) for row in rows]
            if "id" in form.groupindex:
                ids = [int(row["id"]) for row in rows]
                counts = 0 in ids or sorted(ids) == list(range(1, len(ids) + 1))
                if not counts and not re.search("[,;:\t]", rows[0][0]):
                    break  # Names that begin with a number, as coins' do.
                return Legend(file, dict(zip(ids, names, strict=True)), numbered=True)
            colours = tuple(tuple(map(int, row.group("r", "g", "b"))) for row in rows)
            return Legend(file, dict(enumerate(names)), colours, numbered=True)
    if is_csv and any(re.search(r"[,;\t]\s*\w", line) for line in lines):
        raise UserError(f"{file} is no list of names. Write one a line, or rows such as `1,lid`.")
    if lines and lines[0].lower() in (_NO_NAME + ("name",) * is_csv):
        lines = lines[1:]
    return Legend(file, {n: clean_name(line, str(file)) for n, line in enumerate(lines)})
