"""The PartImageNet_Seg layout: photos, one PNG of part ids each, and whole-object PNGs."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts.categories import Categories, read_categories
from oacbm_mm.datasets.layouts.id_masks import IdMasks, MaskCounts, count_masks, whole_table
from oacbm_mm.datasets.layouts.source import (
    BACKGROUND,
    IGNORE,
    UNNAMED,
    Sample,
    Source,
    choose_split,
    listed,
    photo_names,
)
from oacbm_mm.datasets.matching import class_in_path, object_names
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import find_files, find_photos, subfolders
from oacbm_mm.io.progress import progress


@dataclass
class _Entry:
    name: str
    photo: Path
    object: str | None
    masks: MaskCounts


def find_root(path: Path) -> Path | None:
    """`path` or its PartImageNet folder, whichever holds the layout."""
    roots = (path, path / "PartImageNet")
    return next(
        (r for r in roots if (r / "images").is_dir() and (r / "annotations").is_dir()), None
    )


def read_partseg(path: Path, split: str | None = None, tree: ConceptTree | None = None) -> Source:
    """Read one split. `tree` tells which file names are classes, and which classes to skip."""
    root = find_root(path)
    if root is None:
        raise UserError(
            f"{path} has no images/ and annotations/ folders. Set data_root to a folder in the "
            "PartImageNet_Seg layout; `oacbm data prepare partimagenet` fetches PartImageNet."
        )
    source = Source("masks", root)
    source.splits = tuple(folder.name for folder in subfolders(root / "images"))
    source.split = choose_split(root / "images", source.splits, split)
    own = [file for file in (path / "concepts.csv", root / "concepts.csv") if file.is_file()]
    if own:
        source.own_tree = lambda: read_tree(own[0])
        tree = tree or read_tree(own[0])
    categories = read_categories(root / "annotations" / source.split)
    entries = _scan(source, source.split, categories, tree)
    categories = _as_binary(categories, entries)
    for entry in entries:
        entry.object = _object_of(entry, categories)
    if unknown := [entry.photo for entry in entries if entry.object is None]:
        source.notes.append(f"Skipped, as neither name nor mask tells a class: {listed(unknown)}.")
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
    if orphans := sorted(masks[name] for name in masks.keys() - set(names)):
        source.notes.append(f"Masks without a photo: {listed(orphans)}.")
    entries = []
    for name, photo in progress(list(zip(names, photos, strict=True)), f"Reading {folder}"):
        label = class_in_path(name, known)
        if label in unused:
            continue
        with source.collecting():
            if name not in masks:
                raise UserError(f"{photo} has no mask {folder / name}.png. Add it or remove both.")
            entries.append(_Entry(name, photo, label, count_masks(masks[name], wholes.get(name))))
    return entries


def _pngs(folder: Path) -> dict[str, Path]:
    files = find_files(folder, [".png"])
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def _as_binary(categories: Categories, entries: list[_Entry]) -> Categories:
    """Masks of one category that hold only black and white mean background and part."""
    values = {value for entry in entries for value in entry.masks.parts}
    if not values & {255, 65535} or not values <= {0, 255, 65535}:
        return categories
    if len(categories.part_of) > 1:
        raise UserError(
            f"The masks beside {categories.file} hold only black and white, but it lists "
            f"{len(categories.part_of)} categories. Save masks whose values are the category ids."
        )
    return categories.binary()


def _owner_shares(entry: _Entry, categories: Categories) -> Counter[str]:
    pixels: Counter[str] = Counter()
    for value, count in entry.masks.parts.items():
        if owner := categories.owners.get(value):
            pixels[owner] += count
    return pixels


def _object_of(entry: _Entry, categories: Categories) -> str | None:
    """The class in the file name, unless the mask's super-categories are classes and differ."""
    present = _owner_shares(entry, categories)
    owners = categories.owners_by_key
    if entry.object:
        owner = owners.get(name_key(entry.object))
        if owner is None or owner in present or not present:
            return owner or entry.object
    if present:
        return present.most_common(1)[0][0]
    return None if len(owners) > 1 else next(iter(owners.values()), UNNAMED)


def _samples(entries: list[_Entry], categories: Categories, source: Source) -> list[Sample]:
    votes: dict[str | None, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        votes[entry.object].update(
            owner for owner, _ in _owner_shares(entry, categories).most_common(1)
        )
    tables = {name: _table(categories, name, counts) for name, counts in votes.items()}
    whole = whole_table([entry.masks for entry in entries], categories.background)
    samples = []
    for entry in entries:
        with source.collecting():
            categories.check(entry.masks.part_file, entry.masks.parts)
            masks = IdMasks(entry.masks, tables[entry.object], whole)
            masks.check_whole()
            parts = frozenset(
                int(part) for part in masks.table[list(entry.masks.parts)] if part >= 0
            )
            name, file = entry.object or UNNAMED, entry.masks.part_file
            samples.append(Sample(entry.name, entry.photo, name, masks, parts, origin=file))
    return samples


def _table(categories: Categories, name: str | None, votes: Counter[str]) -> NDArray[np.int32]:
    """Mask value -> part, for one class. Parts of another super-category are ignored."""
    owner = categories.owners_by_key.get(name_key(name or ""))
    if owner is None and votes:
        owner = max(sorted(votes), key=votes.__getitem__)
    table = np.full(65536, IGNORE, dtype=np.int32)
    table[categories.background] = BACKGROUND
    for value, part in categories.part_of.items():
        if categories.owners[value] in ("", owner):
            table[value] = part
    return table
