"""The categories of the mask layout: which mask value is which part of which object."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from oacbm_mm.concepts.names import name_key, part_name
from oacbm_mm.datasets.layouts.files import Label, Schema, parse, read_json
from oacbm_mm.datasets.layouts.regions import IdMap
from oacbm_mm.datasets.layouts.source import BACKGROUND, IGNORE
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.photos import is_hidden

WHITE = frozenset({255, 65535})  # ignore, unless a mask is black and white


class _Category(Schema):
    id: int
    name: Label
    supercategory: str | None = None


class _File(Schema):
    categories: list[_Category] = Field(min_length=1, max_length=65534)


@dataclass(frozen=True)
class Categories:
    """`part_of` (a number in `parts`) and `owners` (the super-category) go by mask value."""

    file: Path
    parts: tuple[str, ...]
    part_of: dict[int, int]
    owners: dict[int, str]
    background: int

    @cached_property
    def owners_by_key(self) -> dict[str, str]:
        return {name_key(owner): owner for owner in self.owners.values() if owner}

    def fitted_to(self, values: set[int]) -> "Categories":
        """Take masks whose `values` are only black and white as background and the one part."""
        if not values & WHITE or values - WHITE - {0}:
            return self
        if len(self.owners) > 1:
            raise UserError(
                f"The masks beside {self.file} hold only black and white, but it lists "
                f"{len(self.owners)} categories. Save masks whose values are the category ids."
            )
        owners = dict.fromkeys(WHITE, next(iter(self.owners.values())))
        return replace(self, part_of=dict.fromkeys(WHITE, 0), owners=owners, background=0)

    def owners_in(self, mask: IdMap) -> list[str]:
        """List the super-categories in a mask, the one with most pixels first."""
        pixels: Counter[str] = Counter()
        for value, count in mask.counts.items():
            pixels[self.owners.get(value, "")] += count
        return [owner for owner, _ in pixels.most_common() if owner]

    def table(self, name: str, masks: Iterable[IdMap]) -> NDArray[np.int32]:
        """Tabulate mask value -> part for a class. Parts of other super-categories are ignored.

        The class's super-category is the one of its name, or else that of most of its `masks`.
        """
        votes = Counter(owner for mask in masks for owner in self.owners_in(mask)[:1])
        voted = max(sorted(votes), key=votes.__getitem__, default="")
        owner = self.owners_by_key.get(name_key(name), voted)
        table = np.full(65536, IGNORE, dtype=np.int32)
        table[self.background] = BACKGROUND
        for value, part in self.part_of.items():
            if self.owners[value] in ("", owner):
                table[value] = part
        return table

    def check(self, mask: IdMap) -> None:
        if unknown := sorted(mask.counts.keys() - self.part_of.keys() - WHITE - {self.background}):
            raise UserError(
                f"{mask.file} holds the unknown ids {listed(unknown)}. {self.file} has the "
                f"categories {min(self.part_of)}..{max(self.part_of)}, with background "
                f"{self.background} and ignore {255 if len(self.part_of) < 255 else 65535}. "
                "Mend the mask or the list."
            )


def read_categories(folder: Path) -> Categories:
    """Read `<folder>/<its name>.json`, or the only JSON file in the folder."""
    file = folder / f"{folder.name}.json"
    others = [path for path in folder.glob("*.json") if not is_hidden(path.name)]
    if not file.is_file() and len(others) == 1:
        file = others[0]
    entries = parse(_File, read_json(file), file, "COCO").categories
    entries.sort(key=lambda entry: entry.id)
    ids = [entry.id for entry in entries]
    if ids[0] not in (0, 1) or ids != list(range(ids[0], ids[0] + len(ids))):
        raise UserError(
            f"{file} has the category ids {listed(ids, 10)}. Number them from 0 without gaps "
            "(the next id is background), or from 1 (0 is background)."
        )
    stated = {entry.id: (entry.supercategory or "").strip() for entry in entries}
    first = {name_key(owner): owner for owner in reversed(stated.values())}
    owners = {value: first[name_key(owner)] for value, owner in stated.items()}
    names = {entry.id: part_name(entry.name, owners[entry.id]) for entry in entries}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
    part_of = {value: numbers[name] for value, name in names.items()}
    return Categories(file, tuple(numbers), part_of, owners, 0 if ids[0] else len(ids))
