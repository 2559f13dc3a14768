"""SigLIP and fixed-resolution SigLIP2, in transformers' format."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from transformers import SiglipConfig, SiglipTextModel, SiglipVisionModel

from oacbm_mm.layers.blocks import attend

from .base import TextTower, VisionTower
from .fast import in_int8
from .pretrained import load_model, load_tokenizer, pixel_statistics, reading
from .runtimes import Graph
from .weights import Weights

_ROWS = 4  # The texts that one core takes at a time in int8.
_EXAMPLES = ("wing: dark blue", "a photo of a wheel.", "round", "thin metal handle of a door")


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


class _LastToken(nn.Module):
    """Maps (N, L, D) embedded tokens to the text space, through the last token's final state."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.layers, self.norm, self.head = model.encoder.layers, model.final_layer_norm, model.head

    def forward(self, tokens: Tensor) -> Tensor:
        *early, last = self.layers
        for block in early:
            tokens = block(tokens, None)
        normed, own = last.layer_norm1(tokens), last.self_attn
        query, key, value = own.q_proj(normed[:, -1:]), own.k_proj(normed), own.v_proj(normed)
        token = (tokens[:, -1:] + own.out_proj(attend(query, key, value, own.num_heads)))[:, 0]
        return self.head(self.norm(token + last.mlp(last.layer_norm2(token))))


class SiglipText(TextTower):
    """Reads text as in training: lower case, padded to full length, the padding not masked.

    The model works on the text in that padding, so none of it can be left out.
    """

    def __init__(self, weights: Weights) -> None:
        config = _config(weights)
        text = config.text_config
        super().__init__(weights.name, text.projection_size, text.max_position_embeddings)
        self.tokenizer = load_tokenizer(weights, config)
        self.model = load_model(SiglipTextModel, weights, text)
        self.body = _LastToken(self.model)
        self._fast: Graph | None = None

    @staticmethod
    def width_of(weights: Weights) -> int:
        return _config(weights).text_config.projection_size

    def tokenize(self, text: str) -> list[int]:
        encoded = self.tokenizer(text.lower(), split_special_tokens=True, verbose=False)
        return encoded["input_ids"]

    def use_int8(self, key: str) -> None:
        examples = self._embedded([self.tokenize(text) for text in _EXAMPLES]).detach()
        self._fast = in_int8(self.body, key, lambda: [examples])

    def _embedded(self, tokens: list[list[int]]) -> Tensor:
        return self.model.embeddings(self.pad(tokens, self.tokenizer.pad_token_id))

    def embed(self, tokens: list[list[int]]) -> Tensor:
        if self._fast is None:
            return self.body(self._embedded(tokens))
        filled = self._embedded(tokens + tokens[:1] * (-len(tokens) % _ROWS))
        return self._fast(filled.split(_ROWS))[0][: len(tokens)]
