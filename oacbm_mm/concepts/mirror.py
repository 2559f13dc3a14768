"""What a horizontal flip does to labels: left and right change places."""

import re

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.tree import ConceptTree

_SIDE = re.compile(r"(?<![a-z])(left|right)(?![a-z])")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def mirror_parts(tree: ConceptTree) -> NDArray[np.int64]:
    """(R,) the part that each part becomes: itself, its twin, or -1 if it has a side but no twin.

    >>> from oacbm_mm.concepts.tree import Row
    >>> parts = ["left door", "hood", "right door", "left mirror"]
    >>> mirror_parts(ConceptTree(Row("car", part) for part in parts)).tolist()
    [2, 1, 0, -1]
    """
    keys = [_key(part) for part in tree.parts]
    index = {key: number for number, key in enumerate(keys)}
    twins = [n if _swap(key) == key else index.get(_swap(key), -1) for n, key in enumerate(keys)]
    return np.array(twins, dtype=np.int64)


def mirror_concepts(tree: ConceptTree) -> NDArray[np.int64]:
    """(K,) the concept that each becomes: its attribute on the mirrored part, or else -1.

    An attribute that names a side changes it too, where the tree has that wording.
    """
    parts = mirror_parts(tree)
    keys = [
        (int(part), _key(concept.attribute), concept.facet)
        for part, concept in zip(tree.part_of, tree.concepts, strict=True)
    ]
    index = {key: number for number, key in enumerate(keys)}
    twins = []
    for number, (part, attribute, facet) in enumerate(keys):
        twin = int(parts[part])
        same = number if twin == part else index.get((twin, attribute, facet), -1)
        swapped = _swap(attribute)
        twins.append(same if swapped == attribute else index.get((twin, swapped, facet), same))
    return np.array(twins, dtype=np.int64)


def has_side(name: str) -> bool:
    return bool(_SIDE.search(_key(name)))


def _key(name: str) -> str:
    return name_key(_CAMEL.sub(" ", name))


def _swap(key: str) -> str:
    return _SIDE.sub(lambda side: "right" if side[0] == "left" else "left", key)
