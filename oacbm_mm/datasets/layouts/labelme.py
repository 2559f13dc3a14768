"""A folder of LabelMe files: one JSON of shapes and flags for each photo."""

import io
import math
import os
from base64 import b64decode
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Base64Bytes

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.annotations import (
    AnnotatedPhoto,
    Annotation,
    canvas_of,
    ellipse,
    union,
)
from oacbm_mm.datasets.layouts.files import Label, Schema, json_format, parse, read_head, read_json
from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.datasets.layouts.samples import read_entries
from oacbm_mm.datasets.layouts.source import Source, common_names, photo_names
from oacbm_mm.datasets.layouts.splits import by_split, note_unlabelled_splits
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import PHOTO_SUFFIXES
from oacbm_mm.io.storage import cache_root, digest, replacing

_TURNED = ("oriented_rectangle", "rotation", "quadrilateral")


class _Shape(Schema):
    label: Label
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: str | None = None
    flags: Any = None
    mask: Base64Bytes | None = None


class _File(Schema):
    shapes: list[_Shape]
    flags: Any = None
    imagePath: str | None = None
    imageData: str | None = None
    imageWidth: float | None = None
    imageHeight: float | None = None


def find_labelme(survey: Survey) -> Splits:
    """Find every JSON file beneath the folder, if any is LabelMe's. Subfolders may be classes."""
    if not survey.json_files("labelme"):
        return {}
    if survey.file:
        raise UserError(f"{survey.file} is the LabelMe file of one photo. Give its folder.")
    kinds = group_by((_is_other(file), file) for file in survey.label_files(".json"))
    survey.note("Skipped, as they are not LabelMe files", kinds[True])
    files = kinds[False]
    survey.used.update(files)
    splits = by_split(survey, ((survey.split_of(file), file) for file in files))
    note_unlabelled_splits(survey, splits)
    classes = survey.class_folders([file for some in splits.values() for file in some])
    return {name: partial(_read, survey, name, some, classes) for name, some in splits.items()}


def _is_other(file: Path) -> bool:
    with suppress(UserError):  # A broken one is named when its split is read.
        return '"shapes"' not in read_head(file) and json_format(read_json(file)) != "labelme"
    return False


def _read(
    survey: Survey,
    split: str,
    files: list[Path],
    classes: dict[Path, str],
    tree: ConceptTree | None,
) -> Source:
    source, used = Source("labelme", survey.root), set()
    stems = common_names(files) if split else photo_names(files, survey.root)
    names = dict(zip(files, stems, strict=True))

    def convert(path: Path) -> AnnotatedPhoto:
        file = parse(_File, read_json(path), path, "LabelMe")
        used.add(photo := _photo_of(file, path, survey))
        canvas = canvas_of(photo, file.imageWidth, file.imageHeight, path)
        tags = _ticked(file.flags)
        if "__ignore__" in tags:
            return AnnotatedPhoto(photo, path, name=names[path])
        found = [_annotation(shape, canvas, f"{path}: {shape.label!r}") for shape in file.shapes]
        unread = {f"the flag {name!r}" for shape in file.shapes for name in _ticked(shape.flags)}
        owner = classes.get(path, "")
        return AnnotatedPhoto(photo, path, canvas, found, owner, tags, names[path], unread)

    read_entries(source, files, convert, tree)
    photos = [p for p in survey.photos if not split or survey.split_of(p) == split]
    source.note("Skipped, as they have no usable LabelMe file", sorted(set(photos) - used))
    return source


def _ticked(flags: Any) -> list[str]:
    return [flag for flag, on in flags.items() if on is True] if isinstance(flags, dict) else []


def _photo_of(file: _File, path: Path, survey: Survey) -> Path:
    """Find the photo. One of the file's own name wins, as renaming leaves `imagePath` stale."""
    stated = PureWindowsPath(file.imagePath or "")
    places = [path.parent / stated.as_posix(), path.parent / stated.name]
    places = [Path(os.path.normpath(p)) for p in places if p.suffix.lower() != ".json"]
    found = next(filter(os.path.isfile, places), None)
    twin = survey.partners.of(path)
    if found and (found.stem == path.stem or not twin or twin.stem != path.stem):
        return found
    if twin and (twin.stem == path.stem or not file.imageData):
        return twin
    if not file.imageData:
        raise UserError(
            f"{path} labels {file.imagePath!r}, which does not exist, and holds no copy of it "
            "(imageData). Put the photo beside it."
        )
    try:
        data = b64decode(file.imageData)
    except ValueError:
        raise UserError(f"{path} has a damaged imageData. Put the photo beside it.") from None
    suffix = stated.suffix if stated.suffix.lower() in PHOTO_SUFFIXES else ".jpg"
    copy = cache_root() / "photos" / digest(str(path.absolute()), data) / f"{path.stem}{suffix}"
    if not copy.exists():
        with replacing(copy) as temporary:
            temporary.write_bytes(data)
    return copy


def _annotation(shape: _Shape, canvas: Size, where: str) -> Annotation:
    kind, points = shape.shape_type or "polygon", shape.points
    ann = Annotation(shape.label, group=shape.group_id or "")
    if kind in ("point", "points") and points:
        ann.points = [(shape.label, x, y) for x, y in points]
    elif kind == "rectangle" and len(points) in (2, 4):
        ann.box = union((x, y, x, y) for x, y in points)
    elif kind in _TURNED and len(points) == 4:
        ann.set_box(points)
    elif kind == "circle" and len(points) == 2:
        radius = math.dist(*points)
        ann.add_polygon(ellipse(*points[0], radius, radius), canvas, where)
    elif kind == "polygon":
        ann.add_polygon(points, canvas, where)
    elif kind == "mask" and shape.mask and len(points) == 2:
        left, top = (int(min(values)) for values in zip(*points, strict=True))
        ann.masks = [RLE.from_patch(_patch(shape.mask, where), left, top, canvas)]
    elif kind not in ("line", "linestrip"):
        raise UserError(
            f"{where} is a {kind!r} of {len(points)} points. Draw it as a polygon of three or "
            "more points, a rectangle, a circle, a mask or a point."
        )
    return ann


def _patch(png: bytes, where: str) -> NDArray[np.uint8]:
    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            return np.asarray(image if image.mode == "P" else image.convert("L"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise UserError(f"{where} has a mask that is no readable PNG. Draw it again.") from None
