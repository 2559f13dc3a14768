"""A folder of LabelMe files: one JSON of shapes for each photo."""

import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation, canvas_of, fill_source
from oacbm_mm.datasets.layouts.files import Label, Schema, parse, read_json
from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.datasets.layouts.source import Source, collecting, photo_names
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import find_files, find_photos
from oacbm_mm.io.progress import progress

_LINES = ("line", "linestrip")
_CIRCLE = [(math.cos(n * math.tau / 90), math.sin(n * math.tau / 90)) for n in range(90)]


class _Shape(Schema):
    label: Label
    points: list[tuple[float, float]]
    shape_type: str | None = None


class _File(Schema):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageWidth: float | None = None
    imageHeight: float | None = None


def is_labelme(value: Any) -> bool:
    return isinstance(value, dict) and "shapes" in value


def read_labelme(folder: Path, tree: ConceptTree | None = None) -> Source:
    """Read every LabelMe file beneath `folder`. Two or more subfolders are classes."""
    source = Source("labelme", folder)
    files, photos = list(find_files(folder, [".json"])), list(find_photos(folder))
    twins = {photo.with_suffix(""): photo for photo in photos}
    annotated, others, lines = [], [], []
    names = dict(zip(files, photo_names(files, folder), strict=True))
    for path in progress(files, f"Reading {folder}"):
        with collecting(source.errors):
            if not is_labelme(content := read_json(path)):
                others.append(path)
                continue
            file = parse(_File, content, path, "LabelMe")
            photo = _photo_of(file, path, twins.get(path.with_suffix("")))
            canvas = canvas_of(photo, file.imageWidth, file.imageHeight, path)
            shapes = [shape for shape in file.shapes if shape.shape_type not in _LINES]
            if len(shapes) < len(file.shapes):
                lines.append(path)
            found = [_annotation(shape, canvas, path) for shape in shapes]
            annotated.append(AnnotatedPhoto(names[path], photo, path, canvas, found))
    bare = sorted(set(photos) - {entry.photo for entry in annotated})
    source.note("Skipped, as they are not LabelMe files", others)
    source.note("Skipped, as they have no usable LabelMe file", bare)
    source.note("Lines have no area and were left out of", lines)
    _name_classes(annotated, source)
    return fill_source(source, annotated, tree)


def _name_classes(annotated: list[AnnotatedPhoto], source: Source) -> None:
    folders = sorted({entry.name.partition("/")[0] for entry in annotated})
    if len(folders) > 1 and all("/" in entry.name for entry in annotated):
        source.note("The subfolders are taken as classes", folders)
        for entry in annotated:
            entry.object = entry.name.partition("/")[0]


def _photo_of(file: _File, path: Path, twin: Path | None) -> Path:
    """Find the photo. One of the file's own name wins, as renaming leaves `imagePath` stale."""
    stated = PureWindowsPath(file.imagePath or "")
    places = [path.parent / stated.as_posix(), path.parent / stated.name]
    found = next((Path(os.path.normpath(place)) for place in places if place.is_file()), None)
    photo = found if found and found.stem == path.stem else twin or found
    if photo is None:
        raise UserError(
            f"{path} labels {file.imagePath!r}, which does not exist. Put the photo beside it; "
            "a copy inside the file (imageData) is not read."
        )
    return photo


def _annotation(shape: _Shape, canvas: Size, path: Path) -> Annotation:
    kind, points = shape.shape_type or "polygon", shape.points
    if kind in ("point", "points") and points:
        return Annotation(shape.label, points=[(shape.label, x, y) for x, y in points])
    if kind == "rectangle" and len(points) in (2, 4):
        xs, ys = zip(*points, strict=True)
        return Annotation(shape.label, box=(min(xs), min(ys), max(xs), max(ys)))
    if kind == "circle" and len(points) == 2:
        (x, y), radius = points[0], math.dist(*points)
        points = [(x + radius * cos, y + radius * sin) for cos, sin in _CIRCLE]
    elif kind != "polygon" or len(points) < 3:
        raise UserError(
            f"{path}: {shape.label!r} is a {kind!r} of {len(points)} points. Draw it as a polygon "
            "of three or more points, a rectangle, a circle or a point."
        )
    corners = [value for point in points for value in point]
    where = f"{path}: {shape.label!r}"
    return Annotation(shape.label, masks=[RLE.from_polygon(corners, canvas, where)])
