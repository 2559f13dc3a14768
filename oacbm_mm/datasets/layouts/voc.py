"""Pascal VOC's XML, as LabelImg, Roboflow and CVAT write it: one file of boxes for each photo."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation, canvas_of, turned_box
from oacbm_mm.datasets.layouts.files import Label, Schema, parse, read_head, read_xml
from oacbm_mm.datasets.layouts.samples import readers
from oacbm_mm.datasets.layouts.splits import photos_by_split
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_OWN = ("rotation", "track_id", "keyframe")  # The attributes that CVAT writes by itself.


class _Size(Schema):
    width: float | None = None
    height: float | None = None


class _Object(Schema):
    name: Label
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    rotation: float = 0
    polygon: list[float]


def find_voc(survey: Survey) -> Splits:
    """Pair each XML file with the photo of its own name, or else with the one that it names."""
    files = [
        f for f in survey.label_files(".xml") if re.search(r"<annotation\b", read_head(f, 512))
    ]
    if files and survey.file:
        raise UserError(f"{survey.file} is the VOC file of one photo. Give the data set's folder.")
    labels = survey.pair(files, named=lambda file: read_xml(file).findtext("filename", ""))
    classes = survey.class_folders(list(labels))

    def convert(photo: Path) -> AnnotatedPhoto:
        root = read_xml(file := labels[photo])
        size = parse(_Size, _texts(root.find("size")), file, "Pascal VOC XML")
        canvas = canvas_of(photo, size.width, size.height, file)
        found = [
            ann
            for number, element in enumerate(root.findall("object"))
            for ann in _annotations(element, str(number), canvas, file)
        ]
        names = {one.findtext("name") for one in root.iter("attribute")} - {None, *_OWN}
        unread = {f"the attribute {name!r}" for name in names}
        return AnnotatedPhoto(photo, file, canvas, found, classes.get(photo, ""), unread=unread)

    return readers("voc", survey.path, photos_by_split(survey, labels), convert)


def _annotations(element: Element, group: str, canvas: Size, file: Path) -> Iterator[Annotation]:
    """Convert an `object`, and the `part`s inside it."""
    parts = element.findall("part")
    for one in (element, *parts):
        outline = [n.text for n in one.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", n.tag)]
        unboxed = dict.fromkeys(_SIDES if outline else (), 0)  # LabelMe's XML has only polygons.
        values = unboxed | _texts(one) | _texts(one.find("bndbox")) | {"polygon": outline}
        for attribute in one.iterfind("attributes/attribute[name='rotation']"):
            values["rotation"] = attribute.findtext("value")
        shape = parse(_Object, values, file, "Pascal VOC XML")
        ann = Annotation(shape.name, is_object=one is element and bool(parts))
        ann.group = group if parts else ""
        if any(box := (shape.xmin, shape.ymin, shape.xmax, shape.ymax)):
            ann.set_box(turned_box(box, shape.rotation))
        corners = list(zip(shape.polygon[::2], shape.polygon[1::2], strict=False))
        ann.add_polygon(corners, canvas, str(file))
        yield ann


def _texts(element: Element | None) -> dict[str, Any]:
    children = [] if element is None else list(element)
    return {child.tag: child.text for child in children if (child.text or "").strip()}
