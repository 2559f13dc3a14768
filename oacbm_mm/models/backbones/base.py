"""What our backbones share: the pixels that they take and the tuple that they give."""

import sys

from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from oacbm_mm.structures.features import TowerFeatures


class BaseBackbone(BaseModule):
    """Encodes (B, 3, H, W) RGB in 0..255, at any size, as `TowerFeatures`.

    Stock heads read the tuple's last entry by default. mmpretrain's want the pooled feature there
    and mmseg's a map, so as the backbone of a stock segmentor it gives the two maps alone.
    """

    normalises_inputs = True
    maps_only = False
    patch_channels: int
    guidance_channels: int

    def encode(self, inputs: Tensor) -> TowerFeatures:
        raise NotImplementedError

    def guide(self, inputs: Tensor) -> Tensor:
        """Give the (B, G, h, w) guidance alone."""
        return self.encode(inputs).guidance

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        features = self.encode(inputs)
        return features[:2] if self.maps_only else features


@register_module_module_registration_hook
def _notice_segmentor(parent: nn.Module, name: str, child: nn.Module) -> None:
    segmentor = getattr(sys.modules.get("mmseg.models"), "BaseSegmentor", ())  # Slow to import.
    if isinstance(child, BaseBackbone) and isinstance(parent, segmentor):
        child.maps_only = True
