"""The parts that a COCO or PartImageNet annotation file labels, and whose they are."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from oacbm_mm.errors import UserError

from ..names import name_key, nearest_names, part_name, part_owners
from ..text import clean_name, log, read_text
from .sources import Subject

_MAX_BYTES = 512 * 2**20
_Id = Annotated[int | str, Field(union_mode="left_to_right")]  # 7, 7.0 and "7" are one id.


class _Category(BaseModel):
    id: _Id
    name: str
    supercategory: str | None = None
    keypoints: list[str] | None = None


class _Image(BaseModel):
    id: _Id
    file_name: str = ""


class _Annotation(BaseModel):
    image_id: _Id
    category_id: _Id


class _Coco(BaseModel):
    categories: list[_Category]
    images: list[_Image] = []
    annotations: list[_Annotation] = []


def with_labelled_parts(
    subjects: Sequence[Subject], path: Path
) -> tuple[list[Subject], list[tuple[str, str]]]:
    """Give each subject the parts that the file labels on it.

    A category is a part of its supercategory, or an object if it has keypoints. A subject takes
    the parts of the owner of its name, or of the owner labelled on the photos named after it
    (`<synset>_<n>.JPEG`), or of the only owner. With no subjects, the owners are the objects.

    Returns:
        The subjects, and each labelled (owner, part) that none of them took.
    """
    coco = _read(path)
    owner_of, groups = _owners(coco, path)
    return with_parts(subjects, groups, path, _owners_by_photo(coco, owner_of))


def with_parts(
    subjects: Sequence[Subject],
    groups: Mapping[str, tuple[str, ...]],
    path: Path,
    aliases: Mapping[str, str] | None = None,
) -> tuple[list[Subject], list[tuple[str, str]]]:
    """Hand out each owner's parts, as `with_labelled_parts` says. `aliases` also name owners."""
    if not subjects:
        if "" in groups:
            raise UserError(
                f"{path} does not say what has the part {groups[''][0]!r}. "
                "Name the object too, as in --objects car."
            )
        return [Subject(owner, parts=parts) for owner, parts in groups.items()], []
    by_name = {**(aliases or {}), **{name_key(owner): owner for owner in groups}}
    default = next(iter(groups)) if len(groups) == 1 else ""
    result, taken = [], set()
    for subject in subjects:
        keys = (name_key(key) for key in (subject.id, subject.name) if key)
        owner = next((by_name[key] for key in keys if key in by_name), default)
        if owner not in groups:
            near = ", ".join(nearest_names(subject.name, groups))
            log.warning(f"{path} labels no part of {subject.name!r}. It has {near}.")
        taken.add(owner)
        result.append(subject._replace(parts=groups.get(owner, subject.parts)))
    left = [(owner, part) for owner in groups if owner not in taken for part in groups[owner]]
    return result, left


def _read(path: Path) -> _Coco:
    try:
        document = json.loads(read_text(path, _MAX_BYTES))
        return _Coco.model_validate(
            {"categories": document} if isinstance(document, list) else document
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Export it again.") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{path} is not a COCO file ({'.'.join(map(str, first['loc']))}: {first['msg']}). "
            "Export the labels as COCO JSON."
        ) from None


def _owners(coco: _Coco, path: Path) -> tuple[dict[int | str, str], dict[str, tuple[str, ...]]]:
    """Find the owner of each category id, and the parts of each owner."""
    used = {annotation.category_id for annotation in coco.annotations}
    owner_of: dict[int | str, str] = {}
    groups: dict[str, list[str]] = defaultdict(list)
    named: dict[int | str, tuple[str, str]] = {}
    spellings: dict[str, str] = {}
    for category in coco.categories:
        name = clean_name(category.name, str(path))
        if (used and category.id not in used) or name_key(name) in ("background", ""):
            log.warning(f"{path}: the category {name!r} labels nothing, and is left out.")
        elif category.keypoints:
            owner_of[category.id] = owner = spellings.setdefault(name_key(name), name)
            groups[owner] += [
                name_key(clean_name(point, str(path))) for point in category.keypoints
            ]
        else:
            named[category.id] = name, clean_name(category.supercategory or "", str(path))
    for key, owner in part_owners(named).items():
        owner_of[key] = owner = spellings.setdefault(name_key(owner), owner)
        groups[owner].append(name_key(part_name(named[key][0], owner)))
    if not groups:
        raise UserError(f"{path} labels no part. Export it with its categories.")
    return owner_of, {owner: tuple(dict.fromkeys(parts)) for owner, parts in groups.items()}


def _owners_by_photo(coco: _Coco, owner_of: dict[int | str, str]) -> dict[str, str]:
    prefixes = {
        image.id: name_key(PureWindowsPath(image.file_name).stem.rpartition("_")[0])
        for image in coco.images
    }
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for annotation in coco.annotations:
        if annotation.image_id in prefixes and annotation.category_id in owner_of:
            counts[prefixes[annotation.image_id]][owner_of[annotation.category_id]] += 1
    return {prefix: count.most_common(1)[0][0] for prefix, count in counts.items()}
