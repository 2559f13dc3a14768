"""Where the photos contradict their tree."""

import numpy as np
from numpy.typing import NDArray

from .tree import Concept, ConceptTree

MAX_FINDINGS = 20
_ABSENT_BELOW, _PRESENT_FROM = 0.25, 0.75
_LEAST_LACKING, _LEAST_HAVING = 0.2, 0.5  # A tree need not list all that a class has.
_UNREAD = 0.7  # If more lack it, the fault is as likely the model's as the tree's.


def contradictions(
    tree: ConceptTree,
    scores: NDArray[np.floating],
    visible: NDArray[np.bool_],
    labels: NDArray[np.int64],
) -> list[str]:
    """Say which classes often lack a concept that they own, or show one that they do not.

    Args:
        scores: (n, K) for the training photos. Only those that are `visible` count.
    """
    found, typical = [], tree.weights.clip(max=1)  # The share of a class that has the concept.
    for label, name in enumerate(tree.objects):
        own, shown, owned = scores[labels == label], visible[labels == label], tree.ownership[label]
        against = (shown & np.where(owned, own < _ABSENT_BELOW, own >= _PRESENT_FROM)).sum(axis=0)
        shares = np.where(owned, 1 - typical[label] + _LEAST_LACKING, _LEAST_HAVING)
        least = np.maximum(len(own) * shares, 2)
        for k in np.flatnonzero(against >= least):
            share = against[k] / len(own)
            unread = owned[k] and share > _UNREAD
            words = _lacking(tree.concepts[k]) if owned[k] else _having(tree.concepts[k])
            words += ", or the model cannot read it" if unread else ""
            sentence = f"{against[k]} of {len(own)} {name} photos {words}."
            found.append((not owned[k], unread, -share, sentence))
    sentences = [sentence for *_, sentence in sorted(found)]
    more = len(sentences) - MAX_FINDINGS
    return sentences[:MAX_FINDINGS] + [f"There are {more} more."] * (more > 0)


def _lacking(concept: Concept) -> str:
    if " " in concept.attribute:
        return f'do not show "{concept.name}"'
    return " ".join(filter(None, ["have no", concept.attribute, concept.part]))


def _having(concept: Concept) -> str:
    return f'show "{concept.name}", which the tree does not give that class'
