"""What a person's yes and no add to a reader."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.state import Fitted
from oacbm_mm.structures.examples import PartReadings

_PENALTY = 0.3


class AnswerCorrection(Fitted):
    """Moves a concept's probability towards the answers that were given for parts that look alike.

    It is a ridge regression of the reader's errors on the features under the part's map. It learns
    from answers alone, and never from what a class owns. `about` holds the T concepts' keys.
    """

    centre: Tensor  # (T, D)
    weight: Tensor  # (T, D)

    def __init__(self) -> None:
        super().__init__("centre", "weight")

    def forward(self, probabilities: Tensor, readings: PartReadings, tree: ConceptTree) -> Tensor:
        """Correct (N, K) probabilities."""
        own = {tuple(key): row for row, key in enumerate(self.about.value or ())}
        among = [k for k, concept in enumerate(tree.concepts) if concept.key in own]
        if not among:
            return probabilities
        rows = [own[tree.concepts[k].key] for k in among]
        features = readings.features[:, tree.part_of[among]] - self.centre[rows]
        change = (F.normalize(features, dim=-1) * self.weight[rows]).sum(dim=-1)
        corrected = (probabilities[:, among] + change).clamp(0.0, 1.0)
        return probabilities.index_copy(1, torch.tensor(among, device=change.device), corrected)

    def fit(
        self, probabilities: Tensor, readings: PartReadings, tree: ConceptTree, answers: Tensor
    ) -> None:
        """Learn from (N, K) answers: 1 for yes, 0 for no, and -1 where there is none."""
        among = (answers >= 0).any(dim=0).nonzero()[:, 0].tolist()
        if not among:
            return self.clear()
        centres, weights = readings.features.mean(dim=0)[tree.part_of[among]], []
        for concept, centre in zip(among, centres, strict=True):
            given = answers[:, concept] >= 0
            inputs = F.normalize(readings.features[given, tree.part_of[concept]] - centre)
            kernel = inputs @ inputs.T + _PENALTY * torch.eye(len(inputs))
            errors = (answers - probabilities)[given, concept]
            weights.append(torch.linalg.solve(kernel, errors) @ inputs)
        keys = [tree.concepts[concept].key for concept in among]
        self.store(keys, centre=centres, weight=torch.stack(weights))
