"""The categories of the mask layout: which mask value is which part of which object."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import Field

from oacbm_mm.concepts.names import name_key, part_name
from oacbm_mm.datasets.layouts.files import Label, Record, parse, read_json
from oacbm_mm.datasets.layouts.source import listed
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import is_hidden


class _Category(Record):
    id: int
    name: Label
    supercategory: str | None = None


class _File(Record):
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

    def binary(self) -> "Categories":
        """The single category as white on black."""
        (owner,) = self.owners.values()
        owners = {255: owner, 65535: owner}
        return replace(self, part_of=dict.fromkeys(owners, 0), owners=owners, background=0)

    def check(self, mask: Path, values: Iterable[int]) -> None:
        others = (self.background, 255, 65535)
        if unknown := [v for v in values if v not in self.part_of and v not in others]:
            raise UserError(
                f"{mask} holds the unknown ids {listed(unknown)}. {self.file} has the categories "
                f"{min(self.part_of)}..{max(self.part_of)}, with background {self.background} and "
                f"ignore {255 if len(self.part_of) < 255 else 65535}. Mend the mask or the list."
            )


def read_categories(folder: Path) -> Categories:
    """From `<folder>/<its name>.json`, or from the only JSON file in the folder."""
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
    owners = {entry.id: (entry.supercategory or "").strip() for entry in entries}
    names = {entry.id: part_name(entry.name, owners[entry.id]) for entry in entries}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
    part_of = {value: numbers[name] for value, name in names.items()}
    return Categories(file, tuple(numbers), part_of, owners, 0 if ids[0] else len(ids))
