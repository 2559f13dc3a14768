"""The factorised reader that learns from attribute labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.discriminant import class_means
from oacbm_mm.layers.losses import attribute_bce
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.layers.regression import ridge
from oacbm_mm.layers.state import JsonBuffer, Resizable
from oacbm_mm.models.heads.linear import GAIN
from oacbm_mm.models.readers.zero_shot import ZeroShotReader, patch_scores, zero_shot_logits
from oacbm_mm.registry import register
from oacbm_mm.structures.examples import PartReadings, Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, PartMaps
from oacbm_mm.structures.vocabulary import Vocabulary

_PENALTY = 4.0
_OWN = 0.35  # One person's label is noisy, so the rest of a target is its class's mean.
_ZERO_SHOT = 0.03  # What a unit of the zero-shot margin adds to a fitted detector's probability.


@register("MODELS")
class AttributeReader(Resizable, ZeroShotReader):
    """Learns one linear detector a concept, on the features under the map of its part.

    A concept that training did not see has no detector, and is read zero-shot. Under gradients
    a detector gives a logit. Calibration fits it anew by ridge regression, to give a probability.

    Args:
        in_channels: The width of the features. A `Grounder` fills it in.
        dropout: The share of pooled features dropped in training.
        recolour: See `ZeroShotReader`.
    """

    mean: Tensor

    def __init__(
        self,
        in_channels: int,
        dropout: float = 0.3,
        init_cfg: Mapping[str, Any] | None = None,
        recolour: float | None = 0.15,
    ) -> None:
        super().__init__(in_channels, init_cfg, recolour)
        self.dropout = dropout
        self.names = JsonBuffer([])
        self.weight = nn.Parameter(torch.zeros(1, in_channels))
        self.bias = nn.Parameter(torch.zeros(1))
        self.register_buffer("mean", torch.zeros(1, in_channels))  # Of each part's features.

    def _detectors(self, tree: ConceptTree) -> Tensor:
        """(K,) each concept's detector, or -1 where it has none."""
        keys = (concept.key for concept in tree.concepts)
        return positions(keys, map(tuple, self.names.value)).to(self.bias.device)

    def _means(self, tree: ConceptTree) -> Tensor:
        """(R, D) for the tree's parts, or zeros for a part with no detector."""
        parts = positions(tree.parts, dict(self.names.value)).to(self.bias.device)
        return torch.where(parts[:, None] >= 0, self.mean[parts], 0)

    def start_training(self, tree: ConceptTree) -> None:
        """Have a detector for each seen concept, keeping those that exist."""
        if self.calibration.is_fitted:  # Those detectors give no logits.
            self.names.set([])
        super().start_training(tree)
        seen = tree.seen()
        rows = self._detectors(seen)
        self.weight.data = torch.where(rows[:, None] >= 0, self.weight.data[rows], 0)
        self.bias.data = torch.where(rows >= 0, self.bias.data[rows], -2 / GAIN)
        self.mean = self._means(seen)
        self.names.set([concept.key for concept in seen.concepts])

    def attribute_logits(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> Tensor:
        pooled = pool_features(features.frozen, parts.maps.detach())
        zero_shot = zero_shot_logits(pooled[..., : vocabulary.parts.shape[1]], vocabulary, parts)
        pooled = pooled[:, parts.query_to_map]
        if self.training and pooled.shape[1] == len(self.mean):
            batch = pooled.detach().float().mean(dim=0)
            all_reduce(batch, "mean")
            self.mean.lerp_(batch, 0.02 if self.mean.any() else 1.0)
        return self._detected(pooled, vocabulary.tree, zero_shot)

    def _detected(self, pooled: Tensor, tree: ConceptTree, otherwise: Tensor) -> Tensor:
        """Run the detectors on (N, R, D) features. A concept with none gets `otherwise`."""
        rows = self._detectors(tree)
        pooled = F.dropout(pooled - self._means(tree), self.dropout, self.training)
        every = F.linear(pooled, self.weight, GAIN * self.bias)  # (N, R, detectors)
        return torch.where(rows >= 0, every[:, tree.part_of, rows], otherwise)

    def _prior(self, readings: PartReadings, tree: ConceptTree, margins: Tensor) -> Tensor:
        otherwise = super()._prior(readings, tree, margins) - _ZERO_SHOT * margins
        return self._detected(readings.features, tree, otherwise) + _ZERO_SHOT * margins

    def _fit_prior(
        self, readings: PartReadings, tree: ConceptTree, margins: Tensor, targets: Targets
    ) -> Tensor:
        known, labels = self.calibration.known(readings, tree, targets), targets.labels
        usual = (known * targets.values).sum(dim=0) / known.sum(dim=0).clamp(min=1e-6)
        wanted, prior = targets.values.where(targets.weights > 0, usual), torch.zeros_like(known)
        if (labels >= 0).all():
            wanted = class_means(wanted, labels, len(tree.objects))[labels].lerp(wanted, _OWN)
        visibility = self.calibration.visibility(readings, tree).clamp(min=0.05)
        for part, weights in enumerate(visibility.T):
            own = torch.as_tensor(tree.part_of == part)
            fitted = ridge(readings.features[:, part], wanted[:, own], weights, _PENALTY)
            level = _ZERO_SHOT * weights @ margins[:, own] / weights.sum()
            self.weight.data[own], self.mean[part] = fitted.weight, fitted.mean
            self.bias.data[own] = (fitted.bias - level) / GAIN
            prior[:, own] = fitted.held_out - level
        return prior + _ZERO_SHOT * margins

    def pixel_evidence(
        self, grounding: Grounding, among: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """Use the detectors if every concept has one: the two kinds of evidence do not compare."""
        logits, concepts = grounding.scores.attribute_logits, grounding.vocabulary.tree.concepts
        trained = set(map(tuple, self.names.value))
        if logits is None or not all(concept.key in trained for concept in concepts):
            return super().pixel_evidence(grounding, among, scale, pooling)
        return F.logsigmoid(logits[:, among].float())[..., None, None]

    def loss(
        self, grounding: Grounding, targets: Tensor, labelled: bool, visible: Tensor | None
    ) -> Tensor | None:
        logits = grounding.scores.attribute_logits
        assert logits is not None
        if not self.weight.requires_grad:  # Calibration will fit the detectors.
            return None
        return attribute_bce(logits, targets, _presence(grounding) if visible is None else visible)

    def with_fixed_maps(self, grounding: Grounding) -> ConceptScores:
        logits = grounding.scores.attribute_logits
        assert logits is not None
        scores = patch_scores(_presence(grounding), logits, grounding.vocabulary.tree)
        return replace(grounding.scores, patch=scores)


def _presence(grounding: Grounding) -> Tensor:
    """(N, K) of each concept's part, with no gradient."""
    return grounding.parts.presence.detach()[:, grounding.parts.concept_to_map]
