"""What each stage makes of the objects in a batch of photos.

Axes: N objects, K concepts, Q queries, M maps, H/W map cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.rows import Rows
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

READOUTS = ("patch", "cls", "patch_guided")

T = TypeVar("T", bound=Any)


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects of a batch, whether a mask head found them or a user gave them.

    Attributes:
        masks: (N, 1, ., .) the object mask M in 0..1, over the whole photo.
        mask_logits: (N, 1, ., .) if a mask head found them.
        image_index: (N,) the photo that each object is in. None for one object a photo.
        kind_masks: (N, 1, ., .) all objects of the kind, if a mask head marked all and kept one.
    """

    masks: Tensor
    mask_logits: Tensor | None = None
    image_index: Tensor | None = None
    kind_masks: Tensor | None = None

    @classmethod
    def whole_photos(cls, features: ImageFeatures) -> "Objects":
        return cls(torch.ones_like(features.pixels[:, :1, :1, :1]))

    def __getitem__(self, index: int) -> "Objects":
        """One object, as a list of one that still knows its photo."""
        photos = torch.arange(len(self.masks)) if self.image_index is None else self.image_index
        fields = "masks", "mask_logits", "image_index", "kind_masks"
        return _take(replace(self, image_index=photos), index, *fields)


@dataclass(frozen=True, eq=False)
class PartMaps:
    """Where on each object each query is. Unless some were pruned, map m is that of query m.

    Attributes:
        logits: (N, Q + 1, H, W) from the neck. The last stands for anything else.
        log_probs: (N, M, H, W) the log-probability that a pixel is each map's.
        maps: (N, M, H, W) the probabilities times the object mask: what is shown, and what is read.
        presence: (N, M) each map, pooled.
        query_to_map: (Q,) pruned queries share the last map.
        active: (M,) false for a map that is empty because its query was hidden or pruned.
        log_shares: (N, M, H, W) what label maps compare, where it is not `log_probs`.
    """

    queries: Queries
    logits: Tensor
    log_probs: Tensor
    maps: Tensor
    presence: Tensor
    query_to_map: Tensor
    active: Tensor
    log_shares: Tensor | None = None

    @property
    def concept_to_map(self) -> Tensor:
        """(K,) the map that shows each concept."""
        return self.query_to_map[self.queries.concept_to_query]

    @property
    def mapped(self) -> Tensor:
        """(K,) true for each concept whose map is active."""
        return self.active[self.concept_to_map]


@dataclass(frozen=True, eq=False)
class ConceptScores(Rows):
    """How much of each concept each object has, as (N, K) in 0..1.

    Attributes:
        patch: Read from the concept's map, and from nothing else.
        cls: Read from the whole photo's embedding.
        attributes: Each attribute's probability given its part, from a factorised reader.
        visibility: How far each concept's part is in view, likewise. `patch` is the two's product.
    """

    patch: Tensor
    cls: Tensor
    attributes: Tensor | None = None
    visibility: Tensor | None = None

    def under(self, readout: str) -> Tensor:
        """The scores under one of `READOUTS`."""
        return self.cls * self.patch if readout == "patch_guided" else getattr(self, readout)


@dataclass(frozen=True, eq=False)
class Grounding:
    """Each stage's result, with one row an object. `features` are those of the object's photo."""

    features: ImageFeatures
    vocabulary: Vocabulary
    objects: Objects
    parts: PartMaps
    scores: ConceptScores

    def __len__(self) -> int:
        return len(self.parts.maps)

    def __iter__(self) -> Iterator["Grounding"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> "Grounding":
        """One object, as a list of one in a photo of its own."""
        return Grounding(
            self.features[index : index + 1],
            self.vocabulary,
            replace(self.objects[index], image_index=None),
            _take(self.parts, index, "logits", "log_probs", "maps", "presence", "log_shares"),
            self.scores[index : index + 1],
        )


def _take(value: T, index: int, *names: str) -> T:
    """Keep one row of each of these fields."""
    fields = {name: rows for name in names if (rows := getattr(value, name)) is not None}
    return replace(value, **{name: rows[index : index + 1] for name, rows in fields.items()})
