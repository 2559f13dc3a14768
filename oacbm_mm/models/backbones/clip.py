"""The image side: an image-text tower, and optionally a second tower for guidance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import TensorCache, digest, tensor_key
from oacbm_mm.registry import register
from oacbm_mm.towers import VisionTower, Weights, load_guidance_tower, load_vision_tower, resolve


class TowerFeatures(NamedTuple):
    """What `CLIPBackbone` gives. Stock heads index it as any backbone's tuple.

    Attributes:
        patches: (B, D, h, w) in the text space.
        guidance: (B, G, h', w') from the guidance tower, or else `patches` again.
        pooled: (B, D) the tower's own embedding of the whole photo.
    """

    patches: Tensor
    guidance: Tensor
    pooled: Tensor


class PretrainedTower(nn.Module):
    """A tower whose frozen weights stay out of checkpoints and whose output may be cached.

    Args:
        recipe: Identifies what `load` makes of the weights. By default, its name.
        fast: Run it in int8, through OpenVINO.
    """

    def __init__(
        self,
        weights: Weights,
        load: Callable[[Weights], VisionTower],
        tuned_blocks: int = 0,
        cache: bool = False,
        recipe: str | None = None,
        fast: bool = False,
    ) -> None:
        super().__init__()
        self.weights = weights
        self.tower = load(weights).requires_grad_(False).eval()
        if not 0 <= tuned_blocks <= len(self.tower.blocks):
            raise UserError(
                f"tuned_blocks is {tuned_blocks}, and {weights.name} has "
                f"{len(self.tower.blocks)} blocks. Give a number from 0 to that."
            )
        self.tower.blocks[len(self.tower.blocks) - tuned_blocks :].requires_grad_(True)
        tuned = {name for name, weight in self.named_parameters() if weight.requires_grad}
        self._frozen = [name for name in self.state_dict() if name not in tuned]
        self._register_state_dict_hook(PretrainedTower._leave_out_frozen)
        fingerprint = f"{recipe or load.__name__} {weights.fingerprint}"
        self.fast = None
        if fast:
            if tuned:
                raise UserError("Fast towers are frozen, and tuned_blocks is set. Leave fast off.")
            from oacbm_mm.towers.fast import FastTower  # It needs OpenVINO.

            self.fast = FastTower(self.tower, digest(fingerprint))
            fingerprint = self.fast.fingerprint
        self.cache = TensorCache(fingerprint) if cache and not tuned else None

    def train(self, mode: bool = True) -> "PretrainedTower":
        """The tower stays in evaluation mode: no dropout, tuned or not."""
        self.training = mode
        return self

    def _leave_out_frozen(self, state_dict: dict[str, Any], prefix: str, _: Any) -> None:
        for name in self._frozen:
            del state_dict[prefix + name]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        own = self.tower.state_dict(prefix="tower.")
        state_dict.update({prefix + name: own[name] for name in self._frozen})
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def run(self, pixels: Tensor) -> dict[str, Tensor]:
        """The tower's output, past the cache. Only the torch tower passes gradients on."""
        return (self.fast if self.fast and not pixels.requires_grad else self.tower)(pixels)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        if self.cache is None or (pixels.requires_grad and torch.is_grad_enabled()):
            return self.run(pixels)

        def compute(rows: list[int]) -> dict[str, Tensor]:
            # What is stored must not depend on the caller's mixed precision.
            with torch.no_grad(), torch.autocast(pixels.device.type, enabled=False):
                return {name: x.half() for name, x in self.run(pixels[rows].float()).items()}

        with torch.autocast("cpu", enabled=False):  # Under bfloat16, float16 cannot be stacked.
            stored = self.cache.fetch([tensor_key(photo) for photo in pixels], compute)
        return {name: x.to(pixels.device).float() for name, x in stored.items()}


@register("MODELS")
class CLIPBackbone(BaseModule):
    """CLIP or SigLIP, with optional DINOv2 guidance. It takes RGB in 0..255, at any size.

    Args:
        pretrained: A hub name or folder in transformers' format, or `open_clip:...`.
        guidance: A DINOv2 hub name or folder.
        revision: The hub commit of `pretrained`; `guidance_revision` likewise.
        size: The (width, height) at which the image-text tower sees the input, if not its own.
            Guidance keeps the input's size, so maps can be finer at little cost.
        tuned_blocks: How many of the image-text tower's last blocks are trained.
        cache: Keep each frozen tower's output on disk, in half precision, keyed by its weights and
            the exact input, under `$OACBM_CACHE`. Turn it off under augmentations that never
            repeat, such as random crops.
        fast: Run the towers on the CPU in int8, through OpenVINO. See docs/speed.md.
    """

    normalises_inputs = True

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
    ) -> None:
        super().__init__()
        self.size = size
        weights = resolve(pretrained, revision)
        self.image = self._image_tower(weights, tuned_blocks=tuned_blocks, cache=cache, fast=fast)
        self.guidance = None
        if guidance:
            weights = resolve(guidance, guidance_revision)
            self.guidance = PretrainedTower(weights, load_guidance_tower, cache=cache, fast=fast)
        self.patch_channels = self.image.tower.width
        self.guidance_channels = (self.guidance or self.image).tower.width

    def _image_tower(self, weights: Weights, **options: Any) -> PretrainedTower:
        return PretrainedTower(weights, load_vision_tower, **options)

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The name and revision of each tower."""
        towers = filter(None, [self.image, self.guidance])
        return [one.weights.source for one in towers]

    def init_weights(self) -> None:
        """The towers are loaded already."""

    def shrunk(self, pixels: Tensor) -> Tensor:
        if self.size is None or pixels.shape[-2:] == (self.size[1], self.size[0]):
            return pixels
        return F.interpolate(pixels, (self.size[1], self.size[0]), mode="bicubic", antialias=True)

    def forward(self, inputs: Tensor) -> TowerFeatures:
        pixels = inputs / 255
        image = self.image(self.shrunk(pixels))
        guidance = self.guidance(pixels) if self.guidance else image
        return TowerFeatures(image["patches"], guidance["patches"], image["pooled"])
