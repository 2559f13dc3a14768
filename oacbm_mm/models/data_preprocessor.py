"""From a batch of the data loader to the pixels that our backbones take."""

from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor

from oacbm_mm.errors import UserError
from oacbm_mm.registry import register


@register("MODELS")
class PhotoPreprocessor(BaseDataPreprocessor):
    """Stacks photos of one size into float RGB in 0..255. Each tower normalises for itself."""

    def forward(self, data: Any, training: bool = False) -> dict[str, Any]:
        data = self.cast_data(data)
        photos = list(data["inputs"])
        if len({photo.shape for photo in photos}) > 1:
            raise UserError(
                "The photos of a batch differ in size. Add ResizePhoto to the pipeline."
            )
        return {"inputs": torch.stack(photos).float(), "data_samples": data.get("data_samples")}
