"""Grouping items by a key, and taking from the groups in turn."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def group_by(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    """Collect the items of each key, in the order met. A key that was not met has none."""
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return groups


def in_turn(groups: Iterable[Iterable[Item]]) -> list[Item]:
    """List the first item of each group, then the second of each, and so on."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]
