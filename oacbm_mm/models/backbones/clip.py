"""The image side: an image-text tower, and optionally a second tower for guidance."""

from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.models.backbones.base import BaseBackbone
from oacbm_mm.models.backbones.tower import PretrainedTower
from oacbm_mm.registry import register
from oacbm_mm.structures.features import TowerFeatures
from oacbm_mm.towers import Weights, load_guidance_tower, load_vision_tower, resolve


@register("MODELS")
class CLIPBackbone(BaseBackbone):
    """CLIP or SigLIP, with optional DINOv2 guidance. It takes RGB in 0..255, at any size.

    Args:
        pretrained: A hub name or folder in transformers' format, or `open_clip:...`.
        guidance: A DINOv2 hub name or folder.
        revision: The hub commit of `pretrained`; `guidance_revision` likewise.
        size: The (width, height) at which the image-text tower sees the input, if not its own.
            Guidance keeps the input's size, so maps can be finer at little cost.
        tuned_blocks: How many of the image-text tower's last blocks are trained.
        tuned_guidance_blocks: Likewise for the guidance, which then never runs in int8.
        cache: Keep each frozen tower's output on disk, in half precision, keyed by its weights and
            the exact input, under `$OACBM_CACHE`. Turn it off under augmentations that never
            repeat, such as random crops.
        fast: Run the towers on the CPU in int8. See docs/speed.md.
    """

    def __init__(
        self,
        pretrained: str,
        guidance: str | None = None,
        revision: str | None = None,
        guidance_revision: str | None = None,
        size: tuple[int, int] | None = None,
        tuned_blocks: int = 0,
        cache: bool = False,
        fast: bool = False,
        init_cfg: Mapping[str, Any] | None = None,
        tuned_guidance_blocks: int = 0,
    ) -> None:
        super().__init__(init_cfg)
        self.size = size
        weights = resolve(pretrained, revision)
        self.image = self._image_tower(weights, tuned_blocks=tuned_blocks, cache=cache, fast=fast)
        self.guidance = None
        if guidance:
            weights = resolve(guidance, guidance_revision)
            tuned, fast = tuned_guidance_blocks, fast and not tuned_guidance_blocks
            self.guidance = PretrainedTower(weights, load_guidance_tower, tuned, cache, fast=fast)
        self.patch_channels = self.image.tower.width
        self.guidance_channels = (self.guidance or self.image).tower.width

    def _image_tower(self, weights: Weights, **options: Any) -> PretrainedTower:
        return PretrainedTower(weights, load_vision_tower, **options)

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The name and revision of each tower."""
        towers = filter(None, [self.image, self.guidance])
        return [one.weights.source for one in towers]

    def shrunk(self, pixels: Tensor) -> Tensor:
        if self.size is None or pixels.shape[-2:] == (self.size[1], self.size[0]):
            return pixels
        return F.interpolate(pixels, (self.size[1], self.size[0]), mode="bicubic", antialias=True)

    def encode(self, inputs: Tensor) -> TowerFeatures:
        pixels = inputs / 255
        image = self.image(self.shrunk(pixels))
        guidance = self.guidance(pixels) if self.guidance else image
        return TowerFeatures(image["patches"], guidance["patches"], image["pooled"])

    def guide(self, inputs: Tensor) -> Tensor:
        return self.guidance(inputs / 255)["patches"] if self.guidance else super().guide(inputs)
