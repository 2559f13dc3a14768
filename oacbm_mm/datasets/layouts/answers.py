"""What a person has said of their photos in `oacbm teach`, and the COCO file that keeps it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic import AliasPath, Field

from oacbm_mm.concepts.names import UNNAMED
from oacbm_mm.concepts.tree import Row
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.files import Label, Schema, parse
from oacbm_mm.datasets.layouts.source import UNSORTED
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.storage import relative_path, write_json

FORMAT_VERSION = 2


@dataclass(frozen=True)
class PhotoAnswers:
    """All that was said of one photo, which is of `size` when upright.

    Attributes:
        object: Its class. None leaves it its folder's, and `UNSORTED` gives it none.
        points: Clicks as (part, x, y), in its pixels.
        absent: The parts that are not there.
        concepts: (part, attribute, whether it is true).
        confirmed: Its class was doubted, and said to be right.
        left_out: No model learns from it, or is scored on it.
    """

    size: Size
    object: str | None = None
    points: tuple[tuple[str, float, float], ...] = ()
    absent: tuple[str, ...] = ()
    concepts: tuple[tuple[str, str, bool], ...] = ()
    confirmed: bool = False
    left_out: bool = False

    def class_in(self, folder: str) -> str:
        """Give its class, where the data says that it is of the class `folder`."""
        return folder if self.object is None else self.object

    @property
    def parts(self) -> set[str]:
        """The parts that are clicked or absent."""
        return {*(part for part, _, _ in self.points), *self.absent}


@dataclass(frozen=True)
class Answers:
    """The answers by each photo's path below the data, and the vocabulary that was written.

    Attributes:
        classes: Those that were added beside the folders'. Like `parts`, they need no row.
        names: What a class was renamed to, by its folder's name.
        folders: For each class folder, the digests of a few photos by their file names. They tell
            the folder again once it is renamed.
    """

    photos: Mapping[str, PhotoAnswers] = field(default_factory=dict)
    rows: tuple[Row, ...] = ()
    parts: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    folders: Mapping[str, Mapping[str, str]] = field(default_factory=dict, compare=False)


class _Image(Schema):
    id: int
    file_name: str
    width: int = Field(gt=0)
    height: int = Field(gt=0)


class _Category(Schema):
    id: int
    name: Label
    keypoints: list[Label]


class _Entry(Schema):
    image_id: int
    category_id: int
    keypoints: tuple[float, ...] = ()
    absent: tuple[Label, ...] = ()
    concepts: tuple[tuple[Label, Label, bool], ...] = ()
    unsorted: bool = False
    confirmed: bool = False
    left_out: bool = False


class _File(Schema):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Entry]
    rows: tuple[Row, ...] = Field(validation_alias=AliasPath("oacbm", "tree"))
    parts: tuple[Label, ...] = Field(validation_alias=AliasPath("oacbm", "parts"))
    classes: tuple[Label, ...] = Field(validation_alias=AliasPath("oacbm", "classes"))
    names: dict[str, Label] = Field({}, validation_alias=AliasPath("oacbm", "names"))
    folders: dict[str, dict[str, str]] = Field({}, validation_alias=AliasPath("oacbm", "folders"))


def holds_answers(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("oacbm"), dict)


def parse_answers(content: Any, path: Path) -> Answers:
    """Check the content of the file at `path`."""
    if (version := content["oacbm"].get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} has the labels format {version!r}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade oacbm-mm."
        )
    file = parse(_File, content, path, "as `oacbm teach` writes it")
    categories = {one.id: one for one in file.categories}
    entries = group_by((one.image_id, one) for one in file.annotations)
    for entry in file.annotations:
        category = categories.get(entry.category_id)
        if not category or len(entry.keypoints) not in (0, 3 * len(category.keypoints)):
            raise UserError(
                f"{path}: an annotation of image {entry.image_id} does not fit its category "
                f"{entry.category_id}. Give x, y and visibility for each of that one's keypoints."
            )
    photos = {
        image.file_name: _photo(image, entries[image.id], categories)
        for image in file.images
        if image.id in entries
    }
    return Answers(photos, file.rows, file.parts, file.classes, file.names, file.folders)


def _photo(
    image: _Image, entries: Sequence[_Entry], categories: Mapping[int, _Category]
) -> PhotoAnswers:
    points = [
        (part, one.keypoints[3 * n], one.keypoints[3 * n + 1])
        for one in entries
        for n, part in enumerate(categories[one.category_id].keypoints if one.keypoints else ())
        if one.keypoints[3 * n + 2] == 2
    ]
    first = entries[0]
    name = categories[first.category_id].name if first.category_id else None
    return PhotoAnswers(
        (image.width, image.height),
        UNSORTED if first.unsorted else name,
        tuple(sorted(points)),
        first.absent,
        first.concepts,
        first.confirmed,
        first.left_out,
    )


def write_answers(answers: Answers, path: Path, root: Path) -> None:
    """Write COCO keypoints of the photos beneath `root`."""
    write_json(path, answers_content(answers, relative_path(root, path.parent)))


def answers_content(answers: Answers, image_root: str = "") -> dict[str, Any]:
    """Give what `parse_answers` reads. Category 0 says nothing of the class."""
    photos = sorted(answers.photos.items())
    parts = sorted({part for _, one in photos for part, _, _ in one.points})
    classes = [None, *sorted({one.object for _, one in photos if one.object})]
    annotations: list[dict[str, Any]] = []
    for number, (_, one) in enumerate(photos, 1):
        # COCO has one place for each keypoint, so further clicks go in further annotations.
        shared = dict(image_id=number, category_id=classes.index(one.object or None))
        shared["object_id"] = len(annotations) + 1
        # COCO's readers ask for an extent. The object's is not known, so it is the photo's.
        extent = dict(bbox=[0, 0, *one.size], area=one.size[0] * one.size[1], segmentation=[])
        for entry in _entries(one, parts):
            annotations.append(dict(id=len(annotations) + 1, **shared, **extent, **entry))
    own = dict(format_version=FORMAT_VERSION, parts=answers.parts, classes=answers.classes)
    tree = [row.to_record() for row in answers.rows]
    return dict(
        oacbm=dict(**own, names=answers.names, tree=tree, folders=answers.folders),
        info=dict(image_root=image_root),
        images=[
            dict(id=number, file_name=name, width=one.size[0], height=one.size[1])
            for number, (name, one) in enumerate(photos, 1)
        ],
        categories=[
            dict(id=number, name=name or UNNAMED, keypoints=parts, skeleton=[])
            for number, name in enumerate(classes)
        ],
        annotations=annotations,
    )


def _entries(photo: PhotoAnswers, parts: Sequence[str]) -> Iterator[dict[str, Any]]:
    clicks = ([(x, y, 2) for name, x, y in photo.points if name == part] for part in parts)
    said: dict[str, Any] = dict(absent=photo.absent, concepts=photo.concepts)
    flags = dict(confirmed=photo.confirmed, left_out=photo.left_out)
    said |= {key: True for key, on in dict(flags, unsorted=photo.object == UNSORTED).items() if on}
    for points in list(zip_longest(*clicks, fillvalue=(0, 0, 0))) or [((0, 0, 0),) * len(parts)]:
        flat = [value for point in points for value in point]
        count = flat[2::3].count(2)
        yield dict(keypoints=flat, num_keypoints=count, iscrowd=0, **said)
        said = {}
