"""Tables of labels: CSV files of classes or boxes, and mmpretrain's lists and JSON."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import Field

from oacbm_mm.concepts.names import name_key
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation, canvas_of
from oacbm_mm.datasets.layouts.concept_columns import MINUS, NO, UNKNOWN, YES, cell_key, column_key
from oacbm_mm.datasets.layouts.files import Label, Schema, parse, read_preview
from oacbm_mm.datasets.layouts.legends import Legends
from oacbm_mm.datasets.layouts.naming import is_generic, role_of, split_within
from oacbm_mm.datasets.layouts.samples import readers
from oacbm_mm.datasets.layouts.splits import by_split
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.datasets.layouts.table_cells import MISSING, Table, read_cells
from oacbm_mm.datasets.layouts.table_rows import Row, class_like_columns, no_labels, read_rows
from oacbm_mm.errors import UserError, listed

Entry = tuple[Path | None, list[Row]]
"""A photo, or None if it was not found, and its rows."""


class _Item(Schema):
    img_path: str
    gt_label: int | list[int] = Field(default=[])


class _Metainfo(Schema):
    classes: list[Label] = Field(default=[])


class _DataList(Schema):
    data_list: list[_Item]
    metainfo: _Metainfo = _Metainfo()


def find_tables(survey: Survey) -> Splits:
    """Read every table that labels photos, unless it only repeats their class folders."""
    files = _candidates(survey)
    has_classes = len({class_folder(survey, photo) for photo in survey.photos if files} - {""}) > 1
    guess = survey.file is not None or not has_classes
    cells = _tables(survey, files)
    read = {t.file: read_rows(t, survey.columns, guess, survey.named_concepts) for t in cells}
    if survey.forced and not any(rows for rows, *_ in read.values()):
        read = {t.file: read_rows(t, survey.columns, True, survey.named_concepts) for t in cells}
    tables = {file: rows for file, (rows, *_) in read.items() if rows}
    tables |= {file: _json_rows(survey, file) for file in survey.json_files("table")}
    if any(map(survey.split_of_labels, tables)):  # Beside these, another holds all or a guess.
        tables = {file: rows for file, rows in tables.items() if survey.split_of_labels(file)}
    placed = [_place(survey, row) for rows in tables.values() for row in rows if row.labels]
    if not placed:
        _refuse_unlabelled(survey, cells, guess or survey.forced)
        return {}
    survey.used.update(tables)
    unused = [file for file in files if file not in tables and split_within(file.stem)]
    placed = _name_numbers(survey, placed + _unlisted_training(survey, placed))
    repeats = all(
        photo
        and row.labels == (class_folder(survey, photo),)
        and not row.box
        and role_of(row.split) == role_of(survey.split_of(photo))
        for photo, row in placed
    )
    if repeats and not survey.forced and not survey.file:
        return {}
    if has_classes and not all(p and row.labels == (class_folder(survey, p),) for p, row in placed):
        survey.note("The classes are not the folders (--format folders), but those of", [*tables])
    survey.note("Not read, as they label none of the photos", unused)
    for table in (table for table in cells if table.file in tables):
        _, survey.class_columns[table.file], left = read[table.file]
        headings = [table.heading(n) or f"column {n + 1}" for n in left]
        unread = [heading for heading in headings if not survey.holds_concepts(heading)]
        survey.note(f"Columns of {table.file} that were not read", unread, most=40)
    if not survey.file:
        survey.note_unlabelled(photo for photo, _ in placed if photo)
    entries = group_by(((row.split, photo or row.photo), row) for photo, row in placed)
    pairs = [(s, (p if isinstance(p, Path) else None, rows)) for (s, p), rows in entries.items()]
    splits = by_split(survey, pairs, shown=lambda entry: entry[1][0].photo)
    return readers("table", survey.path, splits, partial(_convert, survey))


def _candidates(survey: Survey) -> list[Path]:
    return [
        file
        for file in survey.label_files(".csv", ".tsv", ".txt")
        if file == survey.file
        or not (
            "submission" in file.stem.lower()
            or "ImageSets" in file.parts
            or survey.partners.of(file)
        )
    ]


def read_groups(survey: Survey) -> dict[Path, str]:
    """Give photos their cells in the column of groups, in whichever tables have that column."""
    if (heading := survey.columns.group) is None:
        return {}
    tables, groups = _tables(survey, _candidates(survey)), {}
    columns = [(table, n) for table in tables if (n := table.column(heading)) is not None]
    if not columns:
        found = list(dict.fromkeys(name for table in tables for name in table.header if name))
        raise UserError(
            f"--group-column is {heading!r}, but no table of the photos in {survey.path} has that "
            f"column. There are: {listed(found, 20) or 'none'}. Name one, or add it."
        )
    for table, column in columns:
        survey.used.add(table.file)
        for cells in table.rows:
            photos = survey.find_photos(cells[table.photos], table.file)
            if len(photos) == 1 and cells[column] not in MISSING:
                groups[photos[0]] = cells[column].casefold().removesuffix(".0")
    return groups


def _refuse_unlabelled(survey: Survey, tables: Sequence[Table], needed: bool) -> None:
    """Refuse a table of no labels if they are `needed`, or if it may overrule the class folders."""
    folders = {name_key(class_folder(survey, photo)) for photo in survey.photos if tables}
    for table in tables:
        if needed and (table.header or survey.file):
            raise UserError(no_labels(table, survey.columns))
        columns = class_like_columns(table, survey.columns) if table.header else []
        columns = [n for n in columns if column_key(table.header[n]) not in survey.named_concepts]
        findings = _yes_no_findings(table, columns)
        columns = [n for n in columns if n not in findings]
        agrees = any({*map(name_key, table.values(n))} <= folders for n in columns)
        if columns and not agrees:
            raise UserError(
                f"{table.file} names the photos, so their classes may be in one of its columns: "
                f"{listed([table.header[n] for n in columns], 20)}. Name it with --label-column, "
                "or give --format folders if the folders are the classes."
            )


def _yes_no_findings(table: Table, columns: Sequence[int]) -> list[int]:
    """List the yes/no columns if they cannot be classes, as some photo has none or several."""
    words = {YES, NO, MINUS, *UNKNOWN}
    binary = [n for n in columns if {*map(cell_key, table.values(n))} <= words]
    ticks = {sum(cell_key(cells[n]) == YES for n in binary) for cells in table.rows}
    return binary if len(binary) > 1 and ticks != {1} else []


def _json_rows(survey: Survey, file: Path) -> list[Row]:
    content = parse(_DataList, survey.read_json(file), file, "mmpretrain JSON")
    names = dict(enumerate(content.metainfo.classes))
    pairs = [
        (i, [i.gt_label] if isinstance(i.gt_label, int) else i.gt_label) for i in content.data_list
    ]
    return [Row(file, i.img_path, tuple(names.get(n, str(n)) for n in ns)) for i, ns in pairs]


def _tables(survey: Survey, files: Sequence[Path]) -> list[Table]:
    """Read those of the files that name photos."""
    tables = [table for file in files if (table := find_table(survey, file))]
    if not tables and (heading := survey.columns.image) is not None:
        raise UserError(
            f"--image-column is {heading!r}, but no table in {survey.path} has a column of that "
            "heading that names its photos. Check the heading, and where the photos are."
        )
    return tables


def find_table(survey: Survey, file: Path) -> Table | None:
    """Read a file as a table, once, if it names photos."""
    if file not in survey.tables:
        survey.tables[file] = _read_table(survey, file)
    return survey.tables[file]


def _read_table(survey: Survey, file: Path) -> Table | None:
    def names_photo(cell: str) -> bool:
        return bool(survey.find_photos(cell, file))

    lines = [line.strip() for line in read_preview(file).splitlines() if line.strip()]
    cells = {cell for line in lines for cell in re.split(r'\s*[,;\t|"]\s*', line) if cell}
    cells |= {line.rsplit(maxsplit=1)[0] for line in lines}
    if file != survey.file and not any(map(names_photo, cells)):
        return None  # A licence, say, which need not even be text.
    return read_cells(file, names_photo, survey.columns.image)


def _place(survey: Survey, row: Row) -> tuple[Path | None, Row]:
    """Find the row's photo, and settle its split: its own, its file's, or its photo's."""
    found = survey.find_photos(row.photo, row.file, row.split)
    photo = found[0] if len(found) == 1 else None
    split = (
        row.split or survey.split_of_labels(row.file) or (survey.split_of(photo) if photo else "")
    )
    return photo, replace(row, split=split)


