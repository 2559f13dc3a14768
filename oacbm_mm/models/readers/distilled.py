"""The reader of a distilled model, which reads a fixed list of concepts."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.detectors import Detectors, train_detectors
from oacbm_mm.layers.losses import distillation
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

FOLDS = 5
_PENALTY = 0.15
_SCORE_LOSS, _CLASS_LOSS = 100.0, 0.25


class _Regressions(Fitted):
    """`Detectors`, and a linear map from the photo's embedding. `about` names their rows."""

    centres: Tensor  # (R, D)
    hidden: Tensor
    offsets: Tensor
    weight: Tensor
    bias: Tensor
    whole: Tensor  # (K, D + 1)

    def __init__(self) -> None:
        super().__init__("centres", *Detectors._fields, "whole")

    def forward(self, features: Tensor, pooled: Tensor, tree: ConceptTree) -> tuple[Tensor, Tensor]:
        """Give (N, K) from (N, R, D) part features, and (N, K) from (N, D) photos' embeddings."""
        keys, about = (concept.key for concept in tree.concepts), self.about.value
        rows = positions(keys, map(tuple, about["concepts"]))
        parts = positions(tree.parts, about["parts"])
        net = Detectors(self.hidden, self.offsets[parts], self.weight[rows], self.bias[rows])
        whole = F.linear(pooled, self.whole[rows, :-1], self.whole[rows, -1])
        return net(features - self.centres[parts], tree.part_of), whole


class DistilledReader(BaseReader):
    """Reads each attribute from the features under its part's map, and a colour from the pixels."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels)
        self.regressions, self.calibration = _Regressions(), PartCalibration()

    def queries(self, vocabulary: Vocabulary) -> Queries:
        return vocabulary.part_queries()

    def readings(self, features: ImageFeatures, parts: PartMaps) -> PartReadings:
        return self.calibration.readings(features, parts)

    def forward(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> ConceptScores:
        with torch.autocast(parts.maps.device.type, enabled=False):
            readings, tree = self.readings(features, parts), vocabulary.tree
            prior, whole = self.regressions(readings.features, features.towers.pooled.float(), tree)
            return self._scores(prior, whole, readings, tree)

    def _scores(
        self, prior: Tensor, whole: Tensor, readings: PartReadings, tree: ConceptTree
    ) -> ConceptScores:
        logits = safe_logit(self.calibration.with_colours(prior, readings, tree))
        visibility = self.calibration.visibility(readings, tree)[:, tree.part_of]
        return ConceptScores(patch_scores(visibility, logits, tree), whole.clamp(0.0, 1.0), logits)

    def fit(
        self,
        readings: PartReadings,
        pooled: Tensor,
        tree: ConceptTree,
        taught: ConceptScores,
        visibility: Tensor,
        classify: Callable[[Tensor], Tensor] | None,
    ) -> ConceptScores:
        """Learn a teacher's scores on the CPU. Returns its own, as for photos not learned from.

        One net is trained without each fold of the photos, and the reader is their mean.

        Args:
            visibility: (N, R) the factor that each part has in the teacher's scores.
            classify: Gives the teacher's logits for any scores. Errors that move them count more.
        """
        self.calibration.fit_visibility(readings.presence, visibility, tree)
        shown, plain = visibility[:, tree.part_of], torch.as_tensor(tree.is_part_only)
        own = self.calibration.visibility(readings, tree)[:, tree.part_of]
        wanted = (taught.patch / shown.clamp(min=1e-6)).clamp(max=1)

        def loss(prior: Tensor, rows: Tensor) -> Tensor:
            seen = self.calibration.with_colours(prior, readings[rows], tree).where(~plain, 1)
            error = _SCORE_LOSS * ((seen - wanted[rows]).square() * (shown[rows] + 0.05)).mean()
            if classify is None:
                return error
            logits = classify(seen * own[rows]), classify(taught.patch[rows])
            return error + _CLASS_LOSS * distillation(*logits)

        centres = torch.einsum("nr,nrd->rd", F.normalize(visibility, 1, dim=0), readings.features)
        features, numbers = readings.features - centres, torch.arange(len(own))
        nets, prior, start = [], torch.zeros_like(own), wanted.mean(dim=0)
        for fold in progress(range(FOLDS), "Learning the attributes", " folds"):
            held = numbers % FOLDS == fold
            nets.append(train_detectors(features, tree.part_of, numbers[~held], start, loss))
            prior[held] = torch.cat([nets[-1](x, tree.part_of) for x in features[held].split(16)])
        linear = ridge(pooled, taught.cls, torch.ones(len(pooled)), _PENALTY)
        whole = torch.cat([linear.weight, (linear.bias - linear.weight @ linear.mean)[:, None]], 1)
        about = {"concepts": [concept.key for concept in tree.concepts], "parts": tree.parts}
        joined = Detectors.mean(nets)._asdict()
        self.regressions.store(about, centres=centres, whole=whole, **joined)
        return self._scores(prior, linear.held_out, readings, tree)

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
