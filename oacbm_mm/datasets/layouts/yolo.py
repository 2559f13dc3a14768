"""YOLO's text files of boxes, polygons, turned boxes or keypoints, and its data.yaml."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AliasChoices, BeforeValidator, Field

from oacbm_mm.concepts.text import read_text
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation
from oacbm_mm.datasets.layouts.files import Label, Schema, parse, read_head, read_lines
from oacbm_mm.datasets.layouts.legends import Legends, legend_rank
from oacbm_mm.datasets.layouts.lookup import PhotoIndex
from oacbm_mm.datasets.layouts.naming import ROLES, role_of, split_within
from oacbm_mm.datasets.layouts.samples import readers
from oacbm_mm.datasets.layouts.splits import photos_by_split
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import read_frame

_KEY = re.compile(r"(^|[\r\n])\W?(names|nc)\s*:")
_ROW = re.compile(r"(?im)^[ \t]*\d+(\.0*)?([ \t]+-?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?){4,}[ \t\r]*$")


def _by_number(value: Any) -> Any:
    return dict(enumerate(value)) if isinstance(value, list) else value


_Paths = Annotated[
    list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v] * bool(v))
]


class Settings(Schema):
    names: Annotated[dict[int, Label], BeforeValidator(_by_number)] = Field(default={})
    path: str | None = None
    train: _Paths = Field(default=[])
    val: _Paths = Field(default=[], validation_alias=AliasChoices("val", "valid", "validation"))
    test: _Paths = Field(default=[])
    kpt_shape: tuple[int, Annotated[int, Field(ge=2, le=3)]] | None = None
    kpt_names: dict[str, list[Label]] = Field(default={})
    masks_dir: str | None = None
    label_mapping: dict[int, str] = Field(default={})


def find_yolo(survey: Survey) -> Splits:
    """Pair each text file with its photo. Names and splits come from the YAML file, if any."""
    file, settings, home, around = find_settings(survey)
    if survey.file and not file:
        return {}
    texts = [f for f in around.files if f.suffix.lower() == ".txt" and legend_rank(f) is None]
    if not any(_ROW.search(read_head(text)) and around.partners.of(text) for text in texts):
        if survey.file:
            raise UserError(
                f"{home} holds no YOLO labels. Put {survey.file.name} beside the folders of "
                "images and labels, or set its `path` to them."
            )
        return {}
    labels = around.pair([f for f in texts if around.partners.of(f) or _ROW.search(read_head(f))])
    legends, stated = (
        Legends(around.files, survey.used),
        stated_splits(survey, home, settings, labels),
    )
    classes = {} if stated else around.class_folders(list(labels))
    if not settings.names and not legends.near(texts[0]):
        survey.notes.append("No data.yaml or classes.txt names the labels, so they are numbered.")
    if settings.kpt_shape and not settings.kpt_names:
        survey.notes.append(f"{file} has no kpt_names, so the keypoints are numbered.")

    def convert(photo: Path) -> AnnotatedPhoto:
        text, canvas = labels[photo], read_frame(photo).size
        legend = None if settings.names else legends.near(text)
        row = partial(_annotation, legend.names if legend else settings.names, settings, canvas)
        found = [row(line, f"{text}, line {number}") for number, line in read_lines(text)]
        return AnnotatedPhoto(photo, text, canvas, found, classes.get(photo, ""))

    return readers("yolo", survey.path, stated or photos_by_split(around, labels), convert)


def find_settings(survey: Survey) -> tuple[Path | None, Settings, Path, Survey]:
    """Find the YAML file, its settings, the folder that they start from, and a survey of that."""
    named = [f for f in survey.label_files(".yaml", ".yml") if _KEY.search(read_head(f, 2**16))]
    file = min(named, key=lambda file: (len(file.parts), file.stem != "data"), default=None)
    if file is None:
        return None, Settings(), survey.root, survey
    settings, home, around = _read_settings(file), file.parent, survey
    survey.used.add(file)
    if settings.path and os.path.isdir(stated_home := os.path.normpath(home / settings.path)):
        home = Path(stated_home)
    if survey.file:
        around = Survey(home, survey.split)
        around.notes = survey.notes
    return file, settings, home, around


def _read_settings(file: Path) -> Settings:
    try:  # Every value as text, or the names `no` and `on` would be truth values.
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from None
    return parse(Settings, content, file, "YOLO settings")


def stated_splits(
    survey: Survey, home: Path, settings: Settings, photos: Collection[Path]
) -> dict[str, list[Path]]:
    """Group photos by the folders or lists that the settings name, wherever they have moved."""
    splits: dict[str, list[Path]] = {}
    for role in ROLES:
        places = list(filter(None, (_locate(home, text) for text in getattr(settings, role))))
        survey.used.update(filter(Path.is_file, places))
        found = sorted({photo for place in places for photo in _photos_at(place, photos)})
        # For want of another split, people name the same folder again.
        if found and not any(set(found).issuperset(other) for other in splits.values()):
            spelt = split_within(found[0].parent.name) or split_within(found[0].parent.parent.name)
            splits[spelt if role_of(spelt) == role else role] = found
    if splits:
        strays = sorted(set(photos).difference(*splits.values()))
        survey.note("Skipped, as they are in no split", strays)
    return splits


def _locate(home: Path, stated: str) -> Path | None:
    """Find the longest end of a path that exists beneath `home`."""
    steps = [step for step in re.split(r"[\\/]", stated) if step not in ("", ".", "..")]
    ends = (home.joinpath(*steps[start:]) for start in range(len(steps)))
    return next(filter(os.path.exists, ends), None)


def _photos_at(place: Path, photos: Collection[Path]) -> Iterable[Path]:
    """Pick those of `photos` that lie in a folder, or that a file lists."""
    if place.is_dir():
        return (photo for photo in photos if photo.parts[: len(place.parts)] == place.parts)
    index = PhotoIndex(photos)
    return filter(None, (index.find_line(line) for _, line in read_lines(place)))


def _annotation(
    names: Mapping[int, str], settings: Settings, canvas: Size, line: str, where: str
) -> Annotation:
    if not _ROW.fullmatch(line):
        raise UserError(
            f"{where}: found {line[:60]!r}, expected a class number and then four or more "
            "fractions, between spaces. Mend the line."
        )
    number, *values = map(float, line.split())
    if names and number not in names:
        raise UserError(
            f"{where}: the class {number:g} has no name. There are {len(names)}; add it."
        )
    ann = Annotation(
        names.get(int(number), f"class {number:g}"), is_object=bool(settings.kpt_shape)
    )
    if settings.kpt_shape:
        stated = settings.kpt_names.get(f"{number:g}") or settings.kpt_names.get(ann.label, [])
        ann.add_keypoints(_keypoints(values[4:], *settings.kpt_shape, stated, canvas, where))
        values = values[:4]
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise UserError(
            f"{where} holds {max(values, key=abs):g}, which is no fraction of the photo. Divide by "
            "its width and height. For keypoints, state kpt_shape in data.yaml."
        )
    points = [
        (x * canvas[0], y * canvas[1]) for x, y in zip(values[::2], values[1::2], strict=False)
    ]
    if len(points) == 2:  # A last, odd number is a confidence.
        (x, y), (width, height) = points
        ann.box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    ann.add_polygon(points, canvas, where)
    return ann


def _keypoints(
    values: list[float], count: int, step: int, names: list[str], canvas: Size, where: str
) -> Iterator[tuple[str, float, float, float]]:
    if len(values) - count * step not in (0, 1):  # One more is the box's confidence.
        raise UserError(
            f"{where} has {len(values)} keypoint numbers, but kpt_shape asks for {count * step}. "
            "Mend one of them."
        )
    for n in range(count):
        x, y, *flag = values[n * step : (n + 1) * step]
        name = names[n] if n < len(names) else f"point {n + 1}"
        yield name, x * canvas[0], y * canvas[1], flag[0] if flag else 2 * (x > 0 or y > 0)
