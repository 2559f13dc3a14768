"""Class folders: `<class>/<photo>`, perhaps below or above the folders of splits."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from oacbm_mm.concepts.names import UNNAMED
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.files import read_preview
from oacbm_mm.datasets.layouts.mask_folders import has_few_colours
from oacbm_mm.datasets.layouts.naming import (
    mentions_masks,
    role_of,
    says_labels,
    says_photos,
    split_within,
)
from oacbm_mm.datasets.layouts.source import UNSORTED, Sample, Source, photo_names
from oacbm_mm.datasets.layouts.splits import listed_splits
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.photos import subfolders

NO_CLASS = ("unknown", "unlabeled", "unlabelled", "no_label")
_SAMPLED = 3
_TEXTS = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml")
_TABLES = (".xlsx", ".xls", ".ods", ".mat", ".parquet", ".tfrecord")
_PART = re.compile(r"(part|batch|chunk|shard|fold|set|images?)[\W_]*\d+$", re.IGNORECASE)
_OVERRULE = "docs/data.md lists the formats; --format folders reads the photos without them."


def find_folders(survey: Survey) -> Splits:
    """Find the folder of each split's classes. Photos with no subfolder are of one object.

    Where splits divide each class, by lists or by folders within it, "" holds all the photos.
    """
    if survey.file:
        return {}
    if not survey.photos:
        raise UserError(f"{survey.root} holds no photo. Give the folder of photos and labels.")
    root, photos = _skip_wrappers(survey, survey.root, survey.photos)
    splits = _splits(survey, root, photos)
    if list(splits) == [""]:
        splits |= _listed(survey, *splits[""])
    labelled = {name for name, pair in splits.items() if _folders(*pair)}
    if labelled:
        bare = [name for name in splits if name not in labelled and role_of(name) != "train"]
        survey.note(
            "Splits skipped, as they have no class folders", [splits.pop(n)[0] for n in bare]
        )
    if not survey.forced:
        _doubt(survey, *next(iter(splits.values())), bool(labelled), splits.keys())
    return {name: partial(_read, survey.path, *pair) for name, pair in splits.items()}


def _read(path: Path, root: Path, photos: list[Path], tree: ConceptTree | None) -> Source:
    source = Source("folders", path)
    pairs = list(zip(photo_names(photos, root), photos, strict=True))
    loose = [photo for photo in photos if photo.parent == root]
    if len(loose) == len(photos):
        source.notes.append(f"{root} has no class folders and no labels: all is one class.")
        source.objects, source.samples = (UNNAMED,), [Sample(*pair, UNNAMED) for pair in pairs]
        return source
    source.note("Skipped, as they are in no class folder", loose)
    source.objects = tuple(folder.name for folder in subfolders(root))
    source.samples = [Sample(n, photo, n.partition("/")[0]) for n, photo in pairs if "/" in n]
    source.unsorted = [Sample(n, photo, UNSORTED) for n, photo in pairs if "/" not in n]
    return source


def _folders(root: Path, photos: Sequence[Path]) -> dict[str, list[Path]]:
    """Group the photos by their folder directly in `root`."""
    depth = len(root.parts)
    return dict(group_by((p.parts[depth], p) for p in photos if len(p.parts) > depth + 1))


def _skip_wrappers(survey: Survey, root: Path, photos: list[Path]) -> tuple[Path, list[Path]]:
    """Step into a sole folder of folders, as in `food-101/images/<class>`, past any strays."""
    folders = _folders(root, photos)
    inner = {name: _folders(root / name, some) for name, some in folders.items()}
    nested = [name for name in folders if inner[name]]
    if len(nested) != 1 or (name := nested[0]) in survey.split_folders:
        return root, photos
    if len(folders) > 1:
        has_splits = sum(folder in survey.split_folders for folder in inner[name]) > 1
        if not has_splits and not says_photos(name):
            return root, photos
    elif any(photo.parent == root / name for photo in photos) and not says_photos(name):
        return root, photos
    survey.note("Skipped, as they are in no class folder", sorted({*photos} - {*folders[name]}))
    return _skip_wrappers(survey, root / name, folders[name])


def _splits(survey: Survey, root: Path, photos: list[Path]) -> dict[str, tuple[Path, list[Path]]]:
    """Give each split the folder that holds its classes, and its photos."""
    folders = _folders(root, photos)
    inner = {name: _folders(root / name, some) for name, some in folders.items()}
    splits = [name for name in folders if name in survey.split_folders]
    nested = {name for name in folders if inner[name]}
    # A sole `train` beside folders of the same build is the vehicle.
    stands_out = nested & {*splits} and (len(splits) > 1 or nested <= {*splits})
    if splits and (len(splits) == len(folders) or stands_out or survey.split in splits):
        strays = set(photos).difference(*(folders[name] for name in splits))
        survey.note("Skipped, as they are in no split", sorted(strays))
        return {name: (_inside(root / name, folders[name]), folders[name]) for name in splits}
    if folders and all(
        some and some.keys() <= survey.split_folders.keys() for some in inner.values()
    ):
        pairs = [(name, p) for some in inner.values() for name in some for p in some[name]]
        survey.note("Skipped, as they are in no split", sorted({*photos} - {p for _, p in pairs}))
        return {name: (root, some) for name, some in {"": photos, **group_by(pairs)}.items()}
    if len(splits) > 1:
        survey.note("Taken as classes, though named like splits", splits)
    return {"": (_inside(root, photos), photos)}


def _listed(survey: Survey, root: Path, photos: list[Path]) -> dict[str, tuple[Path, list[Path]]]:
    """Take splits from lists such as Food-101's, unless they overlap as folds do."""
    before = set(survey.used)
    groups = listed_splits(survey, photos)
    covered = set().union(*groups.values())
    divides = len(groups) > 1 and sum(map(len, groups.values())) == len(covered)
    if survey.split not in groups and not (divides and "train" in map(role_of, groups)):
        survey.used &= before
        return {}
    survey.note("In no list of a split", sorted({*photos} - covered))
    return {name: (root, some) for name, some in groups.items()}


