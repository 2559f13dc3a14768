"""What the rest of an object says about which concept a part has."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.layers.state import Fitted
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects

# An object that is this share as like a concept's objects as they are says nothing either way.
_NEUTRAL = 0.8
_PRIOR = 3  # A concept's usual cosine starts from this many examples of all concepts' mean.


class ObjectContext(Fitted):
    """For each concept of training, the mean features of the objects that showed it.

    It reads the patches inside the object mask, and no class, object name or row of the tree.
    A new concept has no such mean. It wins where the object is unlike those of its rivals.
    """

    mean: Tensor  # (D,)
    whitening: Tensor  # (D, D)
    prototypes: Tensor  # (K, D), scaled so that a concept's own objects give 1 on average.

    def __init__(self) -> None:
        super().__init__("mean", "whitening", "prototypes")

    @staticmethod
    def features(features: ImageFeatures, objects: Objects) -> Tensor:
        """(N, D) the mean patch of each object, in the text space."""
        patches = F.normalize(features.towers.patches, dim=1)
        return F.normalize(pool_features(patches, objects.masks)[:, 0].float())

    def forward(self, features: Tensor, tree: ConceptTree) -> Tensor:
        """(N, K) the evidence for each concept: at most about 0.5, and 0 for a new one."""
        keys = (concept.key for concept in tree.concepts)
        evidence = F.normalize((features - self.mean) @ self.whitening) @ self.prototypes.T
        return F.pad(evidence - _NEUTRAL, (0, 1))[:, positions(keys, map(tuple, self.meta.value))]

    def fit(self, features: Tensor, shown: Tensor, tree: ConceptTree) -> None:
        """Learn from (N, D) objects, and (N, K) whether each shows each concept."""
        concept_ids = shown.any(dim=0).nonzero()[:, 0]
        photo, concept = shown[:, concept_ids].nonzero().T
        if not len(photo):
            return self.clear()
        examples = features[photo]
        mean, means = (
            examples.mean(dim=0),
            F.normalize(shown[:, concept_ids].T.float(), 1) @ features,
        )
        # What varies among one concept's objects counts less. Half the spread is taken as even.
        spread = examples - means[concept]
        values, vectors = torch.linalg.eigh(spread.T @ spread / len(spread))
        whitening = vectors * (values.relu() / values.mean().clamp(min=1e-12) + 1).rsqrt()
        prototypes = F.normalize((means - mean) @ whitening)
        cosines = (F.normalize((examples - mean) @ whitening) * prototypes[concept]).sum(dim=1)
        # A concept that several kinds of object share is less like each of them.
        usual = torch.full((len(concept_ids),), _PRIOR * cosines.mean().item())
        usual = usual.index_add(0, concept, cosines) / (concept.bincount() + _PRIOR)
        keys = [tree.concepts[number].key for number in concept_ids.tolist()]
        self.store(
            keys, mean=mean, whitening=whitening, prototypes=prototypes / usual.clamp(0.1)[:, None]
        )
