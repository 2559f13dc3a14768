"""The state of each concept on an object, its words, and the reasons for a class.

Every output takes these from here. The report gets the tables as data, and `wording.js` repeats the
functions, so that a slider can run them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import Concept, ConceptTree
from oacbm_mm.structures.rule import VISIBLE_FROM

PRESENT_FROM = 0.5
"""From this score on, a concept is more likely there than not."""
UNSURE = (0.4, 0.6)
"""A score in this half-open range is worded as neither present nor absent."""

_STATES = np.array(["absent", "unsure", "present", "not found", "unreadable"], dtype=object)

Words = dict[str, tuple[str, ...]]

# For a part alone, an attribute of one word, and one of several. The report stresses *this*. The
# state comes before the attribute, so that a caption which is cut short does not read as a finding.
WORDS: Words = {
    "present": ("*{part}*", *["{part}: *{attribute}*"] * 2),
    "unsure": ("{part}: *unsure* if there", *["{part}: *unsure* if {attribute}"] * 2),
    "absent": ("*no {part}*", "*no {attribute}* {part}", '{part}: *not* "{attribute}"'),
    "not found": (
        "{part}: *not found{where}*",
        *['{part}: *not found{where}* (looked for "{attribute}")'] * 2,
    ),
    "unreadable": ('*cannot be read:* "{part}"', *['*cannot be read:* "{part}: {attribute}"'] * 2),
}
_NO_DEFECT = WORDS | {"not found": ("*no {part}*",) * 3}
WHERE = " on this object"
"""Said where concepts are only grounded, since the rest of the photo was not searched."""
NO_REASON = {
    "unknown": "No reason is given: the scores of a photo that is none of the classes mean little.",
    "unreadable": "No reason can be given: the model can read none of its concepts.",
    "none": "No reason can be given: no concept speaks for this class by being present or absent.",
}


class Reason(NamedTuple):
    """One concept that speaks for a class.

    Attributes:
        concept: Its number in the tree.
        text: Such as "petal: purple", or "no yellow petal".
        evidence: What it adds to the logit, over an ordinary photo and the other classes.
        absent: Whether its score is under a half.
        state: A key of `WORDS`.
    """

    concept: int
    text: str
    evidence: float
    absent: bool
    state: str


def visible_concepts(
    tree: ConceptTree,
    scores: NDArray[np.float64],
    visibility: NDArray[np.floating],
    readable: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """(K,) whether each concept's part was found, from (K,) scores and the (R,) visibility.

    A correction or an ungrounded readout can set a score against the visibility. The score wins: a
    part is not there if it scores low itself, and is there if any of its concepts scores high.
    """
    found, likely = visibility >= VISIBLE_FROM, scores >= PRESENT_FROM
    found[tree.part_of[tree.is_part_only & readable & ~likely]] = False
    found[tree.part_of[likely]] = True
    return found[tree.part_of]


def concept_states(
    scores: NDArray[np.float64], visible: NDArray[np.bool_], readable: NDArray[np.bool_]
) -> tuple[str, ...]:
    """Give the key of `WORDS` that is true of each concept."""
    by_score = np.searchsorted(UNSURE, scores, side="right")
    return tuple(_STATES[np.where(readable, np.where(visible, by_score, 3), 4)])


def words_for(tree: ConceptTree) -> Words:
    """Give `WORDS`. Where a class is defined by absence, a missing part is itself a finding."""
    return _NO_DEFECT if tree.by_absence.any() else WORDS


def concept_text(concept: Concept, state: str, where: str = "", table: Words = WORDS) -> str:
    """Word a concept by its state.

    >>> for state in WORDS:
    ...     print(concept_text(Concept("petal", "yellow"), state))
    petal: yellow
    petal: unsure if yellow
    no yellow petal
    petal: not found (looked for "yellow")
    cannot be read: "petal: yellow"
    """
    words = table[state][bool(concept.attribute) + (" " in concept.attribute)]
    return words.replace("*", "").format(
        part=concept.part, attribute=concept.attribute, where=where
    )


def can_be_reason(state: str, score: float, ordinary: float) -> bool:
    """Tell whether a concept's words say why it has evidence.

    A white belly at 0.3, where 0.1 is ordinary, counts for the white-bellied classes. But the bird
    has none, and neither "belly: white" nor "no white belly" would be the reason.
    """
    if state in ("unreadable", "unsure"):
        return state == "unsure"
    return bool(score > ordinary) == (state == "present")
