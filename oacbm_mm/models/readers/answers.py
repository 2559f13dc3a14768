"""What a person's yes and no add to a reader."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.ridge import Ridge
from oacbm_mm.layers.state import Fitted
from oacbm_mm.structures.examples import PartFeatures, Targets

_PENALTY = 0.3


class AnswerCorrection(Fitted):
    """Moves a concept's probability towards the answers that were given for parts that look alike.

    It is a ridge regression of the reader's errors on the features under the part's map. It learns
    from answers alone, and never from what a class owns. `meta` holds the T concepts' keys.
    """

    centre: Tensor  # (T, D)
    weight: Tensor  # (T, D)

    def __init__(self) -> None:
        super().__init__("centre", "weight")

    def forward(self, probabilities: Tensor, parts: PartFeatures, tree: ConceptTree) -> Tensor:
        """Correct (N, K) probabilities."""
        known = {tuple(key) for key in self.meta.value or ()}
        answered = [k for k, concept in enumerate(tree.concepts) if concept.key in known]
        if not answered:
            return probabilities
        rows = positions((tree.concepts[k].key for k in answered), map(tuple, self.meta.value))
        features = parts.features[:, parts.map_of[answered]] - self.centre[rows]
        change = (F.normalize(features, dim=-1) * self.weight[rows]).sum(dim=-1)
        return probabilities.index_add(1, torch.tensor(answered, device=change.device), change)

    def fit(
        self, probabilities: Tensor, parts: PartFeatures, tree: ConceptTree, targets: Targets
    ) -> Tensor:
        """Learn from the answers among the targets.

        Returns:
            The (N, K) corrected probabilities, each without its own answer.
        """
        answers = torch.full_like(probabilities, -1) if targets.answers is None else targets.answers
        answered = (answers >= 0).any(dim=0).nonzero()[:, 0].tolist()
        if not answered:
            return probabilities
        centres, weights = parts.features.mean(dim=0)[tree.part_of[answered]], []
        corrected = probabilities.clone()
        for concept, centre in zip(answered, centres, strict=True):
            given = answers[:, concept] >= 0
            inputs = F.normalize(parts.features[:, tree.part_of[concept]] - centre)
            errors = (answers - probabilities)[given, concept, None]
            ridge = Ridge(inputs[given], _PENALTY / len(errors), intercept=False)
            weights.append(ridge.fit(errors).weight[0])
            held_out = ridge.leave_one_out(errors, targets.groups[given])[:, 0]
            corrected[:, concept] += (inputs @ weights[-1]).index_put((given,), held_out)
        keys = [tree.concepts[concept].key for concept in answered]
        self.store(keys, centre=centres, weight=torch.stack(weights))
        return corrected
