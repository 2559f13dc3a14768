"""The factorised reader that needs no attribute labels."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import columns, resize
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.models.readers.answers import AnswerCorrection
from oacbm_mm.models.readers.base import ZERO_SHOT_SCALE, BaseReader, cls_scores
from oacbm_mm.models.readers.calibration import Calibration
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.registry import register
from oacbm_mm.structures.examples import PartReadings, Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary


@register("MODELS")
class ZeroShotReader(BaseReader):
    """Asks the neck for one map a part, and reads attributes from the features under that map.

    A score is the part's presence times the attribute's probability. That comes from how much
    better the concept's text fits those features than the part's name alone. Once the model is
    calibrated, that is scaled to a probability, and a colour is checked against the pixels.

    Args:
        recolour: In calibration, the share of examples whose part is given another colour. More
            makes colours follow the pixels more, and the class less. None reads no pixels.
    """

    prunable = True

    def __init__(
        self,
        in_channels: int,
        init_cfg: Mapping[str, Any] | None = None,
        recolour: float | None = 0.15,
    ) -> None:
        super().__init__(in_channels, init_cfg)
        if recolour is not None and not 0 <= recolour <= 1:
            raise UserError(f"The reader's recolour is {recolour}. Give a number from 0 to 1.")
        self.recolour, self.calibration, self.answers = recolour, Calibration(), AnswerCorrection()

    def queries(self, vocabulary: Vocabulary) -> Queries:
        return vocabulary.part_queries()

    def start_training(self, tree: ConceptTree) -> None:
        self.calibration.clear()
        self.answers.clear()

    def forward(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> ConceptScores:
        presence, tree = columns(parts.presence, parts.concept_to_map), vocabulary.tree
        if self.calibration.is_fitted and not self.training:
            with torch.autocast(presence.device.type, enabled=False):
                readings = self.readings(features, parts)
                prior = self._prior(readings, tree, self.calibration.margins(readings, vocabulary))
                seen = self.calibration.with_colours(prior, readings, tree)
                logits = safe_logit(self.answers(seen, readings, tree))
            presence = self.calibration.visibility(readings, tree)[:, tree.part_of]
        else:
            logits = self.attribute_logits(features, vocabulary, parts)
        scores = patch_scores(presence, logits, tree)
        return ConceptScores(scores, cls_scores(features, vocabulary), logits)

    def readings(self, features: ImageFeatures, parts: PartMaps) -> PartReadings:
        return self.calibration.readings(features, parts)

    def colour_correction(self, grounding: Grounding) -> Tensor | float:
        if not self.calibration.is_fitted:
            return 0.0
        readings, words = self.readings(grounding.features, grounding.parts), grounding.vocabulary
        prior = self._prior(readings, words.tree, self.calibration.margins(readings, words))
        return self.calibration.with_colours(prior, readings, words.tree) - prior

    def _prior(self, readings: PartReadings, tree: ConceptTree, margins: Tensor) -> Tensor:
        """(N, K) each attribute's probability, from the towers' features alone."""
        return self.calibration.zero_shot(margins, tree)

    def _fit_prior(
        self, readings: PartReadings, tree: ConceptTree, margins: Tensor, targets: Targets
    ) -> Tensor:
        """Learn what `_prior` needs. Returns it as it would be for photos not learned from."""
        return self._prior(readings, tree, margins)

    def fit(
        self, readings: PartReadings, vocabulary: Vocabulary, targets: Targets, answers: Tensor
    ) -> Tensor:
        """Calibrate on the CPU, and return the photos' (N, K) scores.

        Args:
            answers: (N, K) a person's, as `AnswerCorrection` takes them. They overrule `targets`.
        """
        given = answers >= 0
        values, weights = answers.where(given, targets.values), targets.weights.where(~given, 1)
        targets = Targets(values, weights, targets.labels)
        calibration, tree = self.calibration, vocabulary.tree
        margins = calibration.fit_scales(readings, vocabulary, targets)
        prior = self._fit_prior(readings, tree, margins, targets)
        if self.recolour is not None:
            calibration.fit_colours(prior, readings, tree, targets, self.recolour)
        seen = calibration.with_colours(prior, readings, tree)
        self.answers.fit(seen, readings, tree, answers)
        logits = safe_logit(self.answers(seen, readings, tree))
        return patch_scores(calibration.visibility(readings, tree)[:, tree.part_of], logits, tree)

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


def safe_logit(probabilities: Tensor) -> Tensor:
    probabilities = probabilities.clamp(1e-3, 1 - 1e-3)
    return (probabilities / (1 - probabilities)).log()


def _own_cosines(part_feats: Tensor, text: Tensor, text_to_map: Tensor) -> Tensor:
    """(N, K) the product of each of (K, D) texts with its own one of (N, M, D) features."""
    return (part_feats @ text.T)[:, text_to_map, torch.arange(len(text), device=text.device)]
