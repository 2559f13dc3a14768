"""From a batch's groundings to plain arrays, by one copy to the host."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.models.heads.base import BaseHead
from oacbm_mm.structures.grounding import Grounding
from oacbm_mm.structures.rule import DecisionRule


class Reading(NamedTuple):
    """What the model measured of one object. `Explanation` describes the fields."""

    scores: NDArray[np.float32]
    maps: NDArray[np.float32]
    map_of: NDArray[np.int64]
    object_mask: NDArray[np.float32]
    visibility: NDArray[np.float32]
    measured_familiarity: float | None


def readings(
    groundings: Iterable[Grounding], head: BaseHead, rule: DecisionRule | None, tree: ConceptTree
) -> Iterator[Reading]:
    """Yield each object's. Its arrays are its own, so that it does not hold its batch in memory."""
    wanted = [_wanted(grounding, head, rule) for grounding in groundings]
    arrays = iter(to_host([values for some in wanted for values in some]))
    for some in wanted:
        scores, maps, map_of, masks, by_concept, *familiarity = islice(arrays, len(some))
        map_of = map_of.astype(np.int64)
        for row in range(len(scores)):
            visibility = np.zeros(len(tree.parts), dtype=np.float32)
            np.fmax.at(visibility, tree.part_of, by_concept[row])
            measured = familiarity[0][row].item() if familiarity else None
            yield Reading(
                scores[row].copy(),
                maps[row].copy(),
                map_of,
                masks[row].copy(),
                visibility,
                measured,
            )


def _wanted(grounding: Grounding, head: BaseHead, rule: DecisionRule | None) -> list[Tensor]:
    parts, scores, map_of = grounding.parts, grounding.scores, grounding.parts.concept_to_map
    # A part's factor in the scores, or else its presence.
    visibility = parts.presence[:, map_of] if scores.visibility is None else scores.visibility
    wanted = [scores.under(head.readout), parts.maps, map_of, grounding.objects.masks[:, 0]]
    familiarity = None if rule is None else head.familiarity_of(grounding, rule)
    return [*wanted, visibility] if familiarity is None else [*wanted, visibility, familiarity]


def to_host(tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Bring them over as float32 in one piece, since each copy waits for the device."""
    joined = torch.cat([values.flatten().float() for values in tensors]).cpu().numpy()
    pieces = np.split(joined, np.cumsum([values.numel() for values in tensors])[:-1])
    return [piece.reshape(values.shape) for piece, values in zip(pieces, tensors, strict=True)]
