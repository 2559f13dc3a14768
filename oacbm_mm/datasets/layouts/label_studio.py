"""Label Studio's JSON and JSON-MIN exports. Places in them are percentages of the photo."""

import io
from base64 import b64decode
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import AliasChoices, Field

from oacbm_mm.concepts.names import name_key
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.annotations import (
    AnnotatedPhoto,
    Annotation,
    Point,
    canvas_of,
    ellipse,
    turned_box,
)
from oacbm_mm.datasets.layouts.files import Label, Schema, parse
from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.datasets.layouts.samples import readers
from oacbm_mm.datasets.layouts.splits import by_split
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import PHOTO_SUFFIXES

_SHAPES = ("polygon", "rectangle", "ellipse", "keypoint", "brush", "bitmask", "vector", "")
_CHOICES = ("choice", "choices", "label", "class", "category")
_BOOKKEEPING = (
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "state",
)


class _Point(Schema):
    x: float
    y: float


class _Vertex(_Point):
    id: str = ""
    prevPointId: str | None = None
    isBezier: bool | None = None
    controlPoint1: _Point | None = None
    controlPoint2: _Point | None = None


class _Region(Schema):
    """A result and its `value` in one, as JSON-MIN has them. Each kind has some of the keys."""

    id: str = ""
    type: str = ""
    from_name: str = ""
    parentID: str | None = None
    labels: list[Label] = Field(
        default=[], validation_alias=AliasChoices(*(f"{s}labels" for s in _SHAPES))
    )
    choices: list[Label] = Field(default=[])
    taxonomy: list[list[Label]] = Field(default=[])
    original_width: float | None = None
    original_height: float | None = None
    points: list[tuple[float, float]] = Field(default=[])
    rle: list[int] = Field(default=[])
    imageDataURL: str | None = None
    vertices: list[_Vertex] = Field(default=[])
    closed: bool = False
    x: float | None = None
    y: float = 0
    width: float = 0
    height: float | None = None
    radiusX: float | None = None
    radiusY: float = 0
    rotation: float = 0

    @property
    def is_drawn(self) -> bool:
        shapes = self.points or self.rle or self.imageDataURL or self.vertices
        return bool(self.labels or shapes or self.x is not None)

    @property
    def tags(self) -> list[str]:
        return self.choices + [path[-1] for path in self.taxonomy if path]


class _Result(Schema, extra="allow"):
    id: str = ""
    value: dict[str, Any] = Field(default={})


class _Answer(Schema):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(Schema):
    data: dict[str, Any]
    annotations: list[_Answer] = Field(
        [], validation_alias=AliasChoices("annotations", "completions")
    )


def find_label_studio(survey: Survey) -> Splits:
    """Find the tasks of each split's one export."""
    files = survey.json_files("label-studio")
    splits = by_split(survey, ((survey.split_of_labels(file), file) for file in files))
    tasks = {}
    for split, (file, *more) in splits.items():
        if more:
            raise UserError(
                f"{survey.path} holds several Label Studio exports: {listed([file, *more])}. "
                "Name one of them."
            )
        by_photo = group_by((_address(task), task) for task in survey.read_json(file))
        prose = _prose([some[-1] for address, some in by_photo.items() if address])
        tasks[split] = [(file, address, some[-1], prose) for address, some in by_photo.items()]
    return readers("label-studio", survey.path, tasks, partial(_convert, survey))


def _address(task: Any) -> str:
    """Find the task's photo among its data, under whichever key the project gave it."""
    data = task.get("data", task) if isinstance(task, dict) else None
    texts = [v for v in data.values() if isinstance(v, str)] if isinstance(data, dict) else []
    return next((t for t in texts if any(s in t.lower() for s in PHOTO_SUFFIXES)), "")


def _prose(tasks: list[dict[str, Any]]) -> set[str]:
    """Find the keys of typed text, which JSON-MIN writes as it does a choice."""
    texts = group_by((k, v) for task in tasks for k, v in task.items() if isinstance(v, str))
    return {key for key, some in texts.items() if len(set(some)) > max(3, 0.8 * len(some))}


def _convert(survey: Survey, entry: tuple[Path, str, Any, set[str]]) -> AnnotatedPhoto:
    file, address, task, prose = entry
    if not address:
        raise UserError(f"{file} has tasks that name no photo. Export a project of single images.")
    photo = survey.find_photo(address, file)
    regions = [parse(_Region, one, file, "Label Studio JSON") for one in _results(task, file)]
    drawn = [region for region in regions if region.is_drawn]
    choices = [region for region in regions if region.tags and not region.is_drawn]
    if survey.columns.label:
        choices = [r for r in choices if name_key(r.from_name) == name_key(survey.columns.label)]
    else:
        named = [region for region in choices if region.from_name in _CHOICES]
        choices = named or [region for region in choices if region.from_name not in prose]
    tags = [tag for region in choices for tag in region.tags]
    left = (r for r in regions if r not in choices and (r.tags or not r.is_drawn))
    unread = {f"the {r.type or 'field'} {r.from_name!r}".removesuffix(" ''") for r in left}
    unread |= {f"the second label {label!r}" for region in drawn for label in region.labels[1:]}
    found, parents = [], {region.parentID for region in drawn}
    first = drawn[0] if drawn else _Region()
    canvas = canvas_of(photo, first.original_width, first.original_height, file)
    for region in drawn:
        found.append(ann := _annotation(region, canvas, f"{file}: a region of {photo.name}"))
        ann.is_object = region.id in parents and not region.parentID
        ann.group = region.id if ann.is_object else region.parentID or ""
    return AnnotatedPhoto(photo, file, canvas, found, tags=tags, unread=unread)


