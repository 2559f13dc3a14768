"""From annotations to samples. A format converts each entry, and `read_entries` does the rest."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from oacbm_mm.concepts.names import UNNAMED, name_key, part_name
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation, union
from oacbm_mm.datasets.layouts.objects import (
    box_around,
    group_objects,
    mark_objects,
    merge_boxes,
    with_loose_parts,
)
from oacbm_mm.datasets.layouts.regions import RLE, WHOLE, RLEMasks
from oacbm_mm.datasets.layouts.source import (
    BACKGROUND,
    IGNORE,
    Sample,
    Source,
    collecting,
    common_names,
)
from oacbm_mm.datasets.layouts.survey import Reader, Splits
from oacbm_mm.datasets.layouts.tags import read_tags
from oacbm_mm.datasets.matching import class_in_path, object_names
from oacbm_mm.errors import UserError
from oacbm_mm.io.progress import progress

Entry = TypeVar("Entry")

_SPECIAL = {"background": BACKGROUND, "ignore": IGNORE}


def readers(
    kind: str,
    path: Path,
    splits: dict[str, list[Entry]],
    convert: Callable[[Entry], AnnotatedPhoto],
) -> Splits:
    """Make the reader of each split's entries."""

    def reader(entries: list[Entry]) -> Reader:
        return lambda tree: read_entries(Source(kind, path), entries, convert, tree)

    return {split: reader(entries) for split, entries in splits.items()}


def read_entries(
    source: Source,
    entries: Sequence[Entry],
    convert: Callable[[Entry], AnnotatedPhoto],
    tree: ConceptTree | None,
) -> Source:
    """Give `source` a sample for each entry. A label that is an object of `tree` is no part."""
    found: dict[tuple[Path, str], AnnotatedPhoto] = {}
    for entry in progress(entries, f"Reading {source.path}"):
        with collecting(source.errors):
            photo = convert(entry)
            if found.setdefault((photo.photo, photo.name), photo) is not photo:
                raise UserError(f"{photo.origin} lists {photo.photo} twice. Merge the two entries.")
    photos, builder = list(found.values()), _Builder(tree)
    if not any(photo.name for photo in photos):
        for photo, name in zip(photos, common_names([p.photo for p in photos]), strict=True):
            photo.name = name
        photos.sort(key=lambda photo: photo.name)
    _keep_drawn(source, photos)
    _drop_groupings(source, photos, builder.known)
    merge_boxes(source, photos)
    read_tags(source, photos, builder.known)
    mark_objects(source, photos, builder.known, builder.tree_parts)
    for photo in photos:
        if photo.annotations or photo.tags:
            with collecting(source.errors):
                source.samples.append(builder.scene(photo))
    bare = [photo.photo for photo in photos if not photo.annotations and not photo.tags]
    source.objects = tuple(sorted({sample.object for sample in source.samples}))
    source.parts = tuple(name for name, _ in builder.parts.values())
    source.note("Skipped, as they have no labels", bare)
    source.note("In the labels, but not read", sorted({n for p in photos for n in p.unread}), 20)
    crowded = [p.photo for p in photos if any(a.is_crowd and a.is_object for a in p.annotations)]
    source.note("Objects marked iscrowd are no samples of their own, in", crowded)
    source.used.update(photo.origin for photo in photos)
    return source


def _keep_drawn(source: Source, photos: list[AnnotatedPhoto]) -> None:
    """Drop annotations that hold nothing. If no keypoint is visible, the flag means "labelled"."""
    anns = [ann for photo in photos for ann in photo.annotations]
    if any(ann.hidden for ann in anns) and not any(ann.points for ann in anns):
        source.notes.append("No keypoint is marked visible (2), so those marked 1 are used.")
        for ann in anns:
            ann.points = ann.hidden
    empty = [p.photo for p in photos if not all(a.is_drawn or a.hidden for a in p.annotations)]
    source.note("Lines and other shapes with no area were left out of", empty)
    for photo in photos:
        photo.annotations = [ann for ann in photo.annotations if ann.is_drawn]


def _drop_groupings(source: Source, photos: list[AnnotatedPhoto], known: dict[str, str]) -> None:
    """Clear super-categories that share most photos: they group parts, as "lights" does."""
    owners = [{a.owner for a in photo.annotations if a.owner and not a.group} for photo in photos]
    names = sorted(set().union(*owners))
    mixed = sum(len(found) > 1 for found in owners)
    if 2 * mixed > len(photos) and not any(name_key(name) in known for name in names):
        source.note("Not taken as classes, since most photos mix them", names)
        for ann in (ann for photo in photos for ann in photo.annotations):
            ann.owner = ""


