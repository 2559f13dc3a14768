"""A COCO file, as labelling tools export it: polygons, run lengths, boxes and keypoints."""

import os
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oacbm_mm.concepts.names import part_owners
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation, canvas_of, turned_box
from oacbm_mm.datasets.layouts.coco_file import (
    Category,
    CocoFile,
    Entry,
    Image,
    Runs,
    clear_placeholders,
    clear_project,
)
from oacbm_mm.datasets.layouts.files import json_format, parse
from oacbm_mm.datasets.layouts.naming import split_within
from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.datasets.layouts.samples import read_entries
from oacbm_mm.datasets.layouts.source import Source
from oacbm_mm.datasets.layouts.splits import by_split, note_unlabelled_splits
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.frames import Size

# The attributes that CVAT writes by itself.
_KNOWN = ("occluded", "rotation", "is_crowd", "track_id", "keyframe")


def find_coco(survey: Survey) -> Splits:
    """Find the file of each split, or its two files of objects and of their parts."""
    files = survey.json_files("coco") or survey.json_files("coco without labels")
    if not files:
        return {}
    survey.refuse_unreadable()  # It may be another split's.
    if survey.file and "part" not in survey.file.stem.lower():
        beside = sorted(survey.file.parent.glob("*[Pp]art*.json"))
        split = split_within(survey.file.stem)
        files = files + [
            f for f in beside if split_within(f.stem) == split and _owns(survey, files[0], f)
        ]
    by_folder = {file.parent.name: [file] for file in files if file.parent.parent == survey.root}
    if len(files) == 1 or survey.file:
        splits = {"": files}
    elif len(by_folder) == len(files) and "train" in by_folder:
        splits = by_folder
    else:
        pairs = [(survey.split_of_labels(file), file) for file in files]
        splits = by_split(survey, pairs)
    note_unlabelled_splits(survey, splits)
    return {name: partial(_read, survey, _choose(survey, group)) for name, group in splits.items()}


def _owns(survey: Survey, objects: Path, parts: Path) -> bool:
    """Tell whether one file's categories are the objects of the other's parts."""
    if "part" not in parts.stem.lower() or json_format(survey.read_json(parts)) != "coco":
        return False
    second, first = _parse(survey, parts), _parse(survey, objects)
    names = {category.name for category in first.categories}
    linked = any(entry.object_id for entry in second.annotations)
    linked |= any(category.supercategory in names for category in second.categories)
    return linked and {c.name for c in second.categories} != names


def _choose(survey: Survey, files: list[Path]) -> list[Path]:
    """Choose among one split's files: one of objects and then one of parts, or else just one."""
    chosen = [file for file in files if not file.stem.startswith(("panoptic", "stuff"))] or files
    if len(chosen) == 2 and sum("keypoints" in file.stem for file in chosen) == 1:
        plain, posed = sorted(chosen, key=lambda file: "keypoints" in file.stem)
        objects = {c.name for c in _parse(survey, posed).categories if c.keypoints}
        repeats = objects & {category.name for category in _parse(survey, plain).categories}
        chosen = [posed] if repeats else [posed, plain] if objects else [plain]
    elif len(chosen) > 1:
        first, *chosen = sorted(chosen, key=lambda file: "part" in file.stem.lower())
        if len(chosen) > 1 or not _owns(survey, first, chosen[0]):
            raise UserError(
                f"{survey.path} holds several COCO files: {listed(files)}. Name one of them, and "
                "give another to --val."
            )
        chosen = [first, *chosen]
    survey.note(f"The objects are those of {chosen[0]}, and their parts those of", chosen[1:])
    survey.note("Not read, unless given by name", [file for file in files if file not in chosen])
    return chosen


def _parse(survey: Survey, path: Path) -> CocoFile:
    return parse(CocoFile, survey.read_json(path), path, "COCO")


def _read(survey: Survey, paths: list[Path], tree: ConceptTree | None) -> Source:
    path, source = paths[0], Source("coco", paths[0])
    file, *more = (_parse(survey, other) for other in paths)
    objects = _add_parts(file, more[0]) if more else set()
    categories, entries = _link(file, source)
    clear_placeholders(file)
    clear_project(file, categories)
    owners = find_owners(file, categories, objects)
    is_drawn = any(e.segmentation or e.bbox or e.keypoints for e in file.annotations)
    _refuse_fractions(file, path)

    def convert(image: Image) -> AnnotatedPhoto:
        stated = image.file_name
        rooted = f"{file.image_root}/{stated}"
        if file.image_root and os.path.isfile(os.path.normpath(path.parent / rooted)):
            stated = rooted
        elif image.path and len(survey.find_photos(stated, path)) > 1:
            stated = image.path if survey.find_photos(image.path, path) else stated
        photo = survey.find_photo(stated, path)
        if not is_drawn:  # Classes alone, as iNaturalist has them.
            tags = {categories[entry.category_id].name for entry in entries[image.id]}
            return AnnotatedPhoto(photo, path, tags=sorted(tags))
        canvas = canvas_of(photo, image.width, image.height, path)
        where = f"{path}: an annotation of {image.file_name}"
        found = [
            _annotation(entry, categories[entry.category_id], owners, canvas, where)
            for entry in entries[image.id]
        ]
        stated_of = (e.attributes for e in entries[image.id] if isinstance(e.attributes, dict))
        unread = {f"the attribute {name!r}" for some in stated_of for name in some.keys() - _KNOWN}
        return AnnotatedPhoto(photo, path, canvas, found, unread=unread)

    bare = [image.file_name for image in file.images if image.id not in entries]
    source.note("Skipped, as they have no labels", bare)
    source.used.update(paths, *(survey.find_photos(name, path) for name in bare))
    return read_entries(source, [i for i in file.images if i.id in entries], convert, tree)


