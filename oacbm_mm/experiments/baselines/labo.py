"""LaBo (Yang et al. 2023)."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.experiments.baselines.dense import whole_cosines
from oacbm_mm.experiments.baselines.fitted import Fit, FittedBaseline
from oacbm_mm.layers.classifiers import Linear, discriminability, softmaxed, submodular_choice
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.vocabulary import Vocabulary


@register("MODELS")
class LaBo(FittedBaseline):
    """Classifies from the whole photo's cosine with a few chosen concepts of each class.

    Its maps are `CLIPBaseline`'s, and play no part in its scores.

    Args:
        per_class: The numbers of concepts that a class may choose, to cross-validate.
        scales: Likewise, the factors on the logits.
        coverage: The weight of covering a class's other concepts, against discriminability.
    """

    def __init__(
        self,
        per_class: Sequence[int] = (50, 10),
        scales: Sequence[float] = (3000, 10_000, 30_000),
        coverage: float = 1.0,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.per_class, self.scales, self.coverage = per_class, scales, coverage

    def poolings(
        self, features: ImageFeatures, vocabulary: Vocabulary, maps: Tensor
    ) -> Sequence[Tensor]:
        return [whole_cosines(features, vocabulary)]

    def heads(self, scores: Tensor, labels: Tensor, vocabulary: Vocabulary) -> Mapping[str, Fit]:
        return {
            f"{count} chosen, scale {scale}": partial(self._head, vocabulary, count, scale)
            for count, scale in product(self.per_class, self.scales)
        }

    def _head(
        self, vocabulary: Vocabulary, count: int, scale: float, scores: Tensor, labels: Tensor
    ) -> Linear:
        merit, text = discriminability(scores, labels), vocabulary.concepts.float().cpu()
        start = torch.zeros(vocabulary.tree.ownership.shape, dtype=torch.bool)
        for row, owned in zip(start, vocabulary.tree.ownership, strict=True):
            own = torch.as_tensor(owned.nonzero()[0])
            chosen = submodular_choice(merit[own], text[own] @ text[own].T, count, self.coverage)
            row[own[chosen]] = True
        return softmaxed(scores, labels, start, scale)
