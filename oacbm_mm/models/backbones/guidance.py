"""The image side of a distilled model: one tower, and no text space."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from oacbm_mm.models.backbones.base import BaseBackbone
from oacbm_mm.models.backbones.tower import PretrainedTower
from oacbm_mm.registry import register
from oacbm_mm.structures.features import TowerFeatures
from oacbm_mm.towers import load_guidance_tower, resolve


@register("MODELS")
class GuidanceBackbone(BaseBackbone):
    """A frozen DINOv2 alone. `patches` has no channels. `CLIPBackbone` describes the arguments."""

    patch_channels = 0

    def __init__(
        self,
        guidance: str,
        guidance_revision: str | None = None,
        cache: bool = False,
        fast: bool = False,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        weights = resolve(guidance, guidance_revision)
        self.guidance = PretrainedTower(weights, load_guidance_tower, cache=cache, fast=fast)
        self.guidance_channels, self.sources = self.guidance.tower.width, [weights.source]

    def encode(self, inputs: Tensor) -> TowerFeatures:
        output = self.guidance(inputs / 255)
        return TowerFeatures(output["patches"][:, :0], output["patches"], output["pooled"])
