"""The reader of a distilled model, which reads a fixed list of concepts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import columns, positions
from oacbm_mm.layers.regression import ridge
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.readers.base import BaseReader
from oacbm_mm.models.readers.calibration import PartCalibration
from oacbm_mm.models.readers.zero_shot import patch_scores, safe_logit
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.structures.examples import PartReadings
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

_PENALTY = 0.1
_MAX_STRETCH = 1.5


class _Detectors(Fitted):
    """Two linear maps a concept, each with its bias last. `about` holds the K concepts' keys."""

    local: Tensor  # (K, D + 1) on the features under the concept's map.
    whole: Tensor  # (K, D + 1) on the tower's embedding of the photo.

    def __init__(self) -> None:
        super().__init__("local", "whole")

    def rows(self, tree: ConceptTree) -> Tensor:
        """(K,) each concept's row, or -1 for a part that was taught only with attributes."""
        return positions((concept.key for concept in tree.concepts), map(tuple, self.about.value))

    def forward(self, features: Tensor, pooled: Tensor, tree: ConceptTree) -> tuple[Tensor, Tensor]:
        """Give (N, K) from (N, R, D) part features, and (N, K) from (N, D) photos' embeddings."""
        rows = self.rows(tree)
        local, whole = self.local[rows], self.whole[rows]
        prior = (columns(features, tree.part_of) * local[:, :-1]).sum(dim=-1) + local[:, -1]
        return prior, F.linear(pooled, whole[:, :-1], whole[:, -1])


def _imitate(inputs: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Fit (K, D + 1) to (n, K) targets. Also returns each example's outputs, had it been left out.

    A regression draws its outputs towards their mean, and so blurs the classes. They are stretched
    until, on average, they move as far as their targets do.
    """
    fitted = ridge(inputs, targets, weights, _PENALTY)
    wanted, found = (weights @ (x - fitted.bias).square() for x in (targets, fitted.held_out))
    stretch = (wanted / found.clamp(min=1e-12)).clamp(1, _MAX_STRETCH)
    weight = stretch[:, None] * fitted.weight
    linear = torch.cat([weight, (fitted.bias - weight @ fitted.mean)[:, None]], dim=1)
    return linear, fitted.bias + stretch * (fitted.held_out - fitted.bias)


class DistilledReader(BaseReader):
    """Reads each attribute from the features under its part's map, and a colour from the pixels."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels)
        self.detectors, self.calibration = _Detectors(), PartCalibration()

    def queries(self, vocabulary: Vocabulary) -> Queries:
        return vocabulary.part_queries()

    def readings(self, features: ImageFeatures, parts: PartMaps) -> PartReadings:
        return self.calibration.readings(features, parts)

    def forward(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> ConceptScores:
        with torch.autocast(parts.maps.device.type, enabled=False):
            readings, tree = self.readings(features, parts), vocabulary.tree
            prior, whole = self.detectors(readings.features, features.towers.pooled.float(), tree)
            return self._scores(prior, whole, readings, tree)

    def _scores(
        self, prior: Tensor, whole: Tensor, readings: PartReadings, tree: ConceptTree
    ) -> ConceptScores:
        logits = safe_logit(self.calibration.with_colours(prior, readings, tree))
        visibility = self.calibration.visibility(readings, tree)[:, tree.part_of]
        taught = self.detectors.rows(tree).to(whole.device) >= 0
        cls = whole.clamp(0.0, 1.0).where(taught, visibility)
        return ConceptScores(patch_scores(visibility, logits, tree), cls, logits)

    def fit(
        self,
        readings: PartReadings,
        pooled: Tensor,
        tree: ConceptTree,
        priors: Tensor,
        cls: Tensor,
        visibility: Tensor,
    ) -> ConceptScores:
        """Learn from a teacher on the CPU. Returns its own scores, as for photos not learned from.

        Args:
            priors: (N, K) the teacher's probabilities, before its colour net.
            cls: (N, K) its scores of the whole photo.
            visibility: (N, R) the factor that each part has in its scores.
        """
        self.calibration.fit_visibility(readings.presence, visibility, tree)
        whole, own_cls = _imitate(pooled, cls, torch.ones(len(cls)))
        local, prior = torch.zeros_like(whole), torch.zeros_like(priors)
        for part, shown in enumerate(visibility.clamp(min=0.05).T):
            own = torch.as_tensor(tree.part_of == part)
            local[own], prior[:, own] = _imitate(readings.features[:, part], priors[:, own], shown)
        self.detectors.store([concept.key for concept in tree.concepts], local=local, whole=whole)
        return self._scores(prior, own_cls, readings, tree)

    def untrained(self, tree: ConceptTree, trained: TrainedTree) -> dict[str, list[str]]:
        """Name those that the teacher read zero-shot."""
        names = {*tree.parts, *(concept.name for concept in tree.concepts)}
        kinds = trained.value["untrained"].items()
        return {kind: [name for name in some if name in names] for kind, some in kinds}

    def pixel_logits(
        self, grounding: Grounding, among: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """Add each attribute's log-probability to its part's."""
        logits, tree = grounding.scores.attribute_logits, grounding.vocabulary.tree
        assert logits is not None
        named = F.logsigmoid(logits) * ~torch.as_tensor(tree.is_part_only, device=logits.device)
        return super().pixel_logits(grounding, among, scale, pooling) + named[:, among, None, None]
