"""A mask head that needs no masks or boxes."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.discovery import find_foreground
from oacbm_mm.layers.state import Fitted
from oacbm_mm.layers.upsampling import SCALE
from oacbm_mm.registry import register

_WHOLE_PHOTO = 10.0  # The logit of every pixel, until it is fitted.
_SHARPNESS = 10.0


@register("MODELS")
class ProbeMaskHead(Fitted, BaseModule):
    """Marks the kind of thing that the training photos have in their middle, wherever it is.

    It is one linear probe on the guidance features. Marked parts that lie outside of what that
    finds, such as a flower's leaves, each add one more.

    Args:
        in_channels: With `text_channels`, the input's widths. A `Grounder` fills them in.
        loss_decode: Unused: a `Grounder` passes it to any mask head.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        in_channels: int,
        text_channels: int,
        loss_decode: Any = (),
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__("weight", "bias")
        self.init_cfg, self.guidance = init_cfg, slice(text_channels, in_channels)

    def segment(self, features: Tensor, *_: Tensor) -> Tensor:
        """Turn (B, D + G, h, w) frozen features into (B, 1, 4h, 4w) logits."""
        logits = features[:, :1] * 0 + _WHOLE_PHOTO
        if self.is_fitted:
            logits = F.conv2d(features[:, self.guidance], self.weight[..., None, None], self.bias)
            logits = logits.amax(dim=1, keepdim=True)
        return resize(logits, (SCALE * features.shape[2], SCALE * features.shape[3]))

    def fit(self, frozen: Tensor) -> Tensor:
        """Find the objects in n photos' frozen features, on the CPU. Returns (n, 1, h, w) masks."""
        features = frozen[:, self.guidance].movedim(1, -1).float().contiguous()
        probe = find_foreground(features)
        self.store({}, **probe._asdict())
        return F.linear(features, *probe).sigmoid().movedim(-1, 1)

    def foreground(self, frozen: Tensor) -> Tensor:
        """(n, 1, h, w) the masks that `fit` found, on the CPU."""
        weight, bias = self.weight[:1, :, None, None].cpu(), self.bias[:1].cpu()
        return F.conv2d(frozen[:, self.guidance], weight, bias).sigmoid()

    def widen(self, weight: Tensor, bias: Tensor) -> None:
        """Have the object also hold the places where any of these (T, G) probes is above 0."""
        weight = torch.cat([self.weight[:1], _SHARPNESS * weight.to(self.weight)])
        bias = torch.cat([self.bias[:1], _SHARPNESS * bias.to(self.bias)])
        self.store({}, weight=weight, bias=bias)
