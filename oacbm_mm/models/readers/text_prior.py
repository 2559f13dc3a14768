"""What the image-text tower says of an attribute, with no detector."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import columns, positions
from oacbm_mm.layers.platt import platt
from oacbm_mm.layers.pooling import paired_products
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.readers.base import ZERO_SHOT_SCALE
from oacbm_mm.structures.examples import PartFeatures
from oacbm_mm.structures.vocabulary import Vocabulary

_CHUNK = 16


class TextPrior(Fitted):
    """Platt-scales a concept's margin: how much better its text fits its part than a neutral text.

    Before fitting, the neutral text is the part's name and the margin is the logit. Two numbers a
    concept cannot learn a class. A new concept gets those of all the others at once, and moves no
    other margin. `meta` names the R "parts" and the K "concepts".
    """

    centres: Tensor  # (R, D) the mean text of each part.
    mean_features: Tensor  # (R, D) the mean of its features in the text space.
    scales: Tensor  # (K + 1, 2)

    def __init__(self) -> None:
        super().__init__("centres", "mean_features", "scales")

    def margins(self, parts: PartFeatures, vocabulary: Vocabulary) -> Tensor:
        """Give (N, K) margins. Once fitted, their mean over the training photos is 0."""
        tree, concepts = vocabulary.tree, vocabulary.concepts.float().to(parts.features.device)
        if not concepts.shape[1]:  # A student reads no text.
            return torch.zeros_like(parts.presence[:, parts.map_of])
        neutral, mean = vocabulary.parts.to(concepts), None
        if self.is_fitted:
            rows = positions(tree.parts, self.meta.value["parts"]).to(concepts.device)
            known = rows[:, None] >= 0
            neutral = self.centres[rows].where(known, _centres(vocabulary).to(concepts))
            mean = self.mean_features[rows].where(known, self.mean_features.mean(dim=0))
        texts = concepts - columns(neutral.T, tree.part_of).T
        features = F.normalize(parts.features[..., : texts.shape[1]], dim=-1)
        level = 0 if mean is None else (mean[tree.part_of] * texts).sum(dim=1)
        return ZERO_SHOT_SCALE * (paired_products(features, texts, parts.map_of) - level)

    def forward(self, margins: Tensor, tree: ConceptTree) -> Tensor:
        """Turn (N, K) margins into probabilities."""
        if not self.is_fitted:
            return margins.sigmoid()
        keys = (concept.key for concept in tree.concepts)
        scale, offset = self.scales[positions(keys, map(tuple, self.meta.value["concepts"]))].T
        return (scale * margins + offset).sigmoid()

    def fit(
        self, parts: PartFeatures, vocabulary: Vocabulary, targets: Tensor, weights: Tensor
    ) -> Tensor:
        """Fit to (N, K) targets under (N, K) weights, and return the (N, K) margins."""
        tree, centres = vocabulary.tree, _centres(vocabulary)
        if not centres.shape[1]:
            return self.margins(parts, vocabulary)
        meta = {"concepts": [concept.key for concept in tree.concepts], "parts": tree.parts}
        mean = F.normalize(parts.features[..., : centres.shape[1]], dim=-1).mean(dim=0)
        self.store(meta, centres=centres, mean_features=mean)
        starts = range(0, len(targets), _CHUNK)
        margins = torch.cat([self.margins(parts[n : n + _CHUNK], vocabulary) for n in starts])
        self.store(meta, scales=platt(margins, targets, weights))
        return margins


def _centres(vocabulary: Vocabulary) -> Tensor:
    """(R, D) the mean embedding of each part's name and concepts."""
    part_of = torch.as_tensor(vocabulary.tree.part_of, device=vocabulary.parts.device)
    counts = torch.ones_like(vocabulary.parts[:, :1])
    counts = counts.index_add(0, part_of, torch.ones_like(vocabulary.concepts[:, :1]))
    return vocabulary.parts.index_add(0, part_of, vocabulary.concepts) / counts
