"""Any stock backbone, made to look like an image-text tower."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from oacbm_mm.layers.blocks import resize
from oacbm_mm.models.backbones.base import BaseBackbone
from oacbm_mm.registry import register
from oacbm_mm.structures.features import TowerFeatures


@register("MODELS")
class ProjectedBackbone(BaseBackbone):
    """Joins a stock backbone's maps on the first one's grid, and learns a way into the text space.

    That projection knows only the concepts of training, so expect little of unseen ones.

    Args:
        backbone: The config of a backbone that returns a tuple of (B, D, h, w) maps.
        in_channels: The summed width of those maps.
        out_channels: The width of the concept encoder's embeddings.
        mean: With `std`, what the backbone expects to be taken from RGB in 0..255.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: dict[str, Any],
        in_channels: int,
        out_channels: int,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.backbone = MODELS.build(backbone)
        self.project = nn.Conv2d(in_channels, out_channels, 1)
        self.patch_channels, self.guidance_channels = out_channels, in_channels
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)

    def encode(self, inputs: Tensor) -> TowerFeatures:
        maps = self.backbone((inputs - self.mean) / self.std)
        guidance = torch.cat([resize(one, maps[0].shape[-2:]) for one in maps], dim=1)
        patches = self.project(guidance)
        return TowerFeatures(patches, guidance, patches.mean(dim=(2, 3)))
