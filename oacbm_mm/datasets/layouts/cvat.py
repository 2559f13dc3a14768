"""CVAT's own XML export, "CVAT for images 1.1"."""

from functools import partial
from pathlib import Path
from typing import Annotated
from xml.etree.ElementTree import Element

from pydantic import BeforeValidator, Field, NonNegativeInt

from oacbm_mm.datasets.layouts.annotations import (
    AnnotatedPhoto,
    Annotation,
    canvas_of,
    ellipse,
    turned_box,
)
from oacbm_mm.datasets.layouts.files import Label, Schema, parse, read_head, read_xml
from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.datasets.layouts.samples import readers
from oacbm_mm.datasets.layouts.splits import by_split
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size


class _Image(Schema):
    name: str
    width: float | None = None
    height: float | None = None


class _Shape(Schema):
    """The attributes of every kind of shape. Each kind has some of them."""

    label: Label
    group_id: str = ""
    outside: bool = False
    occluded: bool = False
    rotation: float = 0
    points: Annotated[
        list[tuple[float, float]],
        BeforeValidator(lambda text: [pair.split(",") for pair in text.split(";") if pair]),
    ] = Field(default=[])
    xtl: float = 0
    ytl: float = 0
    xbr: float = 0
    ybr: float = 0
    cx: float = 0
    cy: float = 0
    rx: float = 0
    ry: float = 0
    rle: Annotated[list[NonNegativeInt], BeforeValidator(lambda text: text.split(","))] = Field(
        default=[]
    )
    left: float = 0
    top: float = 0
    width: int = 0
    height: int = 0


def find_cvat(survey: Survey) -> Splits:
    """Find the images of every export. Their split is their subset, or that of their file."""
    pairs = []
    for file in survey.label_files(".xml"):
        if "<annotations" in read_head(file, 512):
            root = read_xml(file)
            if root.find("track") is not None:
                raise UserError(f'{file} holds tracks. Export it as "CVAT for images".')
            for image in root.findall("image"):
                subset = image.get("subset", "default")
                split = survey.split_of_labels(file) if subset == "default" else subset
                pairs.append((split, (file, image)))
    splits = by_split(survey, pairs, shown=lambda entry: entry[1].get("name"))
    return readers("cvat", survey.path, splits, partial(_convert, survey))


def _convert(survey: Survey, entry: tuple[Path, Element]) -> AnnotatedPhoto:
    file, element = entry
    image = parse(_Image, element.attrib, file, "CVAT XML")
    photo = survey.find_photo(f"{element.get('subset', '.')}/{image.name}", file)
    canvas = canvas_of(photo, image.width, image.height, file)
    where = f"{file}: a shape of {image.name}"
    found = [_annotation(shape, canvas, where) for shape in element if shape.tag != "tag"]
    tags = [parse(_Shape, tag.attrib, where, "CVAT XML").label for tag in element.findall("tag")]
    unread = {f"the attribute {one.get('name')!r}" for one in element.iter("attribute")}
    return AnnotatedPhoto(photo, file, canvas, found, tags=tags, unread=unread)


def _annotation(element: Element, canvas: Size, where: str) -> Annotation:
    kind, shape = element.tag, parse(_Shape, element.attrib, where, "CVAT XML")
    ann = Annotation(shape.label, is_object=kind == "skeleton")
    ann.group = "" if shape.group_id == "0" else shape.group_id
    if kind == "box":
        ann.set_box(turned_box((shape.xtl, shape.ytl, shape.xbr, shape.ybr), shape.rotation))
    elif kind == "polygon":
        ann.add_polygon(shape.points, canvas, where)
    elif kind == "ellipse":
        outline = ellipse(shape.cx, shape.cy, shape.rx, shape.ry, shape.rotation)
        ann.add_polygon(outline, canvas, where)
    elif kind == "mask":
        if shape.width > canvas[0] + 1 or shape.height > canvas[1] + 1:
            raise UserError(f"{where} is a mask larger than its photo. Export it again.")
        rows = RLE.from_runs(shape.rle, (shape.height, shape.width), where).decode().T
        ann.masks = [RLE.from_patch(rows, int(shape.left), int(shape.top), canvas)]
    elif kind in ("points", "skeleton"):
        for points in element.iter("points"):
            one = parse(_Shape, points.attrib, where, "CVAT XML")
            visibility = 0 if one.outside else 1 if one.occluded else 2
            ann.add_keypoints((one.label, x, y, visibility) for x, y in one.points)
    return ann
