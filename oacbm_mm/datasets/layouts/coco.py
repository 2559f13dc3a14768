"""A COCO file, as labelling tools export it: polygons, run lengths, boxes and keypoints."""

import os
import unicodedata
from collections import Counter
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from oacbm_mm.concepts.names import part_owners
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation, canvas_of, fill_source
from oacbm_mm.datasets.layouts.files import Label, Schema, parse
from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.datasets.layouts.source import Source, collecting, photo_names
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import find_photos
from oacbm_mm.io.progress import progress

# Tools write one id as 7, 7.0 or "7".
_Id = Annotated[str, BeforeValidator(lambda value: str(value).removesuffix(".0"))]


class _Image(Schema):
    id: _Id
    file_name: str
    path: str | None = None
    width: float | None = None
    height: float | None = None


class _Category(Schema):
    id: _Id
    name: Label
    supercategory: str | None = None
    keypoints: list[Label] | None = None


class _Runs(Schema):
    size: tuple[int, int]
    counts: list[int] | str


class _Entry(Schema):
    image_id: _Id
    category_id: _Id
    segmentation: list[list[float]] | list[float] | _Runs | None = None
    bbox: Annotated[list[float], Field(max_length=4)] | None = None
    keypoints: list[float] | None = None


class _File(Schema):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Entry]


def is_coco(value: Any) -> bool:
    return isinstance(value, dict) and "images" in value and "categories" in value


def read_coco(path: Path, content: Any, tree: ConceptTree | None = None) -> Source:
    """Read `content`, the JSON in `path`."""
    file, source = parse(_File, content, path, "COCO"), Source("coco", path)
    categories, entries = _link(file, source)
    owners = part_owners(
        {c.id: (c.name, c.supercategory or "") for c in categories.values() if not c.keypoints}
    )
    photos = _find_photos([image for image in file.images if image.id in entries], source)
    bare = [image.file_name for image in file.images if image.id not in entries]
    source.note("Skipped, as they have no labels", bare)
    root = Path(os.path.commonpath([photo.parent for photo in photos] or [Path()]))
    names = dict(zip(photos, photo_names(list(photos), root), strict=True))
    annotated = []
    for photo, image in progress(list(photos.items()), f"Reading {path}"):
        with collecting(source.errors):
            canvas = canvas_of(photo, image.width, image.height, path)
            where = f"{path}: an annotation of {image.file_name}"
            found = [
                _annotation(entry, categories[entry.category_id], owners, canvas, where)
                for entry in entries[image.id]
            ]
            found = [ann for ann in found if ann.masks or ann.box or ann.points]
            annotated.append(AnnotatedPhoto(names[photo], photo, path, canvas, found))
    return fill_source(source, sorted(annotated, key=lambda photo: photo.name), tree)


def _link(file: _File, source: Source) -> tuple[dict[str, _Category], dict[str, list[_Entry]]]:
    """Check the ids. Returns the categories in use, and the annotations of each image."""
    ids = {"image": [i.id for i in file.images], "category": [c.id for c in file.categories]}
    wanted = {
        "image": {entry.image_id for entry in file.annotations},
        "category": {entry.category_id for entry in file.annotations},
    }
    for kind in ids:
        if twice := [key for key, count in Counter(ids[kind]).items() if count > 1]:
            raise UserError(f"{source.path} uses the {kind} id {listed(twice)} twice. Renumber.")
        if unknown := sorted(wanted[kind] - set(ids[kind])):
            source.errors.append(
                f"{source.path} has annotations with the unknown {kind} id {listed(unknown)}. "
                f"Add each {kind} to the file, or remove those annotations."
            )
    unused = [c.name for c in file.categories if c.id not in wanted["category"]]
    source.note("Dropped categories with no annotation", unused, most=20)
    used = {c.id: c for c in file.categories if c.id in wanted["category"]}
    return used, group_by((e.image_id, e) for e in file.annotations if e.category_id in used)


