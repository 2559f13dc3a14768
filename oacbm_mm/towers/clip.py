"""CLIP in transformers' format."""

from typing import Any

from torch import Tensor, nn
from transformers import CLIPConfig, CLIPTextModelWithProjection, CLIPVisionModelWithProjection

from .base import TextTower, VisionTower
from .pretrained import PixelStatistics, load_model, load_tokenizer, pixel_statistics, reading
from .weights import Weights


def _config(weights: Weights) -> Any:
    """Read a `CLIPConfig`. transformers types its halves as they may be given, not as they are."""
    settings = weights.read_json("config.json")
    halves = ("text_config", "vision_config", "text_config_dict", "vision_config_dict")
    with reading(weights):
        config: Any = CLIPConfig(
            **{key: settings[key] for key in (*halves, "projection_dim") if key in settings}
        )
    # Each half has a `projection_dim` too, often left at a default that the weights do not have.
    config.text_config.projection_dim = config.vision_config.projection_dim = config.projection_dim
    return config


class CLIPVision(VisionTower):
    """CLIP's image half. As in MaskCLIP, a patch attends only to itself in the last block.

    `pooled` is unchanged. `statistics` replaces the checkpoint's own pixel mean and deviation.
    """

    def __init__(self, weights: Weights, statistics: PixelStatistics | None = None) -> None:
        config = _config(weights).vision_config
        mean, std = statistics or pixel_statistics(weights)
        super().__init__(config.projection_dim, config.patch_size, mean, std)
        self.model = load_model(CLIPVisionModelWithProjection, weights, config)

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.vision_model.encoder.layers

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        vision = self.model.vision_model
        *early, last = vision.encoder.layers
        tokens = vision.pre_layrnorm(vision.embeddings(pixels, interpolate_pos_encoding=True))
        for block in early:
            tokens = block(tokens, None)
        pooled, patches = last(tokens, None)[:, 0], tokens[:, 1:]
        attention = last.self_attn
        patches = patches + attention.out_proj(attention.v_proj(last.layer_norm1(patches)))
        patches = patches + last.mlp(last.layer_norm2(patches))
        return self.project(patches), self.project(pooled)

    def project(self, states: Tensor) -> Tensor:
        """Map the (..., D) output of the last block to the text space."""
        return self.model.visual_projection(self.model.vision_model.post_layernorm(states))


class CLIPText(TextTower):
    """CLIP's text half, which projects the state of the end token."""

    def __init__(self, weights: Weights) -> None:
        config = _config(weights)
        text = config.text_config
        super().__init__(weights.name, config.projection_dim, text.max_position_embeddings)
        self.tokenizer = load_tokenizer(weights, config)
        self.model = load_model(CLIPTextModelWithProjection, weights, text)

    @staticmethod
    def width_of(weights: Weights) -> int:
        return _config(weights).projection_dim

    def tokenize(self, text: str) -> list[int]:
        return self.tokenizer(text, split_special_tokens=True, verbose=False)["input_ids"]

    def embed(self, tokens: list[list[int]]) -> Tensor:
        # Attention is causal, so nothing after the first end token matters.
        ids = self.pad(tokens, self.tokenizer.eos_token_id, max(map(len, tokens)))
        return self.model(ids).text_embeds
