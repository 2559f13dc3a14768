"""From a batch's groundings to plain arrays, by one copy to the host."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.models.heads.base import BaseHead
from oacbm_mm.structures.grounding import Grounding
from oacbm_mm.structures.rule import DecisionRule


def readings(
    groundings: Iterable[Grounding], head: BaseHead, rule: DecisionRule | None, tree: ConceptTree
) -> Iterator[dict[str, Any]]:
    """Yield what the model measured of each object, as arguments of its `Explanation`.

    Its arrays are its own, so that it does not hold its batch in memory.
    """
    wanted = [_wanted(grounding, head, rule) for grounding in groundings]
    arrays = iter(to_host([values for some in wanted for values in some.values()]))
    for some in wanted:
        batch = {name: next(arrays) for name in some}
        map_of = batch.pop("map_of").astype(np.int64)
        for row in range(len(batch["scores"])):
            reading = {name: values[row].copy() for name, values in batch.items()}
            by_part = np.zeros(len(tree.parts), dtype=np.float32)
            np.fmax.at(by_part, tree.part_of, reading["visibility"])
            if "measured_familiarity" in reading:
                reading["measured_familiarity"] = reading["measured_familiarity"].item()
            yield reading | {"map_of": map_of, "visibility": by_part}


def _wanted(grounding: Grounding, head: BaseHead, rule: DecisionRule | None) -> dict[str, Tensor]:
    objects, parts, scores = grounding.objects, grounding.parts, grounding.scores
    map_of = parts.concept_to_map
    wanted = {
        "scores": scores.under(head.readout),
        "maps": parts.maps,
        "map_of": map_of,
        "object_mask": objects.masks[:, 0],
        "kind_mask": None if objects.kind_masks is None else objects.kind_masks[:, 0],
        # For each concept, its part's factor in the score, or else its map's presence.
        "visibility": parts.presence[:, map_of] if scores.visibility is None else scores.visibility,
        "measured_familiarity": None if rule is None else head.familiarity_of(grounding, rule),
    }
    return {name: values for name, values in wanted.items() if values is not None}


def to_host(tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Bring them over as float32 in one piece, since each copy waits for the device."""
    joined = torch.cat([values.flatten().float() for values in tensors]).cpu().numpy()
    pieces = np.split(joined, np.cumsum([values.numel() for values in tensors])[:-1])
    return [piece.reshape(values.shape) for piece, values in zip(pieces, tensors, strict=True)]