def _refuse_fractions(file: CocoFile, path: Path) -> None:
    """Refuse a file whose every polygon, or else box, lies within the first pixel."""
    shapes = (e.segmentation or e.bbox or [] for e in file.annotations)
    lists = (s if isinstance(s, list) else [2] for s in shapes)  # Run lengths count pixels.
    numbers = (n for shape in lists for polygon in shape for n in np.ravel(polygon))
    if (first := next(filter(None, numbers), None)) and first <= 1 and all(n <= 1 for n in numbers):
        raise UserError(
            f"{path} gives places as fractions of the photo, but COCO takes pixels. Multiply "
            "them by each photo's width and height."
        )


def find_owners(
    file: CocoFile, categories: dict[str, Category], objects: Iterable[str] = ()
) -> dict[str, str]:
    """Give each category that is a part its object, or "". Put each object in its own group.

    Args:
        categories: Those in use, by id.
        objects: The ids of categories that are known to be objects.
    """
    objects = {*objects, *(c.id for c in file.categories if c.is_object is True)}
    parts = {entry.category_id for entry in file.annotations if entry.object_id}
    wanted = {entry.object_id for entry in file.annotations if entry.object_id}
    for entry in file.annotations:
        if entry.id in wanted and not entry.object_id:
            objects.add(entry.category_id)
            entry.object_id = entry.id
    names = {c.id: (c.name, c.supercategory or "") for c in categories.values() if not c.keypoints}
    # A car's door is a part, though doors are objects too.
    linked = {key: owner for key, (name, owner) in names.items() if key in parts and owner != name}
    owners = {key: owner for key, owner in linked.items() if owner} | part_owners(names)
    return {key: owner for key, owner in owners.items() if key not in objects}


def _add_parts(file: CocoFile, parts: CocoFile) -> set[str]:
    """Move a file of parts into that of their objects. Return the objects' category ids."""
    objects = {category.id for category in file.categories}
    by_name = {image.file_name: image.id for image in file.images}
    ids = {image.id: by_name.get(image.file_name, f"parts {image.id}") for image in parts.images}
    for image in parts.images:
        image.id = ids[image.id]
    for category in parts.categories:
        category.id = f"parts {category.id}"
    for entry in parts.annotations:
        entry.id, entry.category_id = None, f"parts {entry.category_id}"
        entry.image_id = ids.get(entry.image_id, f"parts {entry.image_id}")
    file.images += [image for image in parts.images if image.file_name not in by_name]
    file.categories += parts.categories
    file.annotations += parts.annotations
    return objects


def _link(file: CocoFile, source: Source) -> tuple[dict[str, Category], dict[str, list[Entry]]]:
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
    used = {c.id: c for c in file.categories if c.id in wanted["category"]}
    names = {category.name for category in used.values()}
    unused = [category.name for category in file.categories if category.name not in names]
    source.note("Dropped categories with no annotation", unused, most=20)
    return used, group_by((e.image_id, e) for e in file.annotations if e.category_id in used)


def _annotation(
    entry: Entry, category: Category, owners: dict[str, str], canvas: Size, where: str
) -> Annotation:
    """Convert an entry. `owners` has the object of each category that is a part, or ""."""
    owner = owners.get(category.id, "")
    ann = Annotation(category.name, owner, is_object=category.id not in owners)
    ann.group = entry.object_id or ""
    ann.is_crowd = entry.iscrowd in (1, "1")
    ann.masks = [mask for mask in _masks(entry, canvas, where) if mask.area]
    # A part whose polygons are all too short has no pixels: its box does not stand in for them.
    if entry.bbox and len(entry.bbox) == 4 and (ann.is_object or not entry.segmentation):
        x, y, width, height = entry.bbox
        if min(width, height) > 0:
            turn = 0 if ann.masks else entry.rotation or 0
            ann.set_box(turned_box((x, y, x + width, y + height), turn))
    names, values = category.keypoints or [], entry.keypoints or []
    if any(values) and len(values) != 3 * len(names):
        raise UserError(
            f"{where} has {len(values)} keypoint numbers, but its category {category.name!r} "
            f"names {len(names)} keypoints. Give x, y and visibility for each of them."
        )
    ann.add_keypoints(zip(names, values[::3], values[1::3], values[2::3], strict=False))
    return ann


def _masks(entry: Entry, canvas: Size, where: str) -> list[RLE]:
    shape = entry.segmentation
    if isinstance(shape, Runs):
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
