"""SigLIP and fixed-resolution SigLIP2, in transformers' format."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from transformers import SiglipConfig, SiglipTextModel, SiglipVisionModel

from .base import TextTower, VisionTower
from .pretrained import load_model, load_tokenizer, pixel_statistics, reading
from .weights import Weights


def _config(weights: Weights) -> Any:
    """Read a `SiglipConfig`. transformers types its halves as they may be given, not as read."""
    with reading(weights):
        return SiglipConfig.from_dict(weights.read_json("config.json"))


class SiglipVision(VisionTower):
    """Gives for each patch what the pooling head would if it attended to that patch alone."""

    def __init__(self, weights: Weights) -> None:
        config = _config(weights).vision_config
        super().__init__(config.hidden_size, config.patch_size, *pixel_statistics(weights))
        self.model = load_model(SiglipVisionModel, weights, config)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.encoder.layers

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixels, interpolate_pos_encoding=True)
        return self.to_text_space(output.last_hidden_state), output.pooler_output

    def project(self, states: Tensor) -> Tensor:
        """Map the (..., D) output of the last block to the text space."""
        return self.to_text_space(self.model.post_layernorm(states))

    def to_text_space(self, tokens: Tensor) -> Tensor:
        """Pass (..., D) final tokens through the head's value path and its residual MLP."""
        head, value = self.model.head, slice(2 * self.width, None)
        attention = head.attention
        tokens = F.linear(tokens, attention.in_proj_weight[value], attention.in_proj_bias[value])
        tokens = attention.out_proj(tokens)
        return tokens + head.mlp(head.layernorm(tokens))


class SiglipText(TextTower):
    """Reads text as in training: lower case, padded to full length, the padding not masked."""

    def __init__(self, weights: Weights) -> None:
        config = _config(weights)
        text = config.text_config
        super().__init__(weights.name, text.projection_size, text.max_position_embeddings)
        self.tokenizer = load_tokenizer(weights, config)
        self.model = load_model(SiglipTextModel, weights, text)

    @staticmethod
    def width_of(weights: Weights) -> int:
        return _config(weights).text_config.projection_size

    def tokenize(self, text: str) -> list[int]:
        encoded = self.tokenizer(text.lower(), split_special_tokens=True, verbose=False)
        return encoded["input_ids"]

    def embed(self, tokens: list[list[int]]) -> Tensor:
        return self.model(self.pad(tokens, self.tokenizer.pad_token_id)).pooler_output