def class_folder(survey: Survey, photo: Path) -> str:
    """Give the innermost folder of the photo that may be its class, or ""."""
    return next((n for n in survey.folders_of(photo)[:0:-1] if not is_generic(n)), "")


def _unlisted_training(
    survey: Survey, placed: Sequence[tuple[Path | None, Row]]
) -> list[tuple[Path | None, Row]]:
    """Make rows of the class folders for training, where only other splits have lists."""
    roles = {role_of(row.split) for _, row in placed}
    if survey.file or roles & {"train", ""}:
        return []
    photos = [p for p in survey.photos if role_of(survey.split_of(p)) == "train"]
    folders = [(photo, class_folder(survey, photo)) for photo in photos]
    return [(p, Row(p.parent, p.name, (name,), survey.split_of(p))) for p, name in folders if name]


def _name_numbers(
    survey: Survey, placed: list[tuple[Path | None, Row]]
) -> list[tuple[Path | None, Row]]:
    """Name labels that are numbers: by a list of classes, or else by the class folders."""
    listed_rows = [(photo, row) for photo, row in placed if row.file.suffix]
    labels = {label for _, row in listed_rows for label in row.labels}
    if not all(label.removeprefix("-").isdecimal() for label in labels):
        return placed
    tables = {row.file for _, row in listed_rows}
    legend = Legends([f for f in survey.files if f not in tables], survey.used).near(
        placed[0][1].file
    )
    pairs = {(row.labels[0], class_folder(survey, p)) for p, row in listed_rows if p}
    folders = sorted({class_folder(survey, photo) for photo in survey.photos} - {""})
    names: dict[str, str] = {}
    if legend:
        start = not legend.numbered and "0" not in labels and str(len(legend.names)) in labels
        names = {str(number + start): name for number, name in legend.names.items()}
        if unknown := sorted(labels - names.keys() - {"-1"}):
            raise UserError(
                f"{listed(sorted(tables))} has the labels {listed(unknown)}, which {legend.file} "
                "does not name. Give it one line for each class, the first being 0."
            )
    elif len(named := {p for p in pairs if p[1]}) == len(dict(named)) == len(folders) > 1:
        names = dict(named)
    elif len(listed_rows) < len(placed):  # As in ImageNet, they count the sorted folders.
        names = {str(number): name for number, name in enumerate(folders)}
    else:
        survey.notes.append("The labels are numbers. To name them, list them in a classes.txt.")
    return [
        (photo, replace(row, labels=tuple(names.get(n, n) for n in row.labels if n != "-1")))
        for photo, row in placed
    ]


def _convert(survey: Survey, entry: Entry) -> AnnotatedPhoto:
    found, rows = entry
    photo = found or survey.find_photo(rows[0].photo, rows[0].file, rows[0].split)
    boxes = [Annotation(row.labels[0], box=row.box) for row in rows if row.box and row.labels]
    tags = {name_key(label): label for row in rows if not row.box for label in row.labels}
    canvas = canvas_of(photo, None, None, rows[0].file) if boxes else None
    for ann in boxes:
        if canvas and ann.box and max(ann.box) <= 1:  # Fractions, as Open Images has them.
            x0, y0, x1, y1 = ann.box
            ann.box = (x0 * canvas[0], y0 * canvas[1], x1 * canvas[0], y1 * canvas[1])
    return AnnotatedPhoto(photo, rows[0].file, canvas, boxes, tags=list(tags.values()))
