"""What a grounder sees in photos, before and after it is given a vocabulary."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.models.backbones.clip import TowerFeatures
from oacbm_mm.models.text_encoders.text_bank import Vocabulary

READOUTS = ("patch", "cls", "patch_guided")


@dataclass(frozen=True, eq=False)
class Encoded:
    """All that does not depend on the vocabulary.

    Attributes:
        photo: (B, 3, ., .) in about unit range, for finding edges.
        frozen: (B, D + G, h, w) both towers' features on one grid, each of unit variance.
        guidance: (B, G', h, w) what the neck and the mask head read.
    """

    towers: TowerFeatures
    photo: Tensor
    frozen: Tensor
    guidance: Tensor

    def of_photo(self, index: int) -> "Encoded":
        """As a batch of one."""
        rows = slice(index, index + 1)
        towers = TowerFeatures(*(features[rows] for features in self.towers))
        return Encoded(towers, self.photo[rows], self.frozen[rows], self.guidance[rows])


@dataclass(frozen=True, eq=False)
class Grounding:
    """Where each concept is, and how much of it. N counts maps: parts, or concepts if joint.

    Attributes:
        map_of: (K,) the map of each concept.
        logits: (B, N + 1, H, W) from the neck. The last stands for anything else.
        log_shares: (B, N, H, W) the log-probability that a pixel is each map's.
        mask_logits: (B, 1, H, W), or None for a model with no mask head.
        mask: (B, 1, H, W) the object mask M in 0..1.
        maps: (B, N, H, W) the probabilities times M: what is shown, and what is pooled.
        presence: (B, N) each map, pooled.
        attribute_logits: (B, K) read from each concept's map. None for joint queries.
        learned_attributes: Whether the grounder has detectors to train.
        patch_scores: (B, K) in 0..1: presence times the attribute's probability.
        cls_scores: (B, K) in 0..1, from the whole photo's embedding.
        pruned: Whether only the likely parts have a map. The others share the last, which is empty.
    """

    encoded: Encoded
    vocabulary: Vocabulary
    map_of: Tensor
    logits: Tensor
    log_shares: Tensor
    mask_logits: Tensor | None
    mask: Tensor
    maps: Tensor
    presence: Tensor
    attribute_logits: Tensor | None
    learned_attributes: bool
    patch_scores: Tensor
    cls_scores: Tensor
    pruned: bool = False

    def of_photo(self, index: int) -> "Grounding":
        """As a batch of one."""
        own: dict[str, Any] = {
            name: value[index : index + 1]
            for name, value in vars(self).items()
            if isinstance(value, Tensor) and name != "map_of"
        }
        return replace(self, encoded=self.encoded.of_photo(index), **own)

    @property
    def mapped(self) -> Tensor:
        """(K,) false for each concept whose part was pruned."""
        return self.map_of < self.maps.shape[1] - self.pruned

    def scores(self, readout: str) -> Tensor:
        """(B, K) under one of `READOUTS`."""
        if readout == "patch_guided":
            return self.cls_scores * self.patch_scores
        return self.patch_scores if readout == "patch" else self.cls_scores

    def with_fixed_presence(self) -> "Grounding":
        """The same values, but a loss on the scores moves only what reads the attributes."""
        presence = self.presence.detach()[:, self.map_of]
        scores = patch_scores(presence, self.attribute_logits, self.vocabulary.tree)
        return replace(self, patch_scores=scores)


def patch_scores(presence: Tensor, attribute_logits: Tensor | None, tree: ConceptTree) -> Tensor:
    """(B, K) each concept's presence, times its attribute's probability if that is read apart."""
    if attribute_logits is None:
        return presence
    bare = torch.as_tensor(tree.bare, device=presence.device)
    return presence * torch.where(bare, 1, attribute_logits.sigmoid())
