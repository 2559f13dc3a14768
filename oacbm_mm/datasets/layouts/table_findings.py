"""Choosing the columns that label concepts, in the tables that lie beside data of any format."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from oacbm_mm.concepts.names import UNNAMED, name_key, nearest_names
from oacbm_mm.concepts.text import tidy
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts.concept_columns import (
    MINUS,
    NO,
    ConceptColumn,
    Headings,
    column_key,
)
from oacbm_mm.datasets.layouts.source import Source, collecting, raise_errors
from oacbm_mm.datasets.layouts.survey import Survey
from oacbm_mm.datasets.layouts.table_cells import MISSING, Table, label_rank
from oacbm_mm.datasets.layouts.table_rows import Roles, column_roles
from oacbm_mm.datasets.layouts.tables import class_folder, find_table
from oacbm_mm.errors import UserError, listed

_MOST_CATEGORIES = 12
_NOT_SEEN = re.compile(
    r"\b(id|index|age|sex|gender|fold|split|set|subset|partition|train(ing)?|val(id)?|test|holdout"
    r"|group|batch|patient|subject|site|hospital|source|dataset|scanner|device|camera|annotator"
    r"|reader|rater|author|licen[cs]e|date|time|name|file|path|url|note|comment|unnamed)(s|\d+)?\b"
)
"""Words of headings that tell where a photo came from or goes, and not what it shows."""


@dataclass
class Findings:
    """What a layout's tables say of its photos, beside the labels of its own format.

    Attributes:
        classes: The class of each photo, by its absolute path, in tables with such columns.
    """

    columns: list[ConceptColumn] = field(default_factory=list)
    classes: dict[str, str] = field(default_factory=dict)

    def add_to(self, source: Source) -> None:
        """Give the source the columns that speak of it, and classes if its format names none."""
        photos = [os.path.abspath(one.photo) for one in source.samples if self.columns]
        own = set(photos)
        source.concept_columns = [one for one in self.columns if not own.isdisjoint(one.photos)]
        if source.objects == (UNNAMED,) and own & self.classes.keys():
            pairs = list(zip(source.samples, map(self.classes.get, photos), strict=True))
            bare = [one.photo for one, name in pairs if not name]
            source.note("Skipped, as the table gives them no class", bare)
            source.samples = [
                replace(s, object=n, instances=tuple(replace(i, object=n) for i in s.instances))
                for s, n in pairs
                if n
            ]
            source.objects = tuple(sorted({one.object for one in source.samples}))


def choose_columns(survey: Survey, tree: ConceptTree | None) -> None:
    """Tell the survey its columns of concepts, before any format looks for classes in them.

    They are those that the user or the tree names. If neither does, they are all that hold yes and
    no or a few words, unless the heading is that of a record such as `age` or `fold`.
    """
    tables = _tables(survey, faults := list[str]())
    headings = list(dict.fromkeys(name for table in tables for name in table.header if name))
    known, named = set(map(column_key, headings)), set(map(column_key, survey.columns.concepts))
    for name in (name for name in survey.columns.concepts if column_key(name) not in known):
        raise_errors(faults)
        raise UserError(
            f"--concept-columns has {name!r}, but no table of the photos in {survey.path} has that "
            f"column. The nearest are: {listed(nearest_names(name, headings)) or 'none'}. "
            "Name columns that it has, with spaces between them."
        )
    folders = {class_folder(survey, photo) for photo in survey.photos} if tables else set()
    of_tree = Headings(tree) if tree and tables else ()
    for table in tables:
        roles = column_roles(table, survey.columns)
        label = _class_column(table, roles, survey)
        classes = {*folders, *(tree.objects if tree else ())}
        classes = set(map(name_key, classes | (set() if label is None else table.values(label))))
        for n in (n for n in roles.others if n != label):
            key, column = column_key(table.header[n]), _column(table, n, ())
            if key in named:
                survey.named_concepts.add(key)
            elif label is None and _names_classes(column, classes):
                continue
            elif column.heading in of_tree:
                survey.named_concepts.add(key)
            elif not (tree or named or roles.box) and _looks_like_findings(column, classes):
                survey.guessed_concepts.add(key)
        if _chosen(survey, table, roles.others):
            survey.used.add(table.file)


def read_findings(survey: Survey) -> Findings:
    """Read the chosen columns that the format did not take as classes, and note the others."""
    findings = Findings()
    for table in _tables(survey, survey.notes):
        roles = column_roles(table, survey.columns)
        label = _class_column(table, roles, survey)
        taken = survey.class_columns.get(table.file, [label])
        spare = [n for n in roles.others if n not in taken]
        chosen = _chosen(survey, table, spare)
        if table.file not in survey.class_columns and (chosen or survey.file):
            unread = [table.header[n] or f"column {n + 1}" for n in spare if n not in chosen]
            survey.note(f"Columns of {table.file} that were not read", unread, most=40)
        if not chosen:
            continue
        photos = _photos(survey, table, roles)
        columns = [_column(table, n, photos) for n in spare]
        pairs = list(zip(spare, columns, strict=True))
        has_zeros = any(
            one.is_binary and NO in one.values and (n in chosen or _looks_like_findings(one, ()))
            for n, one in pairs
        )
        findings.columns += [replace(one, has_zeros=has_zeros) for n, one in pairs if n in chosen]
        unsure = [c.heading for n, c in pairs if n in chosen and c.is_binary and MINUS in c.values]
        text = f"{table.file} has both 0 and -1, so -1 is read as unknown in"
        survey.note(text, unsure * has_zeros)
        if label is not None:
            cells = (tidy(row[label]) for row in table.rows)
            findings.classes |= {
                p: c for p, c in zip(photos, cells, strict=True) if c not in MISSING
            }
    return findings


def _tables(survey: Survey, faults: list[str]) -> list[Table]:
    """List the tables with a header that name photos. Beside a COCO file, those of its folder.

    One that cannot be read adds to `faults`, since the data's own format may not need it.
    """
    suffixes = (".csv", ".tsv")
    if survey.file and survey.file.suffix.lower() in (*suffixes, ".txt"):
        files = [survey.file]
    else:
        files = sorted(survey.file.parent.iterdir()) if survey.file else survey.files
        files = [f for f in files if f.suffix.lower() in suffixes or f in survey.class_columns]
        files = [f for f in files if f.is_file() and not f.name.startswith((".", "~$"))]
    tables = []
    for file in (f for f in files if f == survey.file or "submission" not in f.stem.lower()):
        with collecting(faults):
            tables.append(find_table(survey, file))
    return [table for table in tables if table and table.header]


def _chosen(survey: Survey, table: Table, columns: Sequence[int]) -> list[int]:
    return [n for n in columns if survey.holds_concepts(table.header[n])]


def _class_column(table: Table, roles: Roles, survey: Survey) -> int | None:
    if survey.columns.label is not None:
        return table.column(survey.columns.label)
    named = set(map(column_key, survey.columns.concepts))
    ranks = {n: label_rank(table.header[n]) for n in roles.others}
    ranks = {n: r for n, r in ranks.items() if r > 1 and column_key(table.header[n]) not in named}
    return max(ranks, key=ranks.__getitem__, default=None)


def _column(table: Table, number: int, photos: Sequence[str]) -> ConceptColumn:
    cells = [row[number] for row in table.rows]
    return ConceptColumn(table.file, tidy(table.header[number]), photos, cells)


def _names_classes(column: ConceptColumn, classes: Collection[str]) -> bool:
    """Tell whether the heading is a class, or all cells are. Yes and no are taken for none."""
    return name_key(column.heading) in classes or (
        not column.is_binary and all(name_key(one) in classes for one in column.values.values())
    )


def _looks_like_findings(column: ConceptColumn, classes: Collection[str]) -> bool:
    heading, values = column.heading, column.values.values()
    words = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))
    is_record = label_rank(heading) or _NOT_SEEN.search(words) or _names_classes(column, classes)
    if is_record or not (words and values):
        return False
    return column.is_binary or (
        1 < len(values) <= min(_MOST_CATEGORIES, 0.8 * len(column.cells))
        and all(re.match(r"[^\W\d]", value) for value in values)
    )


def _photos(survey: Survey, table: Table, roles: Roles) -> list[str]:
    """Find each row's photo, or "". A table of classes has its own errors for those."""
    stated = [(row[table.photos], roles.split_of(row)) for row in table.rows]
    found = [survey.find_photos(name, table.file, split) for name, split in stated]
    if table.file not in survey.class_columns:
        lost = [name for (name, _), some in zip(stated, found, strict=True) if len(some) != 1]
        survey.note(f"Rows of {table.file} that name no single photo", lost)
    return [os.path.abspath(some[0]) if len(some) == 1 else "" for some in found]
