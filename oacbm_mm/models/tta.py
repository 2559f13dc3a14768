"""Test-time augmentation: the mean of a grounding and that of the mirrored photo."""

from dataclasses import replace
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike

from oacbm_mm.concepts.mirror import mirror_concepts
from oacbm_mm.structures.grounding import Grounding

T = TypeVar("T", bound=Any)


def mean_with_mirror(own: Grounding, mirrored: Grounding) -> Grounding:
    """Left and right change places in the mirror. What has no twin keeps its own values."""
    queries, concepts = own.parts.queries.twins(), mirror_concepts(own.vocabulary.tree)
    return replace(
        own,
        objects=_mean(own.objects, mirrored.objects, [0], "masks", "mask_logits"),
        parts=_mean(own.parts, mirrored.parts, queries, "log_probs", "maps", "presence"),
        scores=_mean(
            own.scores, mirrored.scores, concepts, "patch", "cls", "attributes", "visibility"
        ),
    )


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
