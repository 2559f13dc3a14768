"""The data and the tree that `fit` works from: read, checked and, if need be, drafted."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from oacbm_mm.concepts import ConceptTree, Row, read_tree, write_template, write_tree
from oacbm_mm.concepts.draft import LLM, draft_tree
from oacbm_mm.concepts.draft.sources import from_words
from oacbm_mm.concepts.lint import lint
from oacbm_mm.concepts.tree import WHOLE
from oacbm_mm.datasets.checks import check_data, default_tree
from oacbm_mm.datasets.concept_labels import mark_exclusive
from oacbm_mm.datasets.layouts import NO_COLUMNS, Columns, Source, read_source, scoring_split
from oacbm_mm.datasets.layouts.crops import crop_objects
from oacbm_mm.datasets.layouts.partial import add_labels
from oacbm_mm.datasets.layouts.recognise import open_scored
from oacbm_mm.datasets.layouts.source import UNSORTED
from oacbm_mm.datasets.table_tree import with_columns
from oacbm_mm.errors import UserError, listed
from oacbm_mm.fitting.run_folder import results_in
from oacbm_mm.io.storage import PathLike, absolute


def checked_data(
    data: PathLike,
    val: PathLike | None,
    concepts: PathLike | ConceptTree | None,
    out: Path,
    llm: LLM | None,
    format: str | None,
    split: str | None,
    labels: PathLike | None = None,
    columns: Columns = NO_COLUMNS,
) -> tuple[ConceptTree, list[Source]]:
    """Check the data. Return its tree, and the training data followed by that of `val`."""
    tree = read_tree(concepts) if isinstance(concepts, str | os.PathLike) else concepts
    file = out / "concepts.csv"
    phrases = tree is not None and not tree.objects and tree.parts == (WHOLE,)
    read = partial(_read, data, val, format, split, labels, columns)
    sources = read(None if phrases else tree)
    as_given = tree
    if tree and not tree.objects and not (sources[0].has_masks or sources[0].has_points):
        named = zip(*_classes(sources[0]), strict=True)
        classes = [Row(name, tree.parts[0], id=key) for name, key in named]
        tree = ConceptTree([*tree.rows, *classes], tree.source)
    for source in sources:
        if source.kind not in ("coco", "partimagenet", "cub") and out.is_relative_to(source.path):
            raise UserError(f"{out} would be read as a part of {source.path}. Put --out elsewhere.")
    own = None if tree else default_tree(sources)
    tree = tree or own
    if tree is None and file.exists() and not _holds(file, partial(_write_template, sources[0])):
        tree = read_tree(file)
    given, sheet = None if own else tree, None if results_in(out) else out
    report = check_data(
        data, val, given, sheet, format=format, split=split, labels=labels, columns=columns
    )
    report.print()
    if report.errors:
        raise UserError(f"{report.errors[0]} Mend every error listed above, then run this again.")
    if tree is None:
        tree = _new_tree(sources[0], file, llm)
    elif own and sources[0].concept_columns:
        print(
            f"note: {file} gets a tree from the table's columns. Edit a copy: name each concept's "
            "part, word it plainly, and delete what no photo shows. Then give that to --concepts."
        )
    for warning in lint(as_given or tree):
        print(f"warning: {warning}")
    sources = read(tree)
    return mark_exclusive(tree, sources[0].concept_columns), sources


def _read(
    data: PathLike,
    val: PathLike | None,
    format: str | None,
    split: str | None,
    labels: PathLike | None,
    columns: Columns,
    tree: ConceptTree | None,
) -> list[Source]:
    """Read the sources. Each keeps the `path` that was given, which its `split` goes with."""
    source = read_source(absolute(data), split, tree, format, columns)
    sources = [replace(source, path=absolute(data))]
    if labels is not None:
        sources = [add_labels(sources[0], labels, tree)]
    if val is not None:
        layout = open_scored(absolute(val), format, columns, tree or with_columns(None, source))
        sources.append(replace(layout.read(scoring_split(layout.splits), tree), path=layout.path))
    return list(map(crop_objects, sources))


def _classes(source: Source) -> tuple[list[str], list[str]]:
    """The names and ids of the classes that have photos."""
    subjects = from_words(sorted({sample.object for sample in source.samples} - {UNSORTED}))
    return [one.name for one in subjects], [one.id for one in subjects]


def _write_template(source: Source, file: Path) -> None:
    names, ids = _classes(source)
    write_template(names, file, ids=ids)


def _new_tree(source: Source, file: Path, llm: LLM | None) -> ConceptTree:
    names, ids = _classes(source)
    if len(names) < 2:
        raise UserError(
            f"{source.path} has one class and no part labels, so there is nothing to learn. "
            "Sort the photos into one folder a class, or label their parts."
        )
    if llm is None:
        _write_template(source, file)
        raise UserError(
            f"{source.path} has no part labels, so it needs a concept tree. Fill in {file}, one "
            "row for each part of a class and how it looks, then run this again. Or give "
            "--concepts TREE, or --llm-url and --llm-model to have one drafted."
        )
    skipped: list[str] = []
    write_tree(draft_tree(names, llm, ids=ids, skipped=skipped), file)
    if skipped:
        raise UserError(
            f"Drafted {file}, but skipped steps for want of a usable reply: {listed(skipped, 2)}. "
            "Run this again to train on it as it is, or remove it first to ask those again."
        )
    print(f"Drafted {file}. It is model-labelled: read it before you trust the explanations.")
    return read_tree(file)


def _holds(file: Path, write: Callable[[Path], None]) -> bool:
    """Whether `file` is just what `write` writes."""
    with TemporaryDirectory() as folder:
        write(fresh := Path(folder, file.name))
        return fresh.read_bytes() == file.read_bytes()


def keep_copy(tree: ConceptTree, file: Path, source: Source) -> None:
    """Write the tree to `file`, unless that holds the user's own."""
    labelled = source.has_masks or source.has_points
    empty = not file.exists() or not file.stat().st_size
    if empty or (not labelled and _holds(file, partial(_write_template, source))):
        write_tree(tree, file)
    elif (
        not _holds(file, partial(write_tree, tree))
        and mark_exclusive(read_tree(file), source.concept_columns) != tree
    ):
        raise UserError(f"{file} differs from {tree.source}. Give it to --concepts, or remove it.")
