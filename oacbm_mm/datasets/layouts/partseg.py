"""The PartImageNet_Seg layout: photos, one PNG of part ids each, and whole-object PNGs."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.names import UNNAMED, name_key
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.categories import WHITE, Categories, read_categories
from oacbm_mm.datasets.layouts.regions import IdMap, IdMasks
from oacbm_mm.datasets.layouts.source import (
    Sample,
    Source,
    choose_split,
    collecting,
    photo_names,
)
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.datasets.masks import read_mask
from oacbm_mm.datasets.matching import class_in_path, object_names
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.photos import find_files, find_photos, subfolders
from oacbm_mm.io.progress import progress

_UNKNOWN = 2  # in the table of the whole masks


@dataclass
class _Entry:
    """What one reading of a photo's masks found.

    `object` is "" if it is unknown. `overlap` counts (part id, whole id) on a grid of pixels.
    """

    name: str
    photo: Path
    object: str
    parts: IdMap
    whole: IdMap | None
    overlap: dict[tuple[int, int], int]


def find_root(path: Path) -> Path | None:
    """Return `path` or its PartImageNet folder, whichever holds the layout."""
    roots = (path, path / "PartImageNet")
    return next(
        (r for r in roots if (r / "images").is_dir() and (r / "annotations").is_dir()), None
    )


def find_partseg(survey: Survey) -> Splits:
    """Find the splits that have PNGs and a JSON. COCO and mmseg use these folders' names too."""
    if (root := find_root(survey.path)) is None:
        return {}
    folders = [root / "annotations" / folder.name for folder in subfolders(root / "images")]
    if not any(any(f.glob("*.json")) and any(find_files(f, [".png"])) for f in folders):
        return {}
    survey.note(
        "Splits skipped, as they have no labels", [f.name for f in folders if not f.is_dir()]
    )
    return {f.name: partial(read_partseg, survey.path, f.name) for f in folders if f.is_dir()}


def read_partseg(path: Path, split: str | None = None, tree: ConceptTree | None = None) -> Source:
    """Read one split. `tree` tells which file names are classes, and which classes to skip."""
    root = find_root(path)
    if root is None:
        raise UserError(
            f"{path} has no images/ and annotations/ folders. Set data_root to a folder in the "
            "PartImageNet_Seg layout; `oacbm data prepare partimagenet` fetches PartImageNet."
        )
    source = Source("partimagenet", root)
    source.splits = tuple(folder.name for folder in subfolders(root / "images"))
    source.split = choose_split(root / "images", source.splits, split)
    own = [file for file in (path / "concepts.csv", root / "concepts.csv") if file.is_file()]
    if own:
        source.own_tree = lambda: read_tree(own[0])
        tree = tree or read_tree(own[0])
    categories = read_categories(root / "annotations" / source.split)
    entries = _scan(source, source.split, categories, tree)
    categories = categories.fitted_to({value for entry in entries for value in entry.parts.counts})
    for entry in entries:
        entry.object = _object_of(entry, categories)
    unknown = [entry.photo for entry in entries if not entry.object]
    source.note("Skipped, as neither name nor mask tells a class", unknown)
    source.parts = categories.parts
    source.samples = _samples([entry for entry in entries if entry.object], categories, source)
    source.objects = tuple(sorted({sample.object for sample in source.samples}))
    return source


def _scan(
    source: Source, split: str, categories: Categories, tree: ConceptTree | None
) -> list[_Entry]:
    images, folder = source.path / "images" / split, source.path / "annotations" / split
    masks, wholes = _pngs(folder), _pngs(folder.with_name(f"{split}_whole"))
    photos = list(find_photos(images))
    known = categories.owners_by_key | object_names(tree)
    rows = tree.rows if tree else ()
    unused = {n for row in rows if row.split == "unused" for n in (row.object, row.id)}
    unused -= {n for row in rows if row.split != "unused" for n in (row.object, row.id)}
    names = photo_names(photos, images)
    source.note("Masks without a photo", sorted(masks[n] for n in masks.keys() - set(names)))
    entries = []
    for name, photo in progress(list(zip(names, photos, strict=True)), f"Reading {folder}"):
        label = class_in_path(name, known)
        if label in unused:
            continue
        with collecting(source.errors):
            if name not in masks:
                raise UserError(f"{photo} has no mask {folder / name}.png. Add it or remove both.")
            entries.append(_Entry(name, photo, label or "", *_read(masks[name], wholes.get(name))))
    return entries


