"""Which attributes name a plain colour."""

from functools import lru_cache

from .tree import Concept
from .words import words

COLOURS = (
    *("black", "grey", "white", "brown", "buff", "rufous", "olive"),
    *("red", "orange", "yellow", "green", "blue", "purple", "pink", "iridescent"),
)
_ALIKE = {
    **dict.fromkeys(("beige", "tan"), "buff"),
    **dict.fromkeys(("rust", "rusty", "chestnut"), "rufous"),
    **dict.fromkeys(("violet", "lilac", "mauve"), "purple"),
    **dict.fromkeys(("scarlet", "crimson"), "red"),
    **dict.fromkeys(("gold", "golden"), "yellow"),
    "silver": "grey",
}
_NAMES = {words(name)[0]: _ALIKE.get(name, name) for name in (*COLOURS, *_ALIKE)}
_FILLERS = frozenset(words("above below bright plain colour color coloured colored"))


@lru_cache(maxsize=2**16)
def colour_of(concept: Concept) -> str:
    """Return the one of `COLOURS` that the attribute names and says no more than, or "".

    >>> [colour_of(Concept("tail", one)) for one in ("Gray", "blue above", "black-spotted")]
    ['grey', 'blue', '']
    """
    telling = [word for word in words(concept.attribute) if word not in _FILLERS]
    return _NAMES.get(telling[0], "") if len(telling) == 1 else ""