def _annotation(
    entry: _Entry, category: _Category, owners: dict[str, str], canvas: Size, where: str
) -> Annotation:
    """Convert an entry. `owners` has the object of each category that is a part, or ""."""
    owner = owners.get(category.id, "")
    ann = Annotation(category.name, owner, is_object=category.id not in owners)
    ann.masks = [mask for mask in _masks(entry, canvas, where) if mask.area]
    # A part whose polygons are all too short has no pixels: its box does not stand in for them.
    if entry.bbox and len(entry.bbox) == 4 and (ann.is_object or not entry.segmentation):
        x, y, width, height = entry.bbox
        ann.box = (x, y, x + width, y + height) if min(width, height) > 0 else None
    names, values = category.keypoints or [], entry.keypoints or []
    if any(values) and len(values) != 3 * len(names):
        raise UserError(
            f"{where} has {len(values)} keypoint numbers, but its category {category.name!r} "
            f"names {len(names)} keypoints. Give x, y and visibility for each of them."
        )
    rows = zip(names, values[::3], values[1::3], values[2::3], strict=False)
    ann.points = [(name, x, y) for name, x, y, visibility in rows if visibility == 2]
    return ann


def _masks(entry: _Entry, canvas: Size, where: str) -> list[RLE]:
    shape = entry.segmentation
    if isinstance(shape, _Runs):
        if shape.size[::-1] != canvas:
            raise UserError(
                f"{where} has a {shape.size[1]}x{shape.size[0]} mask, but the photo is "
                f"{canvas[0]}x{canvas[1]}. Export it again; `size` is height, width."
            )
        return [RLE.from_runs(shape.counts, canvas, where)]
    polygons: list[Any] = shape or []
    if polygons and not isinstance(polygons[0], list):
        polygons = [polygons]
    return [RLE.from_polygon(p, canvas, where) for p in polygons if len(p) >= 6]


def _find_photos(images: list[_Image], source: Source) -> dict[Path, _Image]:
    """Look beneath the file's folder, or beneath its parent in COCO's own arrangement."""
    folder = source.path.parent
    if folder.absolute().name.lower() == "annotations" or any(
        image.file_name.startswith("..") for image in images
    ):
        folder = Path(os.path.normpath(folder / ".."))
    by_name = group_by((_steps(photo.name)[0], photo) for photo in find_photos(folder))
    photos: dict[Path, _Image] = {}
    for image in images:
        with collecting(source.errors):
            candidates = by_name[_steps(image.file_name)[0]]
            photo = _closest(candidates, image, source.path, folder)
            if photos.setdefault(photo, image) is not image:
                raise UserError(f"{source.path} lists {photo} twice. Merge the two entries.")
    return photos


def _closest(candidates: list[Path], image: _Image, file: Path, folder: Path) -> Path:
    """Pick, of photos with one name, the one whose folders agree best with the entry."""
    if not candidates:
        raise UserError(
            f"{file} lists {image.file_name}, which is nowhere beneath {folder}. "
            "Put the photos in that folder, or in one below it."
        )

    def agreement(photo: Path) -> tuple[bool, int, bool]:
        steps = _steps(str(photo))
        stated = (image.file_name, image.path or "")
        shared = max(_shared_steps(steps, _steps(text)) for text in stated)
        exact = photo == file.parent / image.file_name.replace("\\", "/")
        return exact, shared, photo.parent.name in file.stem.split("_")

    scores = list(map(agreement, candidates)) if len(candidates) > 1 else [(True, 0, True)]
    best = [photo for photo, score in zip(candidates, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        raise UserError(
            f"{file} lists {image.file_name}, which could be {listed(best)}. "
            "Put the folder in file_name, or move the other photos away."
        )
    return best[0]


def _shared_steps(first: list[str], second: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _steps(path: str) -> list[str]:
    """Split a path into its names from the last to the first, as any system would spell them."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")[::-1]
