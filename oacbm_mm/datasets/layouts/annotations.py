"""From what a labelling tool drew to samples.

A layout of polygons, boxes or keypoints lists each photo's `Annotation`s and calls `fill_source`.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import numpy as np
from PIL import Image

from oacbm_mm.concepts.names import name_key, part_name
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts.regions import RLE, WHOLE, RLEMasks
from oacbm_mm.datasets.layouts.source import BACKGROUND, IGNORE, UNNAMED, Box, Sample, Source
from oacbm_mm.datasets.matching import class_in_path, object_names
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import MAX_PIXELS, read_frame

_SPECIAL = {"background": BACKGROUND, "ignore": IGNORE}


@dataclass
class Annotation:
    """What was drawn for the part `label`, or for a whole object of the class `label`.

    Attributes:
        owner: The object that a part belongs to, if the file says.
        is_object: Whether the file says that `label` is an object.
        points: Keypoints as (part name, x, y).
    """

    label: str
    owner: str = ""
    is_object: bool = False
    masks: list[RLE] = field(default_factory=list)
    box: Box | None = None
    points: list[tuple[str, float, float]] = field(default_factory=list)

    @property
    def area(self) -> float:
        x0, y0, x1, y1 = self.box or (0, 0, 0, 0)
        return sum(mask.area for mask in self.masks) or (x1 - x0) * (y1 - y0)

    def bounds(self) -> Box | None:
        """Return the stated box, or else measure the masks' own."""
        if self.box or not self.masks:
            return self.box
        box = Image.fromarray(reduce(np.logical_or, map(RLE.decode, self.masks))).getbbox()
        return box and (float(box[0]), float(box[1]), float(box[2]), float(box[3]))


@dataclass
class AnnotatedPhoto:
    """A photo, its annotations on a canvas of this size, and its class if the layout tells."""

    name: str
    photo: Path
    origin: Path
    canvas: Size
    annotations: list[Annotation]
    object: str = ""


def canvas_of(photo: Path, width: float | None, height: float | None, origin: Path) -> Size:
    """Check the size that a file states for a photo, or else read the photo's own."""
    if not width or not height:
        return read_frame(photo).size
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise UserError(
            f"{origin} gives {photo} the size {width:g}x{height:g}. A photo has from one pixel "
            f"to {MAX_PIXELS // 10**6} megapixels. Shrink it, or mend the size."
        )
    return round(width), round(height)


def fill_source(source: Source, photos: list[AnnotatedPhoto], tree: ConceptTree | None) -> Source:
    """Turn annotations into samples. A label that names an object of `tree` is no part."""
    builder = _Builder(tree)
    _drop_groupings(source, photos, builder.known)
    source.samples = [builder.sample(photo) for photo in photos if photo.annotations]
    source.objects = tuple(sorted({sample.object for sample in source.samples}))
    source.parts = tuple(name for name, _ in builder.parts.values())
    source.note("Skipped, as they have no labels", [p.photo for p in photos if not p.annotations])
    source.note("Several objects, of which the largest gives class, box and points", builder.mixed)
    return source


def _drop_groupings(source: Source, photos: list[AnnotatedPhoto], known: dict[str, str]) -> None:
    """Clear super-categories that share most photos: they group parts, as "lights" does."""
    owners = [{ann.owner for ann in photo.annotations if ann.owner} for photo in photos]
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
        self.mixed: list[Path] = []  # photos of several objects
        self.spellings: dict[str, str] = {}

    def sample(self, photo: AnnotatedPhoto) -> Sample:
        for ann in photo.annotations:
            key = name_key(ann.label)
            named = key in self.known or key in (UNNAMED, name_key(photo.object))
            ann.is_object |= named and key not in self.tree_parts
        name = self._class_of(photo)
        own = [ann for ann in photo.annotations if self._owner(ann) in ("", name)]
        layers = [
            (IGNORE if self._owner(ann) not in ("", name) else self._layer(ann), mask)
            for ann in photo.annotations
            for mask in self._masks(ann, photo)
            if mask.area
        ]
        instances = sorted((ann for ann in own if ann.is_object), key=lambda ann: -ann.area)
        if len(own) < len(photo.annotations) or sum(bool(ann.points) for ann in instances) > 1:
            self.mixed.append(photo.photo)
        main = [ann for ann in instances if ann.points][:1] or instances[:1]
        points = [p for ann in main + [a for a in own if not a.is_object] for p in ann.points]
        return Sample(
            photo.name,
            photo.photo,
            self._preferred(name, photo),
            RLEMasks(tuple(layers)) if layers else None,
            frozenset(part for part, _ in layers if part >= 0),
            tuple((self._part(part), x, y) for part, x, y in points),
            main[0].bounds() if main else None,
            photo.canvas,
            origin=photo.origin,
        )

    def _owner(self, ann: Annotation) -> str:
        name = ann.label if ann.is_object else ann.owner
        key = name_key(name)
        return "" if key == UNNAMED else self.spellings.setdefault(key, name.strip())

    def _class_of(self, photo: AnnotatedPhoto) -> str:
        areas: Counter[str] = Counter()
        for ann in photo.annotations:
            if owner := self._owner(ann):
                areas[owner] += int(ann.area)
        return areas.most_common(1)[0][0] if areas else photo.object or UNNAMED

    def _preferred(self, name: str, photo: AnnotatedPhoto) -> str:
        """Prefer a class of the tree in the photo's path to a name that the tree lacks."""
        if name_key(name) in self.known:
            return name
        found = class_in_path(photo.name, self.known)
        return found if found and name_key(found) in self.known else name

    def _masks(self, ann: Annotation, photo: AnnotatedPhoto) -> list[RLE]:
        if ann.masks or ann.is_object or ann.box is None:
            return ann.masks
        x0, y0, x1, y1 = np.clip(ann.box, 0, photo.canvas * 2)
        return [RLE.from_polygon([x0, y0, x1, y0, x1, y1, x0, y1], photo.canvas, str(photo.origin))]

    def _layer(self, ann: Annotation) -> int:
        if ann.is_object:
            return WHOLE
        key = name_key(ann.label)
        return _SPECIAL[key] if key in _SPECIAL else self._part(part_name(ann.label, ann.owner))

    def _part(self, name: str) -> int:
        return self.parts.setdefault(name_key(name), (name.strip(), len(self.parts)))[1]
