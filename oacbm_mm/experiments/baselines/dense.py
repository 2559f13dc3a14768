"""Grounding with no training: the tower's patch-text similarity, plain or spread by DINO."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.experiments.baselines.base import Baseline
from oacbm_mm.layers.affinity import affinity, proxy_attention
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.vocabulary import Vocabulary


@register("MODELS")
class CLIPBaseline(Baseline):
    """A softmax over each patch's cosines with the concepts. A score is a map's largest cosine.

    Args:
        scale: The softmax's inverse temperature.
        centre: How much of each map's mean over the photo is taken from it.
        context: How much of the whole photo's cosine with the concept is added to it.
    """

    def __init__(
        self, scale: float = 40.0, centre: float = 0.0, context: float = 0.0, **shared: Any
    ) -> None:
        super().__init__(**shared)
        self.scale, self.centre, self.context = scale, centre, context

    def similarity(self, features: ImageFeatures, concepts: Tensor) -> Tensor:
        """(B, K, h, w)."""
        return cosine_maps(features.towers.patches, concepts)

    def scores(self, features: ImageFeatures, vocabulary: Vocabulary, maps: Tensor) -> Tensor:
        return maps.amax(dim=(2, 3))

    def read(self, features: ImageFeatures, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        maps = self.similarity(features, vocabulary.concepts)
        shift = self.context * whole_cosines(features, vocabulary) - self.centre * maps.mean((2, 3))
        return self.scale * (maps + shift[..., None, None]), self.scores(features, vocabulary, maps)


@register("MODELS")
class DINOBaseline(CLIPBaseline):
    """The similarity, averaged over the patches that the guidance tower finds alike (ProxyCLIP).

    Args:
        shift: Patches share only if their cosine is this many times the photo's mean one.
        sharpness: The inverse temperature of the weights of those that do.
    """

    def __init__(self, shift: float = 1.2, sharpness: float = 3.0, **shared: Any) -> None:
        super().__init__(**shared)
        self.shift, self.sharpness = shift, sharpness

    def similarity(self, features: ImageFeatures, concepts: Tensor) -> Tensor:
        guidance = features.towers.guidance
        maps = resize(super().similarity(features, concepts), guidance.shape[-2:])
        weights = proxy_attention(affinity(guidance.flatten(2).mT), self.shift, self.sharpness)
        return (maps.flatten(2) @ weights.mT).view_as(maps)


def whole_cosines(features: ImageFeatures, vocabulary: Vocabulary) -> Tensor:
    """(B, K) between the tower's embedding of the whole photo and each concept."""
    return F.normalize(features.towers.pooled, dim=-1) @ vocabulary.concepts.T
