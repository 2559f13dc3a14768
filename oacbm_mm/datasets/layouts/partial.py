"""Class folders joined with labels that cover only some of their photos and parts."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from oacbm_mm.concepts.cub import species_name
from oacbm_mm.concepts.names import UNNAMED, name_key
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts.answers import Answers, holds_answers, parse_answers
from oacbm_mm.datasets.layouts.files import read_json
from oacbm_mm.datasets.layouts.folders import NO_CLASS
from oacbm_mm.datasets.layouts.lookup import PhotoIndex
from oacbm_mm.datasets.layouts.moves import follow_moves, photo_keys
from oacbm_mm.datasets.layouts.recognise import open_layout
from oacbm_mm.datasets.layouts.source import UNSORTED, Sample, Source
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.storage import PathLike, absolute


def all_photos(source: Source) -> Source:
    """Add the photos that are in no class folder, as samples of no class."""
    if source.parts or source.has_boxes:
        raise UserError(
            f"{source.path} has part labels or boxes of its own. Train on those with `oacbm fit`, "
            "or give the folder that holds only the photos."
        )
    classless = {UNNAMED, *NO_CLASS}
    samples = [replace(s, object=UNSORTED) if s.object in classless else s for s in source.samples]
    return replace(
        source,
        samples=[*source.unsorted, *samples],
        objects=tuple(name for name in source.objects if name not in classless),
        notes=[note for note in source.notes if "no class folder" not in note],
        unsorted=[],
        partial=True,
    )


def add_labels(source: Source, labels: PathLike, tree: ConceptTree | None) -> Source:
    """Give class folders the marks of `labels`, a file or folder in any format that we read."""
    source, path = all_photos(source), absolute(labels)
    if path.suffix.lower() == ".json" and holds_answers(content := read_json(path)):
        return add_answers(source, parse_answers(content, path), path)
    photos = [absolute(sample.photo) for sample in source.samples]
    marked = open_layout(path, known_photos=photos).read(tree=tree)
    if not (marked.has_masks or marked.has_points or marked.errors):
        raise UserError(f"{path} marks no part. Give a file of keypoints, polygons or masks.")
    index, found, strays = PhotoIndex(photos), dict[Path, Sample](), []
    exact = {photo.resolve(): photo for photo in photos}
    for one in marked.samples:  # Labelling tools keep copies of the photos.
        same = exact.get(one.photo.resolve())
        if len(own := [same] if same else index.find(str(one.photo))) == 1:
            found[own[0]] = one
        else:
            strays.append(one.photo)
    if strays and not found:
        raise UserError(f"{path} labels {listed(strays)}, but no single photo of {source.path}.")
    samples = [_marked(one, found.get(absolute(one.photo))) for one in source.samples]
    source = replace(
        source,
        samples=samples,
        parts=marked.parts,
        errors=source.errors + marked.errors,
        lenient=marked.lenient,
    )
    source.note(f"Labelled in {path}, but not found once among the photos", strays)
    return _with_tree(source, Answers(parts=marked.parts), path)


def _marked(sample: Sample, labels: Sample | None) -> Sample:
    """Take the pixels, the box, and the points of every object. The class stays the folder's."""
    if labels is None:
        return sample
    points = tuple(dict.fromkeys(p for one in (labels, *labels.instances) for p in one.points))
    own = replace(labels, name=sample.name, photo=sample.photo, object=sample.object)
    return replace(own, points=points, instances=())


def add_answers(source: Source, answers: Answers, path: Path) -> Source:
    """Apply the answers to `all_photos`. They follow a photo that moved, and a renamed folder."""
    keys, answers = photo_keys(source), follow_moves(answers, source)
    given = answers.photos
    parts = tuple(sorted({part for one in answers.photos.values() for part in one.parts}))
    samples, left_out = [], []
    for key, sample in zip(keys, source.samples, strict=True):
        if (one := given.get(key)) and one.left_out:
            left_out.append(sample.photo)
            continue
        if one:
            sample = replace(
                sample,
                object=one.class_in(sample.object),
                confirmed=one.confirmed or one.object == sample.object,
                points=tuple((parts.index(part), x, y) for part, x, y in one.points),
                absent=frozenset(map(parts.index, one.absent)),
                answers=one.concepts,
                canvas=one.size if one.points else None,
                origin=path,
            )
        samples.append(sample)
    objects = tuple(sorted({*source.objects, *(one.object for one in samples)} - {UNSORTED}))
    source = replace(source, samples=samples, objects=objects, parts=parts, notes=[*source.notes])
    source.note(f"Left out in {path}", left_out)
    source.note(f"Answered in {path}, but not among the photos", sorted(given.keys() - {*keys}))
    return _with_tree(source, replace(answers, parts=(*answers.parts, *parts)), path)


def _with_tree(source: Source, answers: Answers, path: Path) -> Source:
    if not (answers.rows or answers.parts):
        return source
    return replace(source, own_tree=lambda: whole_tree(answers, source.objects, path))


def whole_tree(answers: Answers, folders: Iterable[str], path: Path) -> ConceptTree:
    """Complete the rows: a class with none has every part, and a part with none every class."""
    rows, names = list(answers.rows), list(dict.fromkeys([*folders, *answers.classes]))
    written = ConceptTree(rows, f"the tree of {path}") if rows else None
    matches = match_objects(names, written) if written else [None] * len(names)
    missing = [name for name, match in zip(names, matches, strict=True) if match is None]
    words = {name: species_name(name) for name in missing}
    new = [Row(text, "", id=name * (name != text)) for name, text in words.items()]
    known = {name_key(part): part for part in (written.parts if written else ())}
    bare = {name_key(part): part for part in answers.parts if name_key(part) not in known}
    old = {Row(r.object, "", split=r.split, id=r.id): None for r in rows if r.object and r.part}
    owners = [*old, *new] or [Row("", "")]
    rows += [replace(owner, part=part) for owner in new for part in known.values()]
    rows += [replace(owner, part=part) for owner in owners for part in bare.values()]
    tree = ConceptTree(rows, f"the tree of {path}")
    ids = zip(match_objects(names, tree), names, strict=True)
    renamed = {key: answers.names[name] for key, name in ids if key and name in answers.names}
    rows = [
        replace(row, object=renamed[key], id=key) if (key := row.object_id) in renamed else row
        for row in rows
    ]
    return ConceptTree(rows, tree.source) if renamed else tree
