"""Weights in open_clip's format: its own ViTs, and SigLIP on a timm trunk."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import open_clip
import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from open_clip.model import _build_text_tower, _build_vision_tower
from open_clip.tokenizer import HFTokenizer, SimpleTokenizer
from torch import Tensor, nn

from oacbm_mm.errors import UserError

from .base import TextTower, VisionTower
from .pretrained import fill, read_tensors, reading
from .weights import OPEN_CLIP_CONFIG, OPEN_CLIP_TENSORS, Weights, locate


class _Settings(NamedTuple):
    width: int
    vision: dict[str, Any]
    text: dict[str, Any]
    quick_gelu: bool
    mean: Sequence[float]
    std: Sequence[float]


def _settings(weights: Weights) -> _Settings:
    if weights.architecture:
        model = open_clip.get_model_config(weights.architecture)
        extras = open_clip.get_pretrained_cfg(weights.architecture, weights.tag)
    else:
        saved = weights.read_json(OPEN_CLIP_CONFIG)
        model, extras = saved.get("model_cfg", {}), saved.get("preprocess_cfg", {})
    if not {"embed_dim", "vision_cfg", "text_cfg"} <= model.keys() or "multimodal_cfg" in model:
        raise _unsupported(weights, "is not a pair of an image tower and a text tower")
    return _Settings(
        model["embed_dim"],
        model["vision_cfg"],
        model["text_cfg"],
        # A tag knows the activation that it was trained with; open_clip only warns of a mismatch.
        extras.get("quick_gelu", model.get("quick_gelu", False)),
        extras.get("mean", open_clip.OPENAI_DATASET_MEAN),
        extras.get("std", open_clip.OPENAI_DATASET_STD),
    )


def _unsupported(weights: Weights, reason: str) -> UserError:
    return UserError(
        f"{weights.name} {reason}, which is not supported. "
        "Use one of open_clip's ViT or SigLIP models, such as ViT-B-16."
    )


def _tensors(weights: Weights) -> dict[str, Tensor]:
    choices = [weights.filename] if weights.filename else OPEN_CLIP_TENSORS
    return read_tensors(weights, [weights.file(*choices)])


def load_vision(weights: Weights) -> VisionTower:
    settings = _settings(weights)
    config: dict[str, Any] = dict(settings.vision, patch_dropout=0.0, output_tokens=False)
    if trunk := config.get("timm_model_name"):
        if not trunk.startswith("vit_") or config.get("timm_pool") != "map":
            raise _unsupported(weights, f"has the image tower {trunk}")
        options = dict(config.get("timm_model_kwargs") or {}, dynamic_img_size=True)
        config.update(timm_model_pretrained=False, timm_model_kwargs=options)
    elif isinstance(config.get("layers"), list | tuple):
        raise _unsupported(weights, "has a ResNet image tower")
    elif config.get("attentional_pool") or config.get("pool_type") == "none":
        raise _unsupported(weights, "pools its patches with a module of its own")
    tensors = _tensors(weights)
    with reading(weights):
        model = _build_vision_tower(settings.width, config, settings.quick_gelu)
    fill(model, weights, tensors, "visual.")
    return (_TimmVision if trunk else _NativeVision)(model, settings)


class _NativeVision(VisionTower):
    """Where a class token is pooled, a patch attends only to itself in the last block."""

    def __init__(self, model: Any, settings: _Settings) -> None:
        super().__init__(settings.width, model.patch_size[0], settings.mean, settings.std)
        self.model = model

    @property
    def blocks(self) -> nn.ModuleList:
        return self.model.transformer.resblocks

    def _tokens(self, pixels: Tensor) -> Tensor:
        model = self.model
        grid, positions = model.conv1(pixels), model.positional_embedding
        table = rearrange(positions[1:], "(h w) d -> 1 d h w", h=model.grid_size[0])
        if table.shape[-2:] != grid.shape[-2:]:
            table = F.interpolate(table, grid.shape[-2:], mode="bicubic", align_corners=False)
        first = repeat(model.class_embedding + positions[0], "d -> b 1 d", b=pixels.shape[0])
        return model.ln_pre(torch.cat([first, rearrange(grid + table, "b d h w -> b (h w) d")], 1))

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        model, tokens = self.model, self._tokens(pixels)
        *early, last = self.blocks
        for block in early:
            tokens = block(tokens)
        final = last(tokens)
        patches = final[:, 1:]
        if model.pool_type == "tok":
            count = patches.shape[1]
            alone = torch.eye(count, dtype=torch.bool, device=tokens.device)
            mask = tokens.new_full((count, count), -math.inf).masked_fill(alone, 0)
            patches = last(tokens[:, 1:], attn_mask=mask)
        return model.ln_post(patches) @ model.proj, model._pool(final)[0] @ model.proj


class _TimmVision(VisionTower):
    """Gives for each patch what the pooling head would if it attended to that patch alone."""

    def __init__(self, model: Any, settings: _Settings) -> None:
        patch_size = model.trunk.patch_embed.patch_size[0]
        super().__init__(settings.width, patch_size, settings.mean, settings.std)
        self.model = model

    @property
    def blocks(self) -> nn.ModuleList:
        return nn.ModuleList(self.model.trunk.blocks)

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        trunk, project = self.model.trunk, self.model.head
        tokens, pool = trunk.forward_features(pixels), trunk.attn_pool
        _, values = pool.kv(tokens[:, trunk.num_prefix_tokens :]).chunk(2, dim=-1)
        patches = pool.proj(values)
        patches = patches + pool.mlp(pool.norm(patches))
        return project(trunk.head(trunk.fc_norm(patches))), project(trunk.forward_head(tokens))


class OpenCLIPText(TextTower):
    """open_clip's own text transformer, with the tokenizer and cleaning that its config names."""

    def __init__(self, weights: Weights) -> None:
        settings = _settings(weights)
        config = dict(settings.text, output_tokens=False)
        for key in ("hf_model_name", "tokenizer_type", "tokenizer_mode", "variable_text"):
            if config.get(key):
                raise _unsupported(weights, f"has a text tower with {key}={config[key]!r}")
        super().__init__(weights.name, settings.width, config.get("context_length", 77))
        self.tokenizer = _tokenizer(weights, config)
        tensors = _tensors(weights)
        with reading(weights):
            self.model = _build_text_tower(settings.width, config, settings.quick_gelu)
        nested = any(key.startswith("text.") for key in tensors)
        fill(self.model, weights, tensors, "text." if nested else "")

    @staticmethod
    def width_of(weights: Weights) -> int:
        return _settings(weights).width

    def tokenize(self, text: str) -> list[int]:
        tokens = self.tokenizer.encode(text, add_special_tokens=True)
        if self.tokenizer.eot_token_id in tokens[:-1]:
            raise UserError(
                f"The text {text!r} spells the end token of {self.name}, which would cut it "
                "short. Reword it."
            )
        return tokens

    def embed(self, tokens: list[list[int]]) -> Tensor:
        return self.model(self.pad(tokens, self.tokenizer.pad_token_id or 0))


def _tokenizer(weights: Weights, config: dict[str, Any]) -> Any:
    known = ("clean", "strip_sep_token", "additional_special_tokens")
    options = config.get("tokenizer_kwargs") or {}
    options = {key: value for key, value in options.items() if key in known}
    source = config.get("hf_tokenizer_name")
    if not source:
        return SimpleTokenizer(**options)
    own = source == weights.repo or not (weights.repo or weights.architecture)
    holder = weights if own else locate(source, source, None, "tokenizer_config.json")
    folder = str(holder.tokenizer_folder())
    with reading(holder):
        return HFTokenizer(folder, local_files_only=True, trust_remote_code=False, **options)
