"""Reading a data set from end to end, without training, to report what is in it and wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.alignment import Alignment
from oacbm_mm.datasets.contact_sheet import draw_contact_sheet
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts import NO_COLUMNS, Columns, Source, open_layout, scoring_split
from oacbm_mm.datasets.layouts.crops import crop_objects
from oacbm_mm.datasets.layouts.partial import add_labels
from oacbm_mm.datasets.layouts.recognise import Layout, open_scored
from oacbm_mm.datasets.layouts.source import Sample, noted, sound_samples
from oacbm_mm.datasets.layouts.unread import is_document, unread_files
from oacbm_mm.datasets.leaks import check_copies, check_groups
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.datasets.table_tree import with_columns
from oacbm_mm.errors import listed
from oacbm_mm.io.outputs import Outputs
from oacbm_mm.io.photos import has_more_pages
from oacbm_mm.io.storage import PathLike
from oacbm_mm.io.tables import format_table

_SHEET = "contact_sheet.png"


@dataclass
class CheckReport:
    """What `check_data` found.

    Attributes:
        summaries: How the data was understood, and a line on each split.
        classes: The number of samples, by split and then by class. Data without splits has "all".
            A sample is a photo or, where objects are cropped, one of those.
        parts: The number of samples that label a part, by split and then by part.
        concepts: The number of samples of which a concept is said to be true, likewise.
    """

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    summaries: list[str] = field(default_factory=list)
    classes: dict[str, Counter[str]] = field(default_factory=dict)
    parts: dict[str, Counter[str]] = field(default_factory=dict)
    concepts: dict[str, Counter[str]] = field(default_factory=dict)
    sheet: Path | None = None

    def print(self) -> None:
        """Print what `oacbm check` does."""
        print(*self.summaries, sep="\n")
        tables = {"Class": self.classes, "Part": self.parts, "Concept": self.concepts}
        for title, counts in tables.items():
            if any(counts.values()):
                print("", _table(title, counts), sep="\n")
        lines = [f"warning: {warning}" for warning in self.warnings]
        lines += [f"error: {error}" for error in self.errors]
        lines += [f"Contact sheet: {self.sheet}"] if self.sheet else []
        lines.append(f"Errors: {len(self.errors)}. Warnings: {len(self.warnings)}.")
        print("", *lines, sep="\n", flush=True)


def check_data(
    data: PathLike,
    val: PathLike | None = None,
    tree: PathLike | ConceptTree | None = None,
    out: PathLike | None = None,
    *,
    format: str | None = None,
    split: str | None = None,
    labels: PathLike | None = None,
    columns: Columns = NO_COLUMNS,
) -> CheckReport:
    """Check every split of `data`, or else one of them and perhaps `val`.

    Args:
        data: A folder or label file, in any format of docs/data.md.
        val: Data to score on. With it, only one split of `data` is read.
        tree: The concept tree. By default the data's own, or its part names.
        out: The folder for `contact_sheet.png`. Without it, nothing is drawn.
        format: The format of `data` and `val`, as `--format` names it. By default it is recognised.
        split: The only split of `data` to read.
        labels: As `UserDataset` takes them, for the first split.
        columns: The headings of a table's photos, classes, groups and concepts. By default all
            but the groups are recognised.

    Returns:
        The findings. A fault of single files is listed there; one of the whole raises `UserError`.
    """
    tree = tree if tree is None or isinstance(tree, ConceptTree) else read_tree(tree)
    report, sound = CheckReport(), {}
    if out is not None:
        (outputs := Outputs(Path(out).expanduser(), "check", [_SHEET])).check()
    sources, layouts = _read_splits(data, val, tree, format, split, columns, report)
    given = [labels, out, tree.source if tree else None]
    if labels is not None:
        first = next(iter(sources))
        sources[first] = add_labels(sources[first], labels, tree)
    if tree is None:
        tree = default_tree(list(sources.values()))
        _check_parts(sources, report)
    for name, source in sources.items():
        sound[name] = _check_split(name, source, tree, report)
    if value_range := next(iter(sources.values())).value_range:
        report.summaries.append(
            "Photos of over 8 bits: {} is black, and {} white.".format(*value_range)
        )
    _name_unread(sources, layouts, given, report)
    _check_classes(sources, tree, report)
    check_copies(sound, report.warnings, report.errors)
    check_groups(sources, report.warnings, report.summaries)
    if out is not None and any(sound.values()):
        report.sheet = Path(out).expanduser() / _SHEET
        with outputs.guard():
            draw_contact_sheet(
                {s: (sources[s], sound[s]) for s in sound}, report.sheet, value_range
            )
    return report


def default_tree(sources: Sequence[Source]) -> ConceptTree | None:
    """Take the first source's own tree, or the part names. Those of later sources count too.

    The first source's columns of concepts are added to it.
    """
    tree, *others = (source.default_tree() for source in sources)
    if tree is None or any(source.own_tree for source in sources):
        return with_columns(tree, sources[0])
    more = [
        row for other in filter(None, others) for row in other.rows if row.object in tree.objects
    ]
    return with_columns(ConceptTree(dict.fromkeys([*tree.rows, *more]), tree.source), sources[0])


def _read_splits(
    data: PathLike,
    val: PathLike | None,
    tree: ConceptTree | None,
    format: str | None,
    split: str | None,
    columns: Columns,
    report: CheckReport,
) -> tuple[dict[str, Source], list[Layout]]:
    """Give the sources by split, and the layout of each."""

    def read(layout: Layout, name: str | None, tree: ConceptTree | None) -> Source:
        return crop_objects(layout.read(name, tree))

    layout = open_layout(data, format, split, columns=columns, tree=tree)
    report.summaries.append(layout.describe())
    whole = val is None and split is None
    first = read(layout, next(iter(layout.splits), None) if whole else split, tree)
    # The labels that are objects in the first split are objects in all.
    named = [Row(name, "whole") for name in first.objects if first.has_boxes and not first.parts]
    given, tree = tree, tree or (ConceptTree(named) if named else first.default_tree())
    if val is None:
        others = {name: read(layout, name, tree) for name in layout.splits[1:] if whole}
        return {first.split or "all": first, **others}, [layout] * (1 + len(others))
    scored = layout
    if Path(val) != Path(data):
        scored = open_scored(val, format, columns, given or with_columns(tree, first))
        report.summaries.append(scored.describe())
    return {"train": first, "val": read(scored, scoring_split(scored.splits), tree)}, [
        layout,
        scored,
    ]


def _name_unread(
    sources: Mapping[str, Source],
    layouts: Sequence[Layout],
    given: Sequence[PathLike | None],
    report: CheckReport,
) -> None:
    """Name the files that nothing has read or named, and the pages after a file's first."""
    for pairs in group_by(
        (id(one), (one, s)) for one, s in zip(layouts, sources.values(), strict=True)
    ).values():
        files = unread_files(pairs[0][0], [source for _, source in pairs], filter(None, given))
        kinds = group_by((is_document(file), file) for file in files)
        report.summaries += noted("Not read", kinds[True])
        report.warnings += noted("Files that were not read", kinds[False], 10)
    for split, source in sources.items():
        named = {file for one in source.samples for file in (one.photo, one.origin) if file}
        stacks = sorted(filter(has_more_pages, named))
        text = f"{split}: only the first page or frame is read. Save each as a file to use them all"
        report.warnings += noted(text, stacks)