def _results(task: dict[str, Any], file: Path) -> list[dict[str, Any]]:
    """List the regions and choices of the task's ground truth, or else of its last annotation."""
    if "data" not in task:  # JSON-MIN
        keys = list(task)  # The task's own data comes before its id, and the results after.
        after = keys[keys.index("id") + 1 :] if "id" in keys else keys
        return [
            {"from_name": key, **(one if isinstance(one, dict) else {"choices": [one]})}
            for key, value in task.items()
            if key not in _BOOKKEEPING and value != _address(task)
            for one in (value if isinstance(value, list) else [value])
            if isinstance(one, dict)
            or (isinstance(one, str) and one.strip() and (key in after or key in _CHOICES))
        ]
    answers = [
        a for a in parse(_Task, task, file, "Label Studio JSON").annotations if not a.was_cancelled
    ]
    merged: dict[object, dict[str, Any]] = {}
    for answer in sorted(answers, key=lambda answer: answer.ground_truth)[-1:]:
        for result in answer.result:  # A shape and its label may be two results of one id.
            values = result.model_dump(exclude={"value"}) | result.value
            merged.setdefault(result.id or id(result), {}).update(values)
    return list(merged.values())


def _annotation(region: _Region, canvas: Size, where: str) -> Annotation:
    if not region.labels:
        raise UserError(f"{where} has no label. Give it one, or delete it.")
    ann, (across, down) = Annotation(region.labels[0]), (side / 100 for side in canvas)
    x, y = across * (region.x or 0), down * region.y
    if region.rle:
        ann.masks = [RLE.from_patch(_brush(region.rle, canvas, where), 0, 0, canvas)]
    elif region.imageDataURL:
        ann.masks = [RLE.from_patch(_bitmask(region.imageDataURL, canvas, where), 0, 0, canvas)]
    elif len(region.vertices) == 1:
        ann.points = [(ann.label, across * region.vertices[0].x, down * region.vertices[0].y)]
    elif region.vertices:
        path = _path(region.vertices) if region.closed else []  # An open one is a line.
        ann.add_polygon([(across * x, down * y) for x, y in path], canvas, where)
    elif region.x is None:
        ann.add_polygon([(across * x, down * y) for x, y in region.points], canvas, where)
    elif region.radiusX is not None:
        outline = ellipse(x, y, across * region.radiusX, down * region.radiusY, region.rotation)
        ann.add_polygon(outline, canvas, where)
    elif region.height is not None:
        box = (x, y, x + across * region.width, y + down * region.height)
        ann.set_box(turned_box(box, region.rotation, about=(x, y)))
    else:
        ann.points = [(ann.label, x, y)]
    return ann


def _path(vertices: list[_Vertex]) -> list[Point]:
    """Follow a closed path of lines and cubic Bezier curves."""
    following = {vertex.prevPointId: vertex for vertex in vertices}
    chain = [following.get(None, vertices[0])]
    while len(chain) < len(vertices) and chain[-1].id in following:
        chain.append(following[chain[-1].id])
    chain = chain if len({vertex.id for vertex in chain}) == len(vertices) else vertices
    t = np.linspace(0, 1, 12, endpoint=False)[:, None]
    weights = np.array([1, 3, 3, 1]) * t ** np.arange(4) * (1 - t) ** np.arange(3, -1, -1)
    points: list[Point] = []
    for start, end in zip(chain, [*chain[1:], chain[0]], strict=True):
        leaving = (start.isBezier and start.controlPoint2) or start
        arriving = (end.isBezier and end.controlPoint1) or end
        curve = weights @ [(point.x, point.y) for point in (start, leaving, arriving, end)]
        points += map(tuple, curve[: None if start.isBezier or end.isBezier else 1].tolist())
    return points


def _bitmask(address: str, canvas: Size, where: str) -> NDArray[np.bool_]:
    """Decode the data URL of a PNG that is painted on a transparent ground."""
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        png = io.BytesIO(b64decode(address.rpartition(",")[2]))
        with Image.open(png, formats=["PNG"]) as image:
            if image.size == canvas:
                return np.asarray(image.convert("LA"))[..., int(image.has_transparency_data)] > 127
    raise UserError(f"{where} is a bitmask that is no PNG of the photo's size. Export it again.")


def _brush(rle: list[int], canvas: Size, where: str) -> NDArray[np.bool_]:
    """Decode a brush stroke, which is RGBA in runs.

    The bits give the count of values, their width, and four widths of a run's length. Each run
    then says whether it repeats one value, which of the four widths it uses, and its length.
    """
    bits = io.StringIO("".join(f"{byte:08b}" for byte in rle))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    values = bytearray()
    with suppress(ValueError):
        total, word, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
        while len(values) < total == 4 * canvas[0] * canvas[1]:
            repeats, length = take(1), take(widths[take(2)]) + 1
            values += bytes([take(word)]) * length if repeats else bytes(map(take, [word] * length))
    if len(values) != 4 * canvas[0] * canvas[1]:
        raise UserError(f"{where} is a brush stroke that does not fit the photo. Export it again.")
    return np.frombuffer(values, np.uint8)[3::4].reshape(canvas[::-1]) > 127
