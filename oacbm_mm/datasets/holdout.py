"""Seeded slices of a split, for validating on photos that training has not seen."""

import hashlib
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, cast

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by, in_turn
from oacbm_mm.errors import UserError

HoldoutConfig = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


@dataclass(frozen=True)
class Holdout:
    """Hold `fraction` of each class out, and take either that slice or the rest."""

    fraction: float = 0.1
    seed: int = 0
    take: str = "rest"

    def select(
        self,
        names: Sequence[str],
        classes: Sequence[Hashable],
        marked: Collection[str] = (),
        groups: Sequence[Hashable] | None = None,
    ) -> list[bool]:
        """Tell which samples are taken, from their photos' names and classes, in any order.

        The samples of one of `groups`, by default of one photo, stay together, and go with the
        rarest of their classes. No class loses its last photo. Where groups have one class each, a
        class of two or more has at least one on each side. The `marked` photos are the last held.
        """
        keys = names if groups is None else groups
        members = group_by(zip(keys, zip(names, classes, strict=True), strict=True))
        sizes = {group: Counter(key for _, key in set(some)) for group, some in members.items()}
        order = {
            group: (any(name in marked for name, _ in some), self._rank(min(n for n, _ in some)))
            for group, some in members.items()
        }
        counts = Counter(key for size in sizes.values() for key in size.elements())
        rarity = {key: (count, str(key)) for key, count in counts.items()}
        by_class = group_by((min(sizes[g], key=rarity.__getitem__), g) for g in members)
        held, left = set(), counts.copy()
        for key in sorted(by_class, key=rarity.__getitem__):
            wanted = max(1, round(self.fraction * counts[key])) if self.fraction else 0
            # A group that alone is over twice the slice is a last resort, the smallest first.
            turns = {g: (max(sizes[g][key], 2 * wanted), order[g]) for g in by_class[key]}
            for group in sorted(turns, key=turns.__getitem__):
                size, taken = sizes[group], counts[key] - left[key]
                is_wanted = taken + (size[key] / 2 if taken else 0) < wanted
                if is_wanted and all(left[other] > count for other, count in size.items()):
                    held.add(group)
                    left.subtract(size)
        return [(group in held) == (self.take == "held") for group in keys]

    def _rank(self, name: str) -> bytes:
        return hashlib.sha256(f"{self.seed}:{name}".encode(errors="surrogateescape")).digest()


def parse_holdouts(config: HoldoutConfig) -> list[Holdout]:
    """Parse the steps of a data set's `holdout` setting: one dict, or a list to apply in turn."""
    if config is None:
        return []
    steps = []
    for step in config if isinstance(config, list | tuple) else [config]:
        try:
            holdout = Holdout(**cast(Any, step))
            valid = 0 <= holdout.fraction < 1 and holdout.take in ("rest", "held")
        except TypeError:
            valid = False
        if not valid:
            raise UserError(
                f"holdout is {step!r}. Write dict(fraction=0.1, seed=0, take='rest'), with a "
                "fraction from 0 to below 1, and take 'rest' or 'held'."
            )
        steps.append(holdout)
    return steps


def few_of_each(dataset: Any, count: int | None) -> list[int]:
    """Pick the numbers of a seeded `count` photos from the classes in turn. None picks all."""
    shuffled = Random(0).sample(range(len(dataset)), len(dataset))
    classes = group_by((dataset.get_data_info(n).get("gt_label"), n) for n in shuffled)
    return sorted(in_turn(classes.values())[:count])


def mark_unseen(tree: ConceptTree, names: Sequence[str]) -> ConceptTree:
    """Make these seen objects unseen, and the tree's own unseen objects unused."""
    seen = {(row.object, row.object_id) for row in tree.rows if row.split == "seen"}
    chosen = set()
    for name in [names] if isinstance(names, str) else names:
        found = {pair[1] for pair in seen if name_key(name) in map(name_key, pair)}
        if not found:
            raise UserError(
                f"unseen_objects names {name!r}, which is no seen object of {tree.source}. "
                "Name objects whose split is seen."
            )
        chosen |= found
    rows = [
        replace(row, split="unseen" if row.object_id in chosen else "seen")
        if row.split == "seen"
        else replace(row, split="unused")
        for row in tree.rows
    ]
    return ConceptTree(rows, tree.source)
