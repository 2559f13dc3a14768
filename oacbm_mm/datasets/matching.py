"""Finding the tree's object for a class name, a folder or a file name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from oacbm_mm.concepts.names import name_key, nearest_names, unnumbered
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by


def match_objects(names: Sequence[str], tree: ConceptTree) -> list[str | None]:
    """Find the id in the tree of each class, or None. Unused objects are matched too.

    A class matches by id or name, then without a leading number ("001."), then by each of its
    synonyms between commas. Several classes and as many objects of one name pair up in order.
    """
    objects = {row.object_id: row.object for row in tree.rows if row.object}
    counts = Counter(names)
    matches = [name if name in objects and counts[name] == 1 else None for name in names]
    taken = set(matches)
    free = {object_id: name for object_id, name in objects.items() if object_id not in taken}
    by_key = group_by((key, i) for i in free for key in {name_key(i), name_key(free[i])})
    claims: dict[str, list[tuple[int, int]]] = {}
    for number, name in enumerate(names):
        found = [(rank, key) for rank, key in enumerate(_spellings(name)) if key in by_key]
        if found and matches[number] is None:
            claims.setdefault(found[0][1], []).append((found[0][0], number))
    for key, claimants in claims.items():
        if len(claimants) > len(by_key[key]):
            claimants = [claim for claim in claimants if claim[0] == min(claimants)[0]]
        if len(claimants) == len(by_key[key]):
            for (_, number), object_id in zip(claimants, by_key[key], strict=True):
                matches[number] = object_id
    return matches


def unmatched_object(name: str, where: object, tree: ConceptTree) -> str:
    """Word the error for a class that `match_objects` did not find."""
    return (
        f"{where} has the class {name!r}, which matches no single object of {tree.source} "
        f"(nearest: {', '.join(nearest_names(name, tree.objects)) or 'none'}). Add rows with that "
        "name as the object or its id; give them the split `unused` to skip the class."
    )


def object_names(tree: ConceptTree | None) -> dict[str, str]:
    """Collect every name and id of the tree's objects, by its `name_key`."""
    return {
        name_key(n): n for row in (tree.rows if tree else ()) for n in (row.object, row.id) if n
    }


def class_in_path(name: str, known: Mapping[str, str]) -> str | None:
    """Find the known class, or else the synset, that starts the file's name or is a folder of it.

    >>> class_in_path("pool-table_17", {"pool table": "pool table"})
    'pool table'
    """
    *folders, stem = name.split("/")
    words = stem.split("_")
    labels = ["_".join(words[:n]) for n in range(len(words), 0, -1)] + folders[::-1]
    named = (known[key] for key in map(name_key, labels) if key in known)
    synsets = (label for label in labels if re.fullmatch(r"n\d{8}", label))
    return next(named, None) or next(synsets, None)


def _spellings(name: str) -> list[str]:
    bare = unnumbered(name)
    return [name_key(text) for text in (name, bare, *bare.split(","))]
