"""DINOv2, with or without registers: guidance that knows shapes and no text."""

from typing import Any

from torch import Tensor, nn
from transformers import Dinov2Model, Dinov2WithRegistersModel

from .base import VisionTower
from .pretrained import load_model, pixel_statistics
from .weights import Weights


class Dinov2Vision(VisionTower):
    """Gives the final patch tokens as `patches`, and the class token as `pooled`."""

    def __init__(self, weights: Weights) -> None:
        settings = weights.read_json("config.json")
        plain = settings["model_type"] == "dinov2"
        model_class: Any = Dinov2Model if plain else Dinov2WithRegistersModel
        config = model_class.config_class.from_dict(settings)
        super().__init__(config.hidden_size, config.patch_size, *pixel_statistics(weights))
        self.first_patch = 1 if plain else 1 + config.num_register_tokens
        self.model = load_model(model_class, weights, config)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.encoder.layer

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixels)
        return output.last_hidden_state[:, self.first_patch :], output.pooler_output

    def finish(self, tokens: Tensor, blocks: int) -> Tensor:
        """Run the last `blocks` on the (B, T, D) tokens that enter them, and give the patches."""
        for block in self.blocks[-blocks:]:
            output = block(tokens)
            tokens = output[0] if isinstance(output, tuple) else output  # Before transformers 5.
        return self.model.layernorm(tokens)[:, self.first_patch :]
