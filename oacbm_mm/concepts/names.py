"""Matching the names that people give to folders, categories, objects and parts."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

Id = TypeVar("Id")

UNNAMED = "object"
"""The name of the one object of data that names none."""
FOREGROUND = "foreground"
"""The name of the one part of masks that name none."""


def name_key(text: str) -> str:
    """Normalise a name for comparison: no case, width or final stop; one space for `_` or `-`.

    >>> name_key(" Golden_Retriever") == name_key("golden-retriever")
    True
    """
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", text).casefold())
    folded = folded.strip().removesuffix(".") or folded
    return " ".join(folded.replace("_", " ").replace("-", " ").split())


def unnumbered(name: str) -> str:
    """Drop the number that a list gives a class. A decimal number is a part of the name.

    >>> unnumbered("001.Albatross"), unnumbered("2.5_inch_screw")
    ('Albatross', '2.5_inch_screw')
    """
    return re.sub(r"^\d+\.(?=\D)", "", name)


def nearest_names(name: str, choices: Iterable[str], n: int = 3) -> list[str]:
    """Return the `n` choices most like `name`, best first, for a "did you mean" message.

    >>> nearest_names("Weel", ["door", "wheel", "roof"], n=1)
    ['wheel']
    """
    by_key: dict[str, str] = {}
    for choice in choices:
        by_key.setdefault(name_key(choice), choice)
    return [by_key[key] for key in difflib.get_close_matches(name_key(name), by_key, n, cutoff=0)]


def distinct_ids(objects: Sequence[str], ids: Sequence[str] | None = None) -> list[str]:
    """Fill the gaps in `ids`: nothing for a unique name, and `NAME#2` for a repeated one."""
    totals, met = Counter(map(name_key, objects)), Counter[str]()
    result = []
    for name, given in zip(objects, ids or [""] * len(objects), strict=True):
        met[key := name_key(name)] += 1
        result.append(given or (f"{name}#{met[key]}" if totals[key] > 1 else ""))
    return result


def part_owners(categories: Mapping[Id, tuple[str, str]]) -> dict[Id, str]:
    """Find the parts among COCO's (name, supercategory) pairs, each with its object or "".

    An object takes its first spelling.

    >>> part_owners({1: ("car", "car"), 2: ("wheel", "car"), 3: ("sign", "none")})
    {2: 'car', 3: ''}
    """
    first = {name_key(owner): owner.strip() for _, owner in [*categories.values()][::-1]}
    owners = {
        key: "" if name_key(owner) in ("none", name_key(name)) else first[name_key(owner)]
        for key, (name, owner) in categories.items()
    }
    objects = {name_key(owner) for owner in owners.values() if owner}
    return {key: one for key, one in owners.items() if name_key(categories[key][0]) not in objects}


def part_name(category: str, supercategory: str) -> str:
    """Strip the object from a COCO category's name. PartImageNet spells tyre as "Tier".

    >>> part_name("Car Tier", "Car"), part_name("door door frame", "door")
    ('tyre', 'door frame')
    """
    name, owner = name_key(category), name_key(supercategory)
    if not owner or not name.startswith(f"{owner} "):
        return category.strip()
    name = name.removeprefix(f"{owner} ")
    return "tyre" if name == "tier" and owner in ("car", "bicycle") else name
