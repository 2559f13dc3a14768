"""The entries of a COCO file, and what in them a tool wrote without meaning it."""

from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.files import Label, Schema

# Tools write one id as 7, 7.0 or "7".
_Id = Annotated[str, BeforeValidator(lambda value: str(value).removesuffix(".0"))]


class Image(Schema):
    id: _Id
    file_name: str
    path: str | None = None
    width: float | None = None
    height: float | None = None


class Category(Schema):
    id: _Id
    name: Label
    supercategory: str | None = None
    keypoints: list[Label] | None = None
    is_object: Any = False


class Runs(Schema):
    size: tuple[int, int]
    counts: list[int] | str


class Entry(Schema):
    image_id: _Id
    category_id: _Id
    segmentation: list[list[float]] | list[float] | Runs | None = None
    bbox: Annotated[list[float], Field(max_length=4)] | None = None
    keypoints: list[float] | None = None
    id: _Id | None = None
    object_id: _Id | None = Field(None, validation_alias=AliasChoices("object_id", "parent_id"))
    iscrowd: Any = 0
    attributes: Any = None
    rotation: float | None = Field(
        None, validation_alias=AliasChoices(AliasPath("attributes", "rotation"), "rotation")
    )


class CocoFile(Schema):
    images: list[Image]
    categories: list[Category]
    annotations: list[Entry]
    image_root: Any = Field(default=None, validation_alias=AliasPath("info", "image_root"))
    oacbm: Any = None


def clear_placeholders(file: CocoFile) -> None:
    """Clear what a tool wrote only because the format asks for it.

    CVAT, known by its `attributes`, sets `iscrowd` to say that a mask is in run lengths. So does
    any file of nothing but such crowds. The boxes of `oacbm teach` are just the whole photo.
    """
    only_crowds = all(entry.iscrowd in (1, "1") for entry in file.annotations)
    for entry in file.annotations:
        stated = entry.attributes if isinstance(entry.attributes, dict) else {}
        if isinstance(entry.segmentation, Runs) and (only_crowds or "occluded" in stated):
            entry.iscrowd = stated.get("is_crowd") is True
        if file.oacbm and not entry.segmentation:
            entry.bbox = None


def clear_project(file: CocoFile, used: dict[str, Category]) -> None:
    """Clear Roboflow's super-category where a label has its name and holds few of the others."""
    projects = {category.name for category in file.categories if category.id not in used}
    for name in projects & {c.name for c in used.values() if c.supercategory == c.name}:
        boxes = [
            (used[e.category_id].name == name, e.image_id, np.array(e.bbox).reshape(2, 2))
            for e in file.annotations
            if e.category_id in used and len(e.bbox or ()) == 4
        ]
        own = group_by((image, box) for is_own, image, box in boxes if is_own)
        held = [
            any(
                (abs(at + size / 2 - (start + side / 2)) <= side / 2).all()
                for start, side in own[n]
            )
            for is_own, n, (at, size) in boxes
            if not is_own
        ]
        if 2 * sum(held) < len(held):
            for category in (c for c in used.values() if c.supercategory == name):
                category.supercategory = None
