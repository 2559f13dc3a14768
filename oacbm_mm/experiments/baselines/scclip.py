"""SC-CLIP (Bai et al. 2024), and the concept bottleneck on its maps."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.experiments.baselines.fitted import Fit, FittedBaseline
from oacbm_mm.layers.classifiers import logistic
from oacbm_mm.models.backbones.clip import CLIPBackbone
from oacbm_mm.models.backbones.tower import PretrainedTower
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.vocabulary import Vocabulary
from oacbm_mm.towers import VisionTower, Weights, load_vision_tower
from oacbm_mm.towers.calibrated import SelfCalibrated


@register("MODELS")
class SCCLIPBackbone(CLIPBackbone):
    """`CLIPBackbone` with SC-CLIP's patch features. The defaults are those of its paper.

    Args:
        outliers: The share of tokens that are replaced by their neighbours' mean.
        least: The least mid-layer cosine at which two tokens are averaged.
        levels: The weight of the middle layers' own pass through the last block.
        residual: How much of the last block's residual and MLP is kept.
    """

    def __init__(
        self,
        outliers: float = 0.05,
        least: float = 0.4,
        levels: float = 1.0,
        residual: float = 0.0,
        **shared: Any,
    ) -> None:
        self.settings = outliers, least, levels, residual
        super().__init__(**shared)

    def _image_tower(self, weights: Weights, **options: Any) -> PretrainedTower:
        if options["fast"]:
            raise UserError("SC-CLIP's outlier search has no fast form. Leave fast off.")
        return PretrainedTower(weights, self._load, recipe=f"sc {self.settings}", **options)

    def _load(self, weights: Weights) -> VisionTower:
        if not hasattr(tower := load_vision_tower(weights), "project"):
            raise UserError(f"SC-CLIP cannot rebuild {weights.name}. Use transformers' format.")
        return SelfCalibrated(tower, *self.settings)


@register("MODELS")
class SCCBM(FittedBaseline):
    """Logistic regression on pooled similarity maps. Give it an `SCCLIPBackbone`."""

    def poolings(
        self, features: ImageFeatures, vocabulary: Vocabulary, maps: Tensor
    ) -> Sequence[Tensor]:
        """Means under softmax weights, from nearly flat to nearly the maximum."""
        maps = maps.flatten(2)
        return [((sharp * maps).softmax(dim=-1) * maps).sum(dim=-1) for sharp in (50, 10, 250)]

    def heads(self, scores: Tensor, labels: Tensor, vocabulary: Vocabulary) -> Mapping[str, Fit]:
        classes = len(vocabulary.tree.objects)
        return {f"C={c}": partial(logistic, classes=classes, C=c) for c in (1, 0.1, 10)}
