"""From what a labelling tool drew on a photo to a sample. COCO and LabelMe share these rules."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from oacbm_mm.concepts.names import name_key, part_name
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts.outlines import WHOLE, Outline, Outlines
from oacbm_mm.datasets.layouts.source import (
    BACKGROUND,
    IGNORE,
    UNNAMED,
    Box,
    Sample,
    Source,
    listed,
)
from oacbm_mm.datasets.matching import class_in_path, object_names
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import MAX_PIXELS, read_frame

_SPECIAL = {"background": BACKGROUND, "ignore": IGNORE}


@dataclass
class Mark:
    """One annotation: of the part `label`, or of a whole object of the class `label`.

    Attributes:
        owner: The object that a part belongs to, if the file says.
        is_object: Whether the file says that `label` is an object.
        points: Keypoints as (part name, x, y).
    """

    label: str
    owner: str = ""
    is_object: bool = False
    outlines: list[Outline] = field(default_factory=list)
    box: Box | None = None
    points: list[tuple[str, float, float]] = field(default_factory=list)

    @property
    def area(self) -> float:
        x0, y0, x1, y1 = self.box or (0, 0, 0, 0)
        return sum(outline.area for outline in self.outlines) or (x1 - x0) * (y1 - y0)


@dataclass
class Marked:
    """A photo with its marks, drawn on a canvas of this size, and its class if the layout tells."""

    name: str
    photo: Path
    origin: Path
    canvas: Size
    marks: list[Mark]
    object: str = ""


def canvas_of(photo: Path, width: float | None, height: float | None, origin: Path) -> Size:
    """The size that a file states for a photo, or else the photo's own."""
    if not width or not height:
        return read_frame(photo).size
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise UserError(
            f"{origin} gives {photo} the size {width:g}x{height:g}. A photo has from one pixel "
            f"to {MAX_PIXELS // 10**6} megapixels. Shrink it, or mend the size."
        )
    return round(width), round(height)


def fill_source(source: Source, photos: list[Marked], tree: ConceptTree | None) -> Source:
    """Turn marks into samples. A label that names an object of `tree` is no part."""
    builder = _Builder(tree)
    _drop_groupings(source, photos, builder.known)
    source.samples = [builder.sample(photo) for photo in photos if photo.marks]
    source.objects = tuple(sorted({sample.object for sample in source.samples}))
    source.parts = tuple(name for name, _ in builder.parts.values())
    if empty := [photo.photo for photo in photos if not photo.marks]:
        source.notes.append(f"Skipped, as they have no labels: {listed(empty)}.")
    source.notes += [f"{note}: {listed(files)}." for note, files in builder.notes.items()]
    return source


def _drop_groupings(source: Source, photos: list[Marked], known: dict[str, str]) -> None:
    """Super-categories that share most photos group the parts ("lights"), and are no objects."""
    owners = [{mark.owner for mark in photo.marks if mark.owner} for photo in photos]
    names = sorted(set().union(*owners))
    mixed = sum(len(found) > 1 for found in owners)
    if 2 * mixed > len(photos) and not any(name_key(name) in known for name in names):
        source.notes.append(f"Not taken as classes, since most photos mix them: {listed(names)}.")
        for mark in (mark for photo in photos for mark in photo.marks):
            mark.owner = ""


class _Builder:
    def __init__(self, tree: ConceptTree | None) -> None:
        self.known = object_names(tree)
        self.tree_parts = {name_key(part) for part in tree.parts} if tree else set()
        self.parts: dict[str, tuple[str, int]] = {}
        self.notes: dict[str, list[Path]] = {}
        self.spellings: dict[str, str] = {}

    def sample(self, photo: Marked) -> Sample:
        for mark in photo.marks:
            key = name_key(mark.label)
            named = key in self.known or key in (UNNAMED, name_key(photo.object))
            mark.is_object |= named and key not in self.tree_parts
        name = self._class_of(photo)
        own = [mark for mark in photo.marks if self._owner(mark) in ("", name)]
        layers = [
            (IGNORE if self._owner(mark) not in ("", name) else self._layer(mark), outline)
            for mark in photo.marks
            for outline in self._outlines(mark, photo)
            if outline.area
        ]
        instances = sorted((mark for mark in own if mark.is_object), key=lambda mark: -mark.area)
        if len(own) < len(photo.marks) or sum(bool(mark.points) for mark in instances) > 1:
            self._note("Several objects, of which the largest gives class, box and points", photo)
        main = [mark for mark in instances if mark.points][:1] or instances[:1]
        points = [p for mark in main + [m for m in own if not m.is_object] for p in mark.points]
        return Sample(
            photo.name,
            photo.photo,
            self._preferred(name, photo),
            Outlines(tuple(layers)) if layers else None,
            frozenset(part for part, _ in layers if part >= 0),
            tuple((self._part(part), x, y) for part, x, y in points),
            _box(main[0]) if main else None,
            photo.canvas,
            origin=photo.origin,
        )

    def _owner(self, mark: Mark) -> str:
        name = mark.label if mark.is_object else mark.owner
        key = name_key(name)
        return "" if key == UNNAMED else self.spellings.setdefault(key, name.strip())

    def _class_of(self, photo: Marked) -> str:
        areas: Counter[str] = Counter()
        for mark in photo.marks:
            if owner := self._owner(mark):
                areas[owner] += int(mark.area)
        return areas.most_common(1)[0][0] if areas else photo.object or UNNAMED

    def _preferred(self, name: str, photo: Marked) -> str:
        """A class of the tree in the photo's path outranks a name that the tree lacks."""
        if not self.known or name_key(name) in self.known:
            return name
        found = class_in_path(photo.name, self.known)
        return found if found and name_key(found) in self.known else name

    def _outlines(self, mark: Mark, photo: Marked) -> list[Outline]:
        if mark.outlines or mark.is_object or mark.box is None:
            return mark.outlines
        x0, y0, x1, y1 = mark.box
        corners = [x0, y0, x1, y0, x1, y1, x0, y1]
        limits = photo.canvas * 4
        clipped = [min(max(value, 0), limit) for value, limit in zip(corners, limits, strict=True)]
        return [Outline.from_polygon(clipped, photo.canvas, str(photo.origin))]

    def _layer(self, mark: Mark) -> int:
        if mark.is_object:
            return WHOLE
        key = name_key(mark.label)
        return _SPECIAL[key] if key in _SPECIAL else self._part(part_name(mark.label, mark.owner))

    def _part(self, name: str) -> int:
        return self.parts.setdefault(name_key(name), (name.strip(), len(self.parts)))[1]

    def _note(self, note: str, photo: Marked) -> None:
        self.notes.setdefault(note, []).append(photo.photo)


def _box(mark: Mark) -> Box | None:
    boxes = [outline.box() for outline in mark.outlines if outline.area and not mark.box]
    if not boxes:
        return mark.box
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return min(x0), min(y0), max(x1), max(y1)
