"""A pretrained tower inside a model: frozen, cached, and perhaps in int8."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import TensorCache, digest, tensor_key
from oacbm_mm.towers import VisionTower, Weights
from oacbm_mm.towers.fast import FastTower


class PretrainedTower(nn.Module):
    """A tower whose frozen weights stay out of checkpoints and whose output may be cached.

    Args:
        recipe: Identifies what `load` makes of the weights. By default, its name.
        fast: Run it in int8.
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
            self.fast = FastTower(self.tower, digest(fingerprint))
            fingerprint = self.fast.fingerprint
        self.cache = TensorCache(fingerprint) if cache and not tuned else None

    def train(self, mode: bool = True) -> "PretrainedTower":
        """The tower stays in evaluation mode: no dropout, tuned or not."""
        self.training = mode
        return self

    def apply(self, fn: Callable[[nn.Module], None]) -> "PretrainedTower":
        """Keep an `init_cfg` off the frozen weights, whose change no checkpoint would record."""
        for block in self.tower.blocks:
            if any(weight.requires_grad for weight in block.parameters()):
                block.apply(fn)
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
