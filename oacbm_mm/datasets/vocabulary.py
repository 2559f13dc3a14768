"""The classes and parts that a data set names, for drafting its tree."""

from pathlib import Path, PureWindowsPath
from statistics import mode
from typing import NamedTuple

from oacbm_mm.concepts.names import UNNAMED, name_key, part_name
from oacbm_mm.concepts.text import clean_name, log
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.coco import find_owners
from oacbm_mm.datasets.layouts.coco_file import CocoFile
from oacbm_mm.datasets.layouts.files import parse, read_json
from oacbm_mm.datasets.layouts.naming import is_generic, split_named
from oacbm_mm.datasets.layouts.source import raise_errors
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.photos import find_photos, subfolders


def class_names(root: Path) -> list[str]:
    """List the subfolders, sorted. If those are splits or kinds of files, read the labels."""
    fix = "Name the folder that has one subfolder a class."
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. {fix}")
    names = [folder.name for folder in subfolders(root)]
    splits = [name for name in names if split_named(name)]
    if len(splits) < 2 and not all(n in (*splits, "meta") or is_generic(n) for n in names):
        return names
    classes = set(read_source(root).objects) - {UNNAMED} if any(find_photos(root)) else set()
    if not classes:
        raise UserError(f"{root} holds {listed(names) or 'no subfolder'}. {fix}")
    return sorted(classes)


class LabelledParts(NamedTuple):
    """The parts that a data set labels.

    Attributes:
        groups: The parts of each owner. An unnamed owner is "".
        aliases: The owner that is labelled on the photos `<alias>_<n>.JPEG`, by `name_key`.
    """

    groups: dict[str, tuple[str, ...]]
    aliases: dict[str, str]


def labelled_parts(path: Path) -> LabelledParts:
    """Read the training split of any format. A COCO file needs no photos, nor even annotations."""
    if not path.is_dir() and path.suffix.lower() not in (".xml", ".yaml", ".yml", ".csv"):
        return _coco_parts(path)
    source = read_source(path)
    raise_errors(source.errors)
    pairs = sorted({(sample.object, part) for sample in source.samples for part in sample.parts})
    if not pairs:
        raise UserError(f"{path} labels no part. To draft for its classes, give it to --folders.")
    groups = group_by((owner, name_key(source.parts[part])) for owner, part in pairs)
    return LabelledParts(
        {"" if owner == UNNAMED else owner: tuple(parts) for owner, parts in groups.items()}, {}
    )


def _coco_parts(path: Path) -> LabelledParts:
    """A category is a part of its supercategory, and keypoints are parts of their category."""
    if isinstance(content := read_json(path), dict):
        content = {"images": [], "annotations": [], **content}
    file = parse(CocoFile, content, path, "COCO")
    used, categories = {entry.category_id for entry in file.annotations}, {}
    for category in file.categories:
        if (used and category.id not in used) or name_key(category.name) in ("background", ""):
            log.warning(f"{path}: the category {category.name!r} labels nothing, and is left out.")
        else:
            categories[category.id] = category
    owners = {key: c.name for key, c in categories.items() if c.keypoints}
    owners |= find_owners(file, categories)
    spellings, pairs = dict[str, str](), []
    for key, owner in owners.items():
        owners[key] = owner = spellings.setdefault(name_key(owner), clean_name(owner, str(path)))
        parts = categories[key].keypoints or [part_name(categories[key].name, owner)]
        pairs += [(owner, name_key(clean_name(part, str(path)))) for part in parts]
    if not pairs:
        raise UserError(f"{path} labels no part. Export it with its categories.")
    groups = {owner: tuple(parts) for owner, parts in group_by(dict.fromkeys(pairs)).items()}
    return LabelledParts(groups, _owners_by_prefix(file, owners))


def _owners_by_prefix(file: CocoFile, owners: dict[str, str]) -> dict[str, str]:
    prefixes = {
        image.id: name_key(PureWindowsPath(image.file_name).stem.rpartition("_")[0])
        for image in file.images
    }
    votes = group_by(
        (prefixes[entry.image_id], owners[entry.category_id])
        for entry in file.annotations
        if entry.image_id in prefixes and entry.category_id in owners
    )
    return {prefix: mode(names) for prefix, names in votes.items()}
