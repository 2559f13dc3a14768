"""What the rest of the model may ask of a reader."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import columns
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

# Turns a difference of cosines into the logit of a concept that has no trained detector.
ZERO_SHOT_SCALE = 50.0


class BaseReader(BaseModule):
    """Chooses what the neck maps, and reads each concept's score from those maps.

    Args:
        in_channels: The width of `ImageFeatures.frozen`. A `Grounder` fills it in.
    """

    prunable = False
    """Whether its queries are parts, so that those of absent parts may be left out."""
    fits_detectors = False
    """Whether it learns from attribute labels in closed form."""

    def __init__(self, in_channels: int, init_cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(init_cfg)
        self.in_channels = in_channels

    def queries(self, vocabulary: Vocabulary) -> Queries:
        raise NotImplementedError

    def forward(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> ConceptScores:
        raise NotImplementedError

    def untrained(self, tree: ConceptTree, trained: TrainedTree) -> dict[str, list[str]]:
        """Name the tree's "parts" and "concepts" that are read zero-shot."""
        raise NotImplementedError

    def pixel_logits(
        self, grounding: Grounding, concept_ids: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """Return (N, n, H, W) logits of the (n,) concepts, whose argmax labels a pixel."""
        return columns(grounding.parts.log_probs, grounding.parts.concept_to_map[concept_ids])

    def start_training(self, tree: ConceptTree) -> None:
        """Forget what was fitted."""

    def loss(
        self, grounding: Grounding, targets: Tensor, labelled: bool, visible: Tensor | None
    ) -> Tensor | None:
        """Return the loss on attributes, or None if there is nothing to learn from them.

        Args:
            targets: (N, K) in 0..1, or -1 where unknown.
            labelled: Whether those are attribute labels, and not only what each class owns.
            visible: (N, K) whether each concept's part can be seen, if labels tell.
        """
        return None


def cls_scores(pooled: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(N, K) how much better each concept fits (N, D) whole photos than its part's name alone."""
    whole, tree = F.normalize(pooled, dim=-1), vocabulary.tree
    concepts, parts = vocabulary.concepts.to(whole), vocabulary.parts.to(whole)
    part_only = torch.as_tensor(tree.is_part_only, device=whole.device)
    plain = columns(whole @ parts.T, tree.part_of)
    logits = ZERO_SHOT_SCALE * (whole @ concepts.T - ~part_only * plain)
    return at_most_one(logits.sigmoid(), tree)


def at_most_one(probabilities: Tensor, tree: ConceptTree) -> Tensor:
    """Condition (N, K) probabilities on at most one concept of each exclusive facet being true."""
    groups = tree.exclusive_groups
    if groups.max() < 0:
        return probabilities
    members = probabilities.new_tensor(groups[:, None] == np.unique(groups[groups >= 0]))
    odds = probabilities / (1 - probabilities).clamp(min=1e-3)
    exclusive = torch.as_tensor(groups >= 0, device=probabilities.device)
    return (odds / (1 + odds @ members @ members.T)).where(exclusive, probabilities)
