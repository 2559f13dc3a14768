"""The factorised reader that needs no attribute labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import columns, resize
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.models.readers.base import ZERO_SHOT_SCALE, BaseReader, cls_scores
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary


@register("MODELS")
class ZeroShotReader(BaseReader):
    """Asks the neck for one map a part, and reads attributes from the features under that map.

    A score is the part's presence times the attribute's probability. That comes from how much
    better the concept's text fits those features than the part's name alone.
    """

    prunable = True

    def queries(self, vocabulary: Vocabulary) -> Queries:
        return vocabulary.part_queries()

    def forward(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> ConceptScores:
        logits = self.attribute_logits(features, vocabulary, parts)
        presence = columns(parts.presence, parts.concept_to_map)
        scores = patch_scores(presence, logits, vocabulary.tree)
        return ConceptScores(scores, cls_scores(features, vocabulary), logits)

    def attribute_logits(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> Tensor:
        """(N, K), each from the features under its own part's map."""
        patches = features.frozen[:, : vocabulary.parts.shape[1]]
        return zero_shot_logits(pool_features(patches, parts.maps.detach()), vocabulary, parts)

    def untrained(self, tree: ConceptTree, trained: TrainedTree) -> dict[str, list[str]]:
        queries = set(trained.value["queries"])
        new = zip(tree.concepts, trained.untrained(tree).tolist(), strict=True)
        return {
            "parts": [part for part in tree.parts if part not in queries],
            "concepts": [one.name for one, is_new in new if is_new and one.attribute],
        }

    def pixel_logits(
        self, grounding: Grounding, among: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """Add each attribute's evidence to its part's log-probability."""
        log_probs = super().pixel_logits(grounding, among, scale, pooling)
        if grounding.vocabulary.tree.is_part_only.all():
            return log_probs
        return log_probs + self.pixel_evidence(grounding, among, scale, pooling)

    def pixel_evidence(
        self, grounding: Grounding, among: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """Scale each patch's cosine with each concept, moved by `pooling` to its part's mean."""
        patches, parts = grounding.features.towers.patches, grounding.parts
        concepts = grounding.vocabulary.concepts[among]
        part_feats = pool_features(F.normalize(patches, dim=1), parts.maps)
        mean = _own_cosines(part_feats, concepts, parts.concept_to_map[among])[..., None, None]
        cosines = cosine_maps(patches, concepts).float().lerp(mean.float(), pooling)
        return resize(scale * cosines.contiguous(), parts.maps.shape[-2:])


def zero_shot_logits(part_feats: Tensor, vocabulary: Vocabulary, parts: PartMaps) -> Tensor:
    """Turn (N, M, D) features in the text space, one for each map, into (N, K) logits."""
    part_feats = F.normalize(part_feats, dim=-1).float()
    with torch.autocast(part_feats.device.type, enabled=False):  # The two cosines are close.
        named = _own_cosines(part_feats, vocabulary.concepts.float(), parts.concept_to_map)
        plain = _own_cosines(part_feats, vocabulary.parts.float(), parts.query_to_map)
    return ZERO_SHOT_SCALE * (named - columns(plain, vocabulary.tree.part_of))


def patch_scores(presence: Tensor, attribute_logits: Tensor, tree: ConceptTree) -> Tensor:
    """Multiply each of (N, K) presences by its attribute's probability, if it names one."""
    part_only = torch.as_tensor(tree.is_part_only, device=presence.device)
    return presence * torch.where(part_only, 1, attribute_logits.sigmoid())


def _own_cosines(part_feats: Tensor, text: Tensor, text_to_map: Tensor) -> Tensor:
    """(N, K) the product of each of (K, D) texts with its own one of (N, M, D) features."""
    return (part_feats @ text.T)[:, text_to_map, torch.arange(len(text), device=text.device)]
