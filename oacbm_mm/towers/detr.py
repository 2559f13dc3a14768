"""DETR without its classes: where things are, whatever they are."""

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers import DetrConfig, DetrForObjectDetection

from oacbm_mm.errors import UserError

from .loading import family_of
from .pretrained import load_model, pixel_statistics, reading
from .weights import Weights


class Detr(nn.Module):
    """Turns (B, 3, H, W) RGB in 0..1 into Q `boxes` each, as x0, y0, x1, y1 in 0..1, and `scores`.

    A score is the probability of being any object at all.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        if (family := family_of(weights)) != "detr":
            raise UserError(
                f"{weights.name} is a model of type {family!r}, which cannot propose objects. "
                "Use weights of type detr."
            )
        with reading(weights):
            config = DetrConfig.from_dict(weights.read_json("config.json"))
        self.model = load_model(DetrForObjectDetection, weights, config)
        self.model.model.backbone.to(memory_format=torch.channels_last)
        for name, values in zip(("mean", "std"), pixel_statistics(weights), strict=True):
            self.register_buffer(name, torch.tensor(values)[:, None, None])

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        batch = (pixels - self.mean) / self.std
        output = self.model(batch.contiguous(memory_format=torch.channels_last))
        return {
            "boxes": box_convert(output.pred_boxes, "cxcywh", "xyxy").clamp(0, 1),
            "scores": 1 - output.logits.softmax(dim=-1)[..., -1],
        }
