"""Test-time augmentation: the mean of a grounding and that of the mirrored photo."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from oacbm_mm.concepts.mirror import has_side, mirror_concepts, mirror_parts
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.structures.grounding import Grounding

T = TypeVar("T", bound=Any)


def mean_with_mirror(own: Grounding, mirrored: Grounding, background: ConceptTree) -> Grounding:
    """Left and right change places in the mirror. What has no twin keeps its own values.

    Args:
        mirrored: Grounded with the background's concepts first, and then any others of `own`.
        background: Twins are sought here alone, so that none depends on what else was asked.
    """
    twins, every = mirror_concepts(background), mirrored.parts.queries
    concepts = _twins(_names(own), _names(mirrored), twins)
    twins = mirror_parts(background) if every.is_part_only.all() else twins
    queries = _twins(own.parts.queries.names, every.names, twins)
    return replace(
        own,
        objects=_mean(own.objects, mirrored.objects, [0], "masks", "mask_logits"),
        parts=_mean(
            own.parts, mirrored.parts, queries, "log_probs", "maps", "presence", "log_shares"
        ),
        scores=_mean(
            own.scores, mirrored.scores, concepts, "patch", "cls", "attributes", "visibility"
        ),
    )


def _names(grounding: Grounding) -> list[str]:
    return [concept.name for concept in grounding.vocabulary.tree.concepts]


def _twins(names: Sequence[str], among: Sequence[str], twins: NDArray[np.int64]) -> list[int]:
    """Find each name's mirror `among` those names, the first of which have these `twins`."""
    rows = zip(positions(names, among).tolist(), names, strict=True)
    return [
        int(twins[row]) if row < len(twins) else -1 if has_side(name) else row for row, name in rows
    ]


def _mean(own: T, mirrored: T, twins: ArrayLike, *fields: str) -> T:
    """Average these (N, C) or (N, C, H, W) fields. `twins` is each channel's mirror, or -1."""
    means = {}
    for name in fields:
        if (values := getattr(own, name)) is not None:
            twin = torch.as_tensor(twins, device=values.device)
            other = getattr(mirrored, name)[:, twin]
            if values.ndim == 4:
                other, twin = other.flip(-1), twin[:, None, None]
            means[name] = torch.where(twin >= 0, (values + other) / 2, values)
    return replace(own, **means)
