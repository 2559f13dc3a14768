"""Dividing what a survey found into splits: by folders, by names, or by lists of photos."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TypeVar

from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.files import read_lines
from oacbm_mm.datasets.layouts.lookup import PhotoIndex
from oacbm_mm.datasets.layouts.naming import role_of, split_named
from oacbm_mm.datasets.layouts.survey import Survey

Item = TypeVar("Item")

_UNIONS = ("trainval", "trainaug", "train_aug")


def by_split(
    survey: Survey,
    pairs: Iterable[tuple[str, Item]],
    shown: Callable[[Item], object] = lambda item: item,
) -> dict[str, list[Item]]:
    """Group (split, item) pairs. A sole `train` among other folders is a class, not a split.

    Args:
        shown: Names an item, for the note on those in no split.
    """
    pairs = list(pairs)
    groups = dict(group_by(pairs))
    if "" in groups and len(groups) < 3 and survey.split not in groups:
        return {"": [item for _, item in pairs]}
    survey.note("Skipped, as they are in no split", list(map(shown, groups.pop("", []))))
    return groups


def photos_by_split(survey: Survey, photos: Collection[Path]) -> dict[str, list[Path]]:
    """Group photos by their split folders, or else by the folder of lists that fits them best."""
    groups = by_split(survey, ((survey.split_of(photo), photo) for photo in photos))
    if "" not in groups or not (listed := listed_splits(survey, photos)):
        return groups
    survey.note("Skipped, as they are in no split", sorted({*photos}.difference(*listed.values())))
    return listed


def listed_splits(survey: Survey, photos: Collection[Path]) -> dict[str, list[Path]]:
    """Group photos by the folder of lists that fits them best, if there is any."""
    texts = [file for file in survey.files if file.suffix == ".txt"]
    lists = group_by((f.parent, f) for f in texts if split_named(f.stem) or f.stem == survey.split)
    index, best, groups = PhotoIndex(photos if lists else ()), (0, 0), {}
    chosen: list[Path] = []
    for files in lists.values():
        has_train = any(file.stem == "train" for file in files)
        found = {
            file.stem: [index.find_line(line) for _, line in read_lines(file)]
            for file in files
            if not (has_train and file.stem in _UNIONS) or file.stem == survey.split
        }
        hits = [photo is not None for some in found.values() for photo in some]
        if (fit := (hits.count(True), -hits.count(False))) > best:
            best, chosen = fit, [file for file in files if file.stem in found]
            groups = {s: sorted(set(filter(None, some))) for s, some in found.items() if any(some)}
    survey.used.update(chosen)
    return groups


def note_unlabelled_splits(survey: Survey, splits: Collection[str]) -> None:
    """Note the split folders that have photos but are none of `splits`."""
    if splits and "" not in splits:
        roles = {role_of(split) for split in splits}
        others = sorted({survey.split_of(photo) for photo in survey.photos} - {"", *splits})
        bare = [name for name in others if role_of(name) not in roles]
        survey.note("Splits skipped, as they have no labels", bare)
        survey.used.update(p for p in survey.photos if bare and survey.split_of(p) in bare)