def _check_parts(sources: Mapping[str, Source], report: CheckReport) -> None:
    """Warn of parts that the first split lacks, which may be misspelt."""
    labelled = {
        split: {source.parts[part] for sample in source.samples for part in sample.parts}
        for split, source in sources.items()
    }
    first, *others = labelled
    known = set(map(name_key, labelled[first]))
    for split in others:
        if new := sorted(name for name in labelled[split] if name_key(name) not in known):
            report.warnings.append(f"{split}: parts that {first} never labels: {listed(new, 20)}.")


def _check_split(
    split: str, source: Source, tree: ConceptTree | None, report: CheckReport
) -> list[Sample]:
    """Add one split to the report, and return its samples that can be drawn."""
    errors, notes = list(source.errors), list(source.notes)
    if not source.samples:
        errors.append(f"{source.path} holds no photo to use in {split}. Add labelled photos.")
    elif tree:
        alignment = Alignment(source, tree)
        errors, notes = errors + alignment.errors, notes + alignment.notes
        if answers := [one for one in map(alignment.answers, source.samples) if one is not None]:
            counts = zip(tree.concepts, np.transpose(answers), strict=True)
            true = {one.name: int((said > 0).sum()) for one, said in counts if said.max() >= 0}
            report.concepts[split] = Counter(true)
    sound = sound_samples(source.samples, errors, f"Checking {split}")
    report.errors += errors
    report.warnings += [f"{split}: {note}" for note in notes]
    report.classes[split] = Counter(dict.fromkeys(source.objects, 0))
    report.classes[split].update(sample.object or "(no class)" for sample in source.samples)
    report.parts[split] = Counter(source.parts[p] for s in source.samples for p in s.parts)
    labels = {
        "part masks": source.has_masks,
        "keypoints": source.has_points,
        "boxes": source.has_boxes,
        "concept labels": split in report.concepts,
    }
    found = ", ".join(name for name, present in labels.items() if present) or "class labels only"
    if cropped := sum(bool(sample.window) for sample in source.samples):
        found += f"; {len(source.samples)} objects, {cropped} of them cropped"
    photos = len({sample.photo_name for sample in source.samples})
    report.summaries.append(f"{split}: {photos} photos in {source.path} ({found})")
    if headings := list(dict.fromkeys(one.heading for one in source.concept_columns)):
        report.summaries += noted(f"{split}: columns read as concepts", headings, 40)
    return sound


def _check_classes(
    sources: Mapping[str, Source], tree: ConceptTree | None, report: CheckReport
) -> None:
    names = sorted({name for source in sources.values() for name in source.objects})
    for split, counts in report.classes.items():
        if empty := [name for name in names if not counts[name]]:
            report.warnings.append(f"{split}: classes with no photo: {listed(empty, 20)}.")
    if tree and len(tree.objects) > 1:
        found = set(match_objects(names, tree))
        pairs = zip(tree.objects, tree.object_ids, strict=True)
        if absent := [name for name, key in pairs if key not in found]:
            report.warnings.append(f"Objects of {tree.source} with no photo: {listed(absent, 20)}.")


def _table(title: str, counts: Mapping[str, Counter[str]]) -> str:
    names = sorted({name for counter in counts.values() for name in counter})
    rows = ([name, *(counter[name] for counter in counts.values())] for name in names)
    return format_table([title, *counts], rows)
