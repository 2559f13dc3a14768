"""The object mask head, as a stage of a `Grounder` and as a stock decode or auxiliary head."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.clustering import ClusterStage
from oacbm_mm.layers.edges import snap_to_edges
from oacbm_mm.layers.instances import keep_main_object
from oacbm_mm.layers.upsampling import SCALE, EdgeAwareUpsampler, blend
from oacbm_mm.registry import register

_DECODE_HEAD = dict(
    out_channels=1,
    threshold=0.5,
    dropout_ratio=0,
    loss_decode=dict(type="CrossEntropyLoss", use_sigmoid=True, avg_non_ignore=True),
    init_cfg=None,
)


@register("MODELS")
class HCMaskHead(BaseDecodeHead):
    """Clusters object names into one token O_N, for the mask `sigmoid(scale * cos(O_N, P) + bias)`.

    In a stock model it takes `BaseDecodeHead`'s arguments too, and tells object (1) from
    background (0). The vocabulary is fixed there, so one learned token stands for the names.

    Args:
        in_channels: With `text_channels`, the input's widths. A `Grounder` fills them in.
        clusters: The tokens left after each stage. The last is 1.
        edge_aware: Upsample with learned weights rather than bilinearly.
        single: Outside training, keep only the main one of several objects that stand apart.
        background: In a stock model, on data with no object masks: the label that is no object.
        channels: mmseg's name for `width`.
        sharpen: Outside training, move the outline onto the photo's edges.
        ramp: Under `single`, how gradually another object is dropped: see `keep_main_object`.
    """

    def __init__(
        self,
        in_channels: int,
        text_channels: int = 1,
        width: int = 64,
        clusters: Sequence[int] = (8, 4, 1),
        edge_aware: bool = True,
        single: bool = False,
        background: int = 0,
        channels: int | None = None,
        num_classes: int = 2,
        sharpen: bool = False,
        ramp: float = 0.3,
        **decode_head: Any,
    ) -> None:
        if not clusters or clusters[-1] != 1:
            raise ValueError(f"clusters is {clusters}, but the last stage must leave 1 token.")
        width, decode_head = channels or width, {**_DECODE_HEAD, **decode_head}
        with torch.random.fork_rng(devices=[]):  # A layer that goes must not change a seed's model.
            super().__init__(in_channels, width, num_classes=num_classes, **decode_head)
        del self.conv_seg
        self.text_channels, self.single, self.background = text_channels, single, background
        self.sharpen, self.ramp = sharpen, ramp
        self.patches = nn.Sequential(nn.Linear(self.in_channels, width), nn.LayerNorm(width))
        self.objects = nn.Sequential(nn.Linear(text_channels, width), nn.LayerNorm(width))
        self.stages = nn.ModuleList(ClusterStage(width, count) for count in clusters)
        self.log_scale = nn.Parameter(torch.tensor(math.log(10.0)))
        self.bias = nn.Parameter(torch.zeros(()))
        self.upsampler = EdgeAwareUpsampler(width) if edge_aware else None

    def segment(self, features: Tensor, objects: Tensor, pixels: Tensor | None = None) -> Tensor:
        """Turn (B, D, h, w) features, (O, T) object names and photos into (B, 1, 4h, 4w) logits."""
        height, width = features.shape[-2:]
        patches = self.patches(rearrange(features, "b d h w -> b (h w) d"))
        tokens = self.objects(objects).expand(patches.shape[0], -1, -1)
        for stage in self.stages:
            tokens = stage(tokens, patches)
        cosine = F.normalize(tokens, dim=-1) @ F.normalize(patches, dim=-1).mT
        logits = (self.log_scale.exp() * cosine + self.bias).unflatten(-1, (height, width))
        if self.upsampler is None:
            logits = resize(logits, (SCALE * height, SCALE * width))
        else:
            logits = blend(
                logits, self.upsampler(patches.mT.unflatten(-1, (height, width)), pixels)
            )
        if self.sharpen and pixels is not None and not self.training:
            logits = snap_to_edges(logits, pixels)
        return logits

    def main_object(self, logits: Tensor) -> Tensor:
        """Under `single`, keep one of the objects that `segment` marked."""
        return keep_main_object(logits, self.ramp) if self.single and not self.training else logits

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = self._transform_inputs(inputs)
        return self.main_object(self.segment(features, features.new_ones(1, self.text_channels)))

    def _stack_batch_gt(self, batch_data_samples: Sequence[Any]) -> Tensor:
        if all("gt_object_mask" in sample for sample in batch_data_samples):
            masks = torch.stack([sample.gt_object_mask.data for sample in batch_data_samples])
            return masks.where((masks == 0) | (masks == 1), self.ignore_index)
        labels = super()._stack_batch_gt(batch_data_samples)
        return labels.where(labels == self.ignore_index, labels != self.background)
