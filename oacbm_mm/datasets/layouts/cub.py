"""The official layout of CUB-200-2011, with any number of its classes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.cub import (
    KEYPOINT_PARTS,
    concept_columns,
    read_cub_attributes,
    read_cub_table,
)
from oacbm_mm.concepts.names import name_key
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.cub_answers import OFFICIAL, SHORTENED, read_answers
from oacbm_mm.datasets.layouts.files import read_table
from oacbm_mm.datasets.layouts.source import Sample, Source, photo_names
from oacbm_mm.datasets.layouts.survey import Reader, Splits, Survey
from oacbm_mm.errors import UserError

_SPLITS = {"train": 1, "test": 0}


class _IdTable(dict[int, Any]):
    """A file of lines that start with an id. Its value is the other column, or a list of them."""

    def __init__(self, path: Path, *columns: Callable[[str], Any]) -> None:
        rows = read_table(path, (int, *columns))
        super().__init__((key, rest if len(rest) > 1 else rest[0]) for key, *rest in rows)
        self.path = path

    def __missing__(self, key: int) -> Any:
        raise UserError(
            f"{self.path} has no line for the id {key}. Take all files from one copy of CUB."
        )


def find_root(path: Path) -> Path | None:
    """Return `path` or its CUB_200_2011 folder, whichever holds the layout."""
    roots = (path, path / "CUB_200_2011")
    return next((root for root in roots if (root / "image_class_labels.txt").is_file()), None)


def find_cub(survey: Survey) -> Splits:
    def reader(split: str) -> Reader:
        return lambda tree: read_cub(survey.path, split)

    return {split: reader(split) for split in _SPLITS} if find_root(survey.path) else {}


def require_root(path: Path) -> Path:
    root = find_root(path)
    if root is None:
        raise UserError(
            f"{path} has no image_class_labels.txt and no CUB_200_2011 folder with one. Unpack "
            "CUB_200_2011.tgz there, from https://www.vision.caltech.edu/datasets/cub_200_2011/."
        )
    return root


def read_photos(root: Path) -> dict[int, tuple[str, Path, str]]:
    """Read the name, file and class folder of every photo, by its id."""
    classes = _IdTable(root / "classes.txt", str)
    labels = _IdTable(root / "image_class_labels.txt", int)
    files = {n: root / "images" / file for n, file in _IdTable(root / "images.txt", str).items()}
    names = photo_names(list(files.values()), root / "images")
    return {n: (name, files[n], classes[labels[n]]) for n, name in zip(files, names, strict=True)}


def read_cub(path: Path, split: str | None = None, attribute_level: str = "class") -> Source:
    """Read `train` or `test`. `CUBDataset` describes `attribute_level`."""
    root, split = require_root(path), split or "train"
    if split not in _SPLITS:
        raise UserError(f"{root} has no split {split!r}. Use 'train' or 'test'.")
    if attribute_level not in ("class", "image", "both"):
        raise UserError(f"attribute_level is {attribute_level!r}. Use 'class', 'image' or 'both'.")
    files = _attribute_files(root)
    tree, targets = read_cub_attributes(*files)
    sides = _IdTable(root / "train_test_split.txt", int)
    photos = {n: photo for n, photo in read_photos(root).items() if sides[n] == _SPLITS[split]}
    attributes = {n: targets[tree.object_index[photo[2]]] for n, photo in photos.items()}
    if attribute_level == "image":
        attributes = _image_attributes(root, files, list(photos))
    elif attribute_level == "both" and find_answers(root):
        own = _image_attributes(root, files, list(photos))
        attributes = {n: np.where(own[n] >= 0, own[n], attributes[n]) for n in photos}
    source = Source("cub", root, split=split, splits=tuple(_SPLITS), lenient=True)
    source.own_tree, source.attribute_concepts = (lambda: tree), tree.concepts
    source.objects = tree.object_ids
    source.parts, points = _keypoints(root / "parts")
    boxes = _IdTable(root / "bounding_boxes.txt", float, float, float, float)
    origin = root / "parts" / "part_locs.txt"
    for n, photo in photos.items():
        x, y, width, height = boxes[n]
        box, visible = (x, y, x + width, y + height), tuple(points[n])
        sample = Sample(*photo, points=visible, box=box, attributes=attributes[n], origin=origin)
        source.samples.append(sample)
    return source


def find_answers(root: Path) -> Path | None:
    """Return the file of each photo's own attributes: the official one, or else the shortened."""
    official = root / "attributes" / OFFICIAL
    return official if official.is_file() else _find_near(root, SHORTENED)


def _find_near(root: Path, name: str) -> Path | None:
    places = (root / "attributes", root, root.absolute().parent, root.resolve().parent)
    return next((place / name for place in places if (place / name).is_file()), None)


def _attribute_files(root: Path) -> tuple[Path, Path, Path]:
    names = _find_near(root, "attributes.txt")
    if names is None:
        raise UserError(
            f"{root} has no attributes.txt in it, beside it or in attributes/. "
            "CUB_200_2011.tgz holds that file at its top level; copy it there."
        )
    table = root / "attributes" / "class_attribute_labels_continuous.txt"
    return names, root / "classes.txt", table


def _keypoints(folder: Path) -> tuple[tuple[str, ...], dict[int, list[tuple[int, float, float]]]]:
    """Read the part names, and each photo's visible (part, x, y). Left and right are one part."""
    names = _IdTable(folder / "parts.txt", str)
    names.update({key: KEYPOINT_PARTS.get(name_key(name), name) for key, name in names.items()})
    parts = tuple(dict.fromkeys(names.values()))
    rows = read_table(folder / "part_locs.txt", (int, int, float, float, float))
    return parts, group_by(
        (photo, (parts.index(names[key]), x, y)) for photo, key, x, y, visible in rows if visible
    )


def _image_attributes(
    root: Path, files: tuple[Path, Path, Path], photos: list[int]
) -> dict[int, NDArray[np.float32]]:
    """Read each photo's 0 or 1 for every concept; -1 where it is not known."""
    path = find_answers(root)
    if path is None:
        raise UserError(
            f"{root} has no attributes/{OFFICIAL}, and no {SHORTENED} in it, beside it or in "
            "attributes/. Copy the former from CUB_200_2011.tgz, or set attribute_level to 'class'."
        )
    names, _ = read_cub_table(*files)
    ids = sorted(photos)
    table = read_answers(path, names, ids)[:, list(concept_columns(names, files[0]).values())]
    return dict(zip(ids, table, strict=True))
