"""A table's column of concept labels: what its cells say, and which concepts its heading names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.tree import WHOLE, ConceptTree
from oacbm_mm.datasets.grouping import group_by

YES, NO, MINUS = "yes", "no", "-1"
_MINUS_SIGN = "\u2212"
_WORDS = {
    **dict.fromkeys(("1", "y", "true", "t", "present", "x", "\u2713", "\u2714"), YES),
    **dict.fromkeys(("0", "n", "false", "f", "absent"), NO),
}
UNKNOWN = frozenset({"", "?", "na", "nan", "n/a", "#n/a", "null", "unknown", "uncertain"})


@lru_cache(maxsize=4096)
def cell_key(cell: str) -> str:
    """Normalise a cell, or a tree's value, for comparison.

    >>> [cell_key(cell) for cell in ("TRUE", "0.0", "-1,0", "Light_blue", "-")]
    ['yes', 'no', '-1', 'light blue', '']
    """
    try:
        key = f"{float(cell.replace(',', '.').replace(_MINUS_SIGN, '-')) + 0:.15g}"
    except ValueError:
        key = name_key(cell)
    return _WORDS.get(key, key)


def column_key(name: str) -> str:
    """Normalise a heading, or a name in a tree, for comparison."""
    return re.sub(r"[\s:.]", "", name_key(name))


@dataclass(frozen=True, eq=False)
class ConceptColumn:
    """One column of a table.

    Attributes:
        photos: The absolute path of each row's photo.
        cells: Each row's cell, as it is written.
        has_zeros: Whether a yes/no column of its table says no outright. Then -1 is "uncertain",
            as in CheXpert, and otherwise "no", as in CelebA.
    """

    file: Path
    heading: str
    photos: Sequence[str]
    cells: Sequence[str]
    has_zeros: bool = False

    @cached_property
    def values(self) -> dict[str, str]:
        """The first spelling of each distinct cell that is known, by its `cell_key`."""
        spellings = group_by((cell_key(cell), cell) for cell in dict.fromkeys(self.cells))
        return {key: some[0] for key, some in spellings.items() if key not in UNKNOWN}

    @property
    def is_binary(self) -> bool:
        return self.values.keys() <= {YES, NO, MINUS}


class Headings:
    """The headings that name concepts of a tree, as lists of their numbers by `column_key`.

    Attributes:
        facets: Those of columns of categories: `shape`, or `nucleus shape` for one part's.
        concepts: Those of yes/no columns: `nucleus: round`, an attribute of the whole, or a part
            that stands alone or has one concept.
    """

    def __init__(self, tree: ConceptTree) -> None:
        numbered = list(enumerate(tree.concepts))
        self.facets = _by_key([(c.part + c.facet, k) for k, c in numbered if c.facet])
        self.facets |= _by_key([(c.facet, k) for k, c in numbered])
        parts = _by_key([(c.part, k) for k, c in numbered])
        self.concepts = {key: some for key, some in parts.items() if len(some) == 1}
        self.concepts |= _by_key([(c.attribute, k) for k, c in numbered if c.part == WHOLE])
        self.concepts |= _by_key([(c.name, k) for k, c in numbered])

    def __contains__(self, heading: str) -> bool:
        return column_key(heading) in self.facets or column_key(heading) in self.concepts


def _by_key(pairs: Sequence[tuple[str, int]]) -> dict[str, list[int]]:
    return dict(group_by((column_key(name), number) for name, number in pairs if name))