class _Builder:
    """Makes samples, numbering the parts and keeping each class's first spelling as it goes."""

    def __init__(self, tree: ConceptTree | None) -> None:
        self.known = object_names(tree)
        self.tree_parts = {name_key(part) for part in tree.parts} if tree else set()
        self.parts: dict[str, tuple[str, int]] = {}
        self.spellings: dict[str, str] = {}

    def scene(self, photo: AnnotatedPhoto) -> Sample:
        """Make the sample of the photo's main class, which holds those of all its objects."""
        objects = group_objects(photo.annotations)
        owners = {ann: self._owner(ann) for ann in photo.annotations}
        owners |= {ann: owners[ann] or owners[anns[0]] for anns in objects for ann in anns}
        name = self._class_of(photo, owners)
        own = [ann for ann in photo.annotations if owners[ann] in ("", name)]
        rivals = [anns for anns in objects if owners[anns[0]] in ("", name)]
        posed = [anns for anns in rivals if any(ann.points for ann in anns)]
        main = next(iter(posed or rivals), [])
        others = {ann for anns in objects if anns is not main for ann in anns}
        chosen = [ann for ann in own if ann not in others and not ann.is_crowd]
        for ann in photo.annotations:
            ann.masks = self._masks(ann, photo)
        sample = self._sample(photo, self._preferred(name, photo), own, chosen, photo.annotations)
        classes = {ann: sample.object if o in ("", name) else o for ann, o in owners.items()}
        every = enumerate(with_loose_parts(objects, owners))
        return replace(sample, instances=tuple(self._instance(photo, *e, classes) for e in every))

    def _instance(
        self,
        photo: AnnotatedPhoto,
        number: int,
        anns: list[Annotation],
        classes: dict[Annotation, str],
    ) -> Sample:
        """Make one object's sample. Others of its class are ignored, and the rest is background."""
        name = classes[anns[0]]
        special = [ann for ann in classes if name_key(ann.label) in _SPECIAL]
        own = anns + special * any(ann.masks for ann in anns)
        one = self._sample(photo, name, own, anns, own)
        if isinstance(one.regions, RLEMasks):
            alike = (ann for ann in classes if classes[ann] == name and ann not in own)
            beneath = tuple(mask for ann in alike for mask in ann.masks)
            one = replace(one, regions=replace(one.regions, beneath=beneath))
        return replace(one, name=f"{photo.name}#{number}", box=one.box or box_around(anns))

    def _sample(
        self,
        photo: AnnotatedPhoto,
        name: str,
        own: list[Annotation],
        main: list[Annotation],
        drawn: list[Annotation],
    ) -> Sample:
        """Take pixels from `own`, box and points from `main`, and ignore the rest of `drawn`."""
        layers = [
            (self._layer(ann) if ann in own else IGNORE, mask)
            for ann in drawn
            for mask in ann.masks
            if mask.area
        ]
        wholes = [ann for ann in main if ann.is_object]
        points = [p for ann in wholes + [a for a in main if not a.is_object] for p in ann.points]
        return Sample(
            photo.name,
            photo.photo,
            name,
            RLEMasks(tuple(layers)) if layers else None,
            frozenset(part for part, _ in layers if part >= 0),
            tuple((self._part(part), x, y) for part, x, y in points),
            union(ann.bounds() for ann in wholes),
            photo.canvas,
            origin=photo.origin,
        )

    def _owner(self, ann: Annotation) -> str:
        return self._spelt(ann.label if ann.is_object else ann.owner)

    def _spelt(self, name: str) -> str:
        key = name_key(name)
        return "" if key == UNNAMED else self.spellings.setdefault(key, name.strip())

    def _class_of(self, photo: AnnotatedPhoto, owners: dict[Annotation, str]) -> str:
        """Choose the class with most pixels. A crowd counts only where there is nothing else."""
        areas: Counter[str] = Counter()
        named = [ann for ann in owners if owners[ann]]
        for ann in [ann for ann in named if not (ann.is_crowd and ann.is_object)] or named:
            areas[owners[ann]] += int(ann.area)
        if areas:
            return areas.most_common(1)[0][0]
        return self._spelt(photo.object) if photo.tags else photo.object or UNNAMED

    def _preferred(self, name: str, photo: AnnotatedPhoto) -> str:
        """Prefer a class of the tree in the photo's path to a name that the tree lacks."""
        if name_key(name) in self.known:
            return name
        found = class_in_path(photo.name, self.known)
        return found if found and name_key(found) in self.known else name or UNNAMED

    def _masks(self, ann: Annotation, photo: AnnotatedPhoto) -> list[RLE]:
        if ann.masks or ann.is_object or ann.box is None or photo.canvas is None:
            return ann.masks
        x0, y0, x1, y1 = np.clip(ann.box, 0, photo.canvas * 2)
        outline = np.ravel(ann.corners or [x0, y0, x1, y0, x1, y1, x0, y1]).tolist()
        return [RLE.from_polygon(outline, photo.canvas, str(photo.origin))]

    def _layer(self, ann: Annotation) -> int:
        if ann.is_object:
            return WHOLE
        key = name_key(ann.label)
        if key in _SPECIAL:
            return _SPECIAL[key]
        # The object's name is cut from a part's, unless only the whole label is the tree's.
        short = part_name(ann.label, ann.owner)
        is_kept = key in self.tree_parts and name_key(short) not in self.tree_parts
        return self._part(ann.label if is_kept else short)

    def _part(self, name: str) -> int:
        return self.parts.setdefault(name_key(name), (name.strip(), len(self.parts)))[1]
