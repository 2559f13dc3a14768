"""The classes and parts that a data set names, for drafting its tree."""

from pathlib import Path

from oacbm_mm.concepts.names import UNNAMED, name_key
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts import read_source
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


def labelled_parts(path: Path) -> dict[str, tuple[str, ...]]:
    """Give each class of the training split the parts labelled on it. An unnamed one is ""."""
    source = read_source(path)
    raise_errors(source.errors)
    pairs = sorted({(sample.object, part) for sample in source.samples for part in sample.parts})
    if not pairs:
        raise UserError(f"{path} labels no part. To draft for its classes, give it to --folders.")
    groups = group_by((owner, name_key(source.parts[part])) for owner, part in pairs)
    return {"" if owner == UNNAMED else owner: tuple(parts) for owner, parts in groups.items()}
