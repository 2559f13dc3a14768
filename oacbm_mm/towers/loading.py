"""Choosing the tower for a checkpoint. A family's library is imported only when it is used."""

from pkgutil import resolve_name
from typing import Any

from oacbm_mm.errors import UserError

from .base import TextTower, VisionTower
from .weights import OPEN_CLIP, Weights

_VISION = {
    "siglip": "siglip:SiglipVision",
    "clip": "clip:CLIPVision",
    "llm2clip": "llm2clip:load_vision",
    "open_clip": "openclip:load_vision",
}
_TEXT = {
    "siglip": "siglip:SiglipText",
    "clip": "clip:CLIPText",
    "open_clip": "openclip:OpenCLIPText",
}
_GUIDANCE = {"dinov2": "dinov2:Dinov2Vision", "dinov2_with_registers": "dinov2:Dinov2Vision"}


def load_vision_tower(weights: Weights) -> VisionTower:
    """Load the image half of an image-text model, in evaluation mode, its parameters trainable.

    Args:
        weights: What `resolve` found.

    Returns:
        A module from (B, 3, H, W) RGB in 0..1 to a dict of unnormalised `patches` (B, D, h, w)
        and `pooled` (B, D).
    """
    return _choose(weights, _VISION, "an image-text tower")(weights).eval()


def load_guidance_tower(weights: Weights) -> VisionTower:
    """Load DINOv2, in evaluation mode, its parameters trainable."""
    return _choose(weights, _GUIDANCE, "a guidance tower")(weights).eval()


def load_text_tower(weights: Weights) -> TextTower:
    """Load the text half of an image-text model.

    Args:
        weights: What `resolve` found.

    Returns:
        A module whose `encode` maps N texts to unnormalised (N, D) float32 on the CPU.
    """
    return _choose(weights, _TEXT, "a text tower")(weights).eval()


def text_width(weights: Weights) -> int:
    """Read the width of an image-text model's text space, from its config alone."""
    if family_of(weights) == "llm2clip":
        return weights.read_json("config.json")["projection_dim"]
    return _choose(weights, _TEXT, "a text tower").width_of(weights)


def family_of(weights: Weights) -> str:
    """Return `open_clip`, `llm2clip`, or else the config's `model_type`."""
    if weights.name.startswith(OPEN_CLIP):
        return "open_clip"
    config = weights.read_json("config.json")
    if "LLM2CLIP" in str([config.get("architectures"), config.get("auto_map")]):
        return "llm2clip"
    return str(config.get("model_type"))


def _choose(weights: Weights, classes: dict[str, str], role: str) -> Any:
    family = family_of(weights)
    if family == "siglip2":
        raise UserError(
            f"{weights.name} is a NaFlex SigLIP2, which is not supported. Use a fixed-resolution "
            "one such as google/siglip2-base-patch16-224; it takes any input size here."
        )
    if family not in classes:
        raise UserError(
            f"{weights.name} is a model of type {family!r}, which cannot be {role}. "
            f"Use weights of type {' or '.join(classes)}."
        )
    return resolve_name(f"{__package__}.{classes[family]}")