def _inside(root: Path, photos: list[Path]) -> Path:
    """Step into a sole folder if that is no class, as in `test/images` or `train/train`."""
    name, *others = _folders(root, photos) or [""]
    repeats = (name == root.name and split_within(name)) or name in NO_CLASS or says_photos(name)
    if name and repeats and not others and all(photo.parent != root for photo in photos):
        return _inside(root / name, photos)
    return root


def _doubt(
    survey: Survey, root: Path, photos: list[Path], has_classes: bool, splits: Collection[str]
) -> None:
    """Name what looks like labels and was not read. Refuse if the folders are no classes either."""
    folders = _folders(root, photos)
    flat = _refuse_masks(root, folders)
    survey.note("Taken as classes, though they look like masks. Name those like the photos", flat)
    for name, some in list(folders.items())[:_SAMPLED]:
        _refuse_masks(root / name, _folders(root / name, some))
    if len(folders) > 1:
        odd = [name for name in folders if says_photos(name) or name in NO_CLASS]
        survey.note("Taken as classes, despite their names", odd)
    inner = [frozenset(_folders(root / name, some)) for name, some in folders.items()]
    if len(inner) > 1 and len(set(inner)) == 1 and len(inner[0]) > 1:
        text = "Taken as classes, though all hold the same folders. For a split, give --split"
        survey.note(text, list(folders))
    unread = [file for file in _unread(survey) if not ("" in splits and file.stem in splits)]
    if unread and not (has_classes and len(folders) > 1):
        raise UserError(
            f"{survey.root} has no class folders, and labels that fit no format: {listed(unread)}. "
            f"{_OVERRULE}"
        )
    if (
        unread
        and len({re.sub(r"\d+", "", name) for name in folders}) == 1
        and _PART.search(min(folders))
    ):
        raise UserError(
            f"{listed(list(folders))} in {root} look like parts of a download, and these files fit "
            f"no format: {listed(unread)}. {_OVERRULE}"
        )
    survey.note("The classes are the folders. These files were not read as labels", unread)


def _refuse_masks(root: Path, folders: dict[str, list[Path]]) -> list[str]:
    """Refuse a folder that is surely one of masks. List those that only look so."""
    flat = [name for name, some in folders.items() if _are_flat(some[:_SAMPLED])]
    flat = flat if len(flat) < len(folders) else []
    beside_photos = any(map(says_photos, folders))
    labels = [name for name in flat if beside_photos or mentions_masks(name)]
    if labels := labels or [name for name in folders if beside_photos and says_labels(name)]:
        raise UserError(
            f"{root} holds {listed(list(folders))}, but no picture in {labels[0]} is a mask of ids "
            "that is named after a photo. Name each mask like its photo, and save it as a PNG. "
            "If the folders are classes, give --format folders."
        )
    return flat


def _are_flat(files: list[Path]) -> bool:
    return all(map(has_few_colours, files)) and any(has_few_colours(file, 2) for file in files)


def _unread(survey: Survey) -> list[Path]:
    """List the files that are named after a photo, name one, or are tables that we cannot open."""
    photos, found = set(survey.photos), []
    others = [file for file in survey.files if file not in photos and file not in survey.used]
    names = {n for p in (photos if others else ()) for n in (p.name, p.stem) if len(n) > 3}
    names -= {photo.parent.name for photo in photos}
    for file in others:
        suffix = file.suffix.lower()
        if (
            suffix in _TABLES
            or (suffix in (*_TEXTS, ".npy", ".npz") and survey.partners.of(file))
            or (suffix in _TEXTS and names.intersection(re.findall(r"[\w.-]+", read_preview(file))))
        ):
            found.append(file)
    return found
