"""Predicted objects and their parts as a COCO file, from which someone can start to label.

A photo is first a record that names its categories and numbers nothing, so that a run can keep it
on disk. `coco_text` then numbers them all.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oacbm_mm.concepts.names import UNNAMED, name_key
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.outlines import Polygon, area, object_regions, part_regions
from oacbm_mm.explain.page_data import distinct_names
from oacbm_mm.io.storage import absolute, relative_path

FORMAT_VERSION = 1
UNKNOWN = "unknown"
"""The category of an object that is none of the classes."""
_DESCRIPTION = "Predicted by oacbm. These are model-labelled: check them before you rely on them."

Json = dict[str, Any]


def photo_record(explanation: Explanation, with_vocabulary: bool) -> Json:
    """Describe a photo's objects.

    Args:
        with_vocabulary: Also list every class and part, so that whoever labels can choose them.
    """
    rule, parts = explanation.rule, explanation.tree.parts
    classes = [UNNAMED] if rule is None else distinct_names(rule.classes)
    taken = set(map(name_key, [*classes, UNKNOWN, UNNAMED]))
    each = [explanation] if explanation.objects is None else explanation.objects
    found = [one for one in each if one.object_found or (one.given_box and not one.empty)]
    vocabulary = [*map(_object_category, classes)]
    vocabulary += [_part_category(part, "") for part in parts if name_key(part) not in taken]
    return {
        "path": str(absolute(explanation.image)),
        "size": [int(side) for side in explanation.size],
        "categories": vocabulary if with_vocabulary else [],
        "objects": [_annotations(one, classes, taken) for one in found],
    }


def _object_category(name: str) -> Json:
    return {"name": name, "supercategory": name, "is_object": True}


def _part_category(part: str, owner: str) -> Json:
    return {"name": f"{owner} {part}" if owner else part, "supercategory": owner}


def _annotations(one: Explanation, classes: Sequence[str], taken: set[str]) -> list[Json]:
    """List an object's annotation, and then one for each piece of its parts.

    Args:
        taken: The names of objects. Tools know a category by its name, so a part that has one of
            these is named after its object too, as a `car door` is where doors are objects.
    """
    regions, (x0, y0, x1, y1) = object_regions(one), one.box
    outlines = [region.outline for region in regions]
    outlines = outlines or [np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])]
    name, score, attributes = UNNAMED, regions[0].score if regions else 0.0, {}
    if one.rule is not None:
        attributes = {"nearest": classes[one.label], "familiarity": round(one.familiarity, 4)}
        name = UNKNOWN if one.unknown else classes[one.label]
        score = score if one.unknown else float(one.probabilities.max())
    annotations = [_annotation(_object_category(name), outlines, one.box, score, attributes)]
    for number, pieces in part_regions(one).items():
        part = one.tree.parts[number]
        category = _part_category(part, name if name_key(part) in taken else "")
        attributes = {"doubtful": part in one.doubtful_parts}
        for outline, _, score, _ in pieces:
            box = [*outline.min(axis=0), *outline.max(axis=0)]
            annotations.append(_annotation(category, [outline], box, score, attributes))
    return annotations


def _annotation(
    category: Json, outlines: list[Polygon], box: Sequence[float], score: float, attributes: Json
) -> Json:
    x0, y0, x1, y1 = np.round(box, 2)
    return {
        "category": category,
        "bbox": np.round([x0, y0, x1 - x0, y1 - y0], 2).tolist(),
        "area": round(sum(map(area, outlines)), 2),
        "iscrowd": 0,
        "score": round(score, 4),
        "attributes": attributes,
        "segmentation": [outline.round(2).ravel().tolist() for outline in outlines],
    }


def coco_text(records: Callable[[], Iterable[Json]], folder: Path) -> Iterator[str]:
    """Yield the file in pieces. File names start at the folder that holds all the photos.

    Args:
        records: Gives every `photo_record`, each time that it is called.
        folder: Where the file will lie.
    """
    parents, categories = set[str](), dict[str, Json]()
    for record in records():
        parents.add(os.path.dirname(record["path"]))
        used = (one["category"] for annotations in record["objects"] for one in annotations)
        for category in (*record["categories"], *used):
            categories.setdefault(category["name"], {"id": len(categories) + 1, **category})
    try:
        root = os.path.commonpath(parents)
    except ValueError:  # No folder holds photos of two drives, so their names stay absolute.
        root = ""
    info = {
        "description": _DESCRIPTION,
        "format_version": FORMAT_VERSION,
        "image_root": relative_path(root or folder, folder),
    }
    yield f'{{"info": {json.dumps(info)},\n"licenses": []'
    yield from _json_list("categories", categories.values())
    yield from _json_list("images", _images(_numbered(records()), root))
    yield from _json_list("annotations", _linked(_numbered(records()), categories))
    yield "}\n"


def _numbered(records: Iterable[Json]) -> Iterator[tuple[int, Json]]:
    """Number the photos from 1. One that was given twice counts once."""
    seen: set[str] = set()
    for record in records:
        if record["path"] not in seen:
            seen.add(record["path"])
            yield len(seen), record


def _images(records: Iterable[tuple[int, Json]], root: str) -> Iterator[Json]:
    for number, record in records:
        name = relative_path(record["path"], root) if root else Path(record["path"]).as_posix()
        width, height = record["size"]
        yield {"id": number, "file_name": name, "width": width, "height": height}


def _linked(records: Iterable[tuple[int, Json]], categories: dict[str, Json]) -> Iterator[Json]:
    """Number the annotations, and give each part its object's number."""
    first = 1
    for image, record in records:
        for annotations in record["objects"]:
            for number, one in enumerate(annotations, first):
                ids = {"image_id": image, "category_id": categories[one["category"]["name"]]["id"]}
                ids |= {"object_id": first} if number > first else {}
                yield {"id": number, **ids, **{key: one[key] for key in one if key != "category"}}
            first += len(annotations)


def _json_list(key: str, values: Iterable[Json]) -> Iterator[str]:
    # In ASCII, since pycocotools opens the file in the local encoding.
    yield f',\n"{key}": ['
    yield from ("," * bool(n) + f"\n{json.dumps(value)}" for n, value in enumerate(values))
    yield "\n]"