def _pngs(folder: Path) -> dict[str, Path]:
    files = find_files(folder, [".png"])
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def _read(
    part_file: Path, whole_file: Path | None
) -> tuple[IdMap, IdMap | None, dict[tuple[int, int], int]]:
    parts, overlap = read_mask(part_file), {}
    if whole_file is None:
        return IdMap.of(part_file, parts), None, {}
    whole = read_mask(whole_file)
    if whole.shape == parts.shape:
        grid = (slice(None, None, 1 + min(parts.shape) // 32),) * 2
        codes = np.unique(parts[grid].astype(np.int64) * 65536 + whole[grid], return_counts=True)
        overlap = {divmod(int(code), 65536): int(n) for code, n in zip(*codes, strict=True)}
    return IdMap.of(part_file, parts), IdMap.of(whole_file, whole), overlap


def _object_of(entry: _Entry, categories: Categories) -> str:
    """Take the class in the file name, unless the mask's super-categories are other classes."""
    present, owners = categories.owners_in(entry.parts), categories.owners_by_key
    if entry.object:
        owner = owners.get(name_key(entry.object))
        if owner is None or owner in present or not present:
            return owner or entry.object
    if present:
        return present[0]
    return "" if len(owners) > 1 else next(iter(owners.values()), UNNAMED)


def _samples(entries: list[_Entry], categories: Categories, source: Source) -> list[Sample]:
    tables = {
        name: categories.table(name, masks)
        for name, masks in group_by((entry.object, entry.parts) for entry in entries).items()
    }
    whole_table, samples = _whole_table(entries, categories.background), []
    for entry in entries:
        with collecting(source.errors):
            categories.check(entry.parts)
            if entry.whole:
                _check_whole(entry.whole, whole_table)
            masks = IdMasks(entry.parts, tables[entry.object], entry.whole, whole_table)
            parts = frozenset(int(p) for p in masks.part_table[list(entry.parts.counts)] if p >= 0)
            samples.append(
                Sample(entry.name, entry.photo, entry.object, masks, parts, origin=entry.parts.file)
            )
    return samples


def _whole_table(entries: list[_Entry], part_background: int) -> NDArray[np.int8]:
    """Tabulate the value of a whole mask -> 1 object, 0 background, -1 ignore.

    No file states the whole masks' background id, and a user's tree may list other objects
    than they do. It is the value that most often lies under the part masks' background.
    """
    votes: Counter[int] = Counter()
    for entry in entries:
        votes.update({w: n for (part, w), n in entry.overlap.items() if part == part_background})
    values = {value for entry in entries if entry.whole for value in entry.whole.counts}
    table = np.ones(65536, dtype=np.int8)
    if not votes:
        table[list(WHITE)] = -1 if values - WHITE - {0} else 1
        return table
    background = votes.most_common(1)[0][0]
    if background:
        table[background:] = _UNKNOWN
    if values - WHITE - {background}:  # not a black and white mask
        table[list(WHITE) if max(values - {65535}) <= 255 else 65535] = -1
    else:
        table[list(WHITE)] = 1
    table[background] = 0
    return table


def _check_whole(mask: IdMap, table: NDArray[np.int8]) -> None:
    if unknown := [value for value in mask.counts if table[value] == _UNKNOWN]:
        raise UserError(
            f"{mask.file} holds the unknown ids {listed(unknown)}. Objects lie "
            f"below the background id, {np.flatnonzero(table == 0)[0]}. Mend it."
        )
