"""The reasons for a class, ranked and put in words that are true of the photo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import Concept

PRESENT_FROM = 0.5
"""A concept is taken to be there from this score on."""


class Reason(NamedTuple):
    """One concept that speaks for a class.

    Attributes:
        concept: Its number in the tree.
        text: Such as "petal: purple", or "no yellow petal".
        evidence: What it adds to the logit, over an ordinary photo and the other classes.
        absent: Whether it speaks for the class by scoring lower than in an ordinary photo.
    """

    concept: int
    text: str
    evidence: float
    absent: bool


def ranked_reasons(
    concepts: Sequence[Concept],
    evidence: NDArray[np.float64],
    scores: NDArray[np.float64],
    ordinary: NDArray[np.float64],
    visible: NDArray[np.bool_],
) -> list[Reason]:
    """List the concepts of positive evidence, the strongest first. Each array is (K,)."""
    order = np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence > 0)]
    return [
        Reason(
            k,
            reason_text(concepts[k], scores[k], ordinary[k], visible[k]),
            float(evidence[k]),
            bool(scores[k] < ordinary[k]),
        )
        for k in order.tolist()
    ]


def reason_text(concept: Concept, score: float, ordinary: float, visible: bool = True) -> str:
    """Say what the score tells, claiming no more than it does. The report's `wording.js` does too.

    >>> yellow = Concept("petal", "yellow")
    >>> [reason_text(yellow, score, ordinary=0.3) for score in (0.9, 0.4, 0.1)]
    ['petal: yellow', 'petal: yellow (faint)', 'no yellow petal']
    >>> reason_text(Concept("petal", "many and narrow"), 0.1, ordinary=0.3)
    'petal: not many and narrow'
    >>> reason_text(yellow, 0, ordinary=0)
    'no yellow petal'
    """
    if score >= PRESENT_FROM:
        return concept.name if score >= ordinary else f"{concept.name} (weaker than usual)"
    if score > ordinary:
        return f"{concept.name} (faint)"
    if not visible and concept.attribute:
        return f"{concept.name} (part not visible)"
    if " " in concept.attribute:
        return f"{concept.part}: not {concept.attribute}"
    return " ".join(filter(None, ["no", concept.attribute, concept.part]))
