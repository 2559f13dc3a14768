"""A mask head that needs no masks or boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.layers.discovery import PatchRegression, find_foreground, stands_out
from oacbm_mm.layers.growing import Novelty, fill_in
from oacbm_mm.layers.marks import Marks
from oacbm_mm.layers.probe import LinearProbe
from oacbm_mm.layers.upsampling import SCALE
from oacbm_mm.layers.zoom import best_windows
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.registry import register

_WHOLE_PHOTO = 10.0  # The logit of every pixel, until it is fitted.
_SHARPNESS = 10.0
_FILL_SHARPNESS = 0.4  # Nearly a mean, or the object would take in any odd thing beside it.
_OFF_OBJECT = 0.7  # A part whose marks have less of the object mask than this widens it.
_STANDS_OUT = 0.11  # Tiles have 0.08, blood cells 0.15, and flowers and food about 0.4.
_SMALL = 0.8  # A window holds this much of three small objects in four. Birds have 0.68.
_OBJECT = ""  # The probe's name for the object, which no part can have.


@register("MODELS")
class ProbeMaskHead(BaseModule):
    """Marks the kind of thing that the training photos have in their middle, wherever it is.

    It is one linear probe on the guidance features. Marked parts that lie outside of what that
    finds, such as a flower's leaves, each add one more. Where the middle is much like the rest,
    as on a surface, the whole frame is the object.

    Args:
        in_channels: With `text_channels`, the input's widths. A `Grounder` fills them in.
        loss_decode: Unused: a `Grounder` passes it to any mask head.
        zoom: If fitting finds that the objects are small, the towers see a window around each.

    Attributes:
        finder: If so, finds the object in a glance at the whole photo.
        novelty: Finds the patches that are filled in from around them. A model of 0.1.0 has none.
    """

    def __init__(
        self,
        in_channels: int,
        text_channels: int,
        loss_decode: Any = (),
        init_cfg: Mapping[str, Any] | None = None,
        zoom: bool = True,
    ) -> None:
        super().__init__(init_cfg)
        self.probe, self.guidance = LinearProbe(), slice(text_channels, in_channels)
        self.zoom, self.finder, self.novelty = zoom, LinearProbe(), Novelty()

    def segment(self, features: Tensor, *_: Tensor) -> Tensor:
        """Turn (B, D + G, h, w) frozen features into (B, 1, 4h, 4w) logits."""
        logits = features[:, :1] * 0 + _WHOLE_PHOTO
        if self.probe.is_fitted:
            logits = self.probe(features[:, self.guidance]).amax(dim=1, keepdim=True)
        if self.novelty.is_fitted:
            logits = fill_in(logits, self.novelty(features[:, self.guidance]), _FILL_SHARPNESS)
        return resize(logits, (SCALE * features.shape[2], SCALE * features.shape[3]))

    def fit(self, frozen: Tensor, whole_frame: bool = False) -> Tensor:
        """Find the objects in n photos' frozen features, on the CPU. Returns (n, 1, h, w) masks."""
        self.probe.clear()
        self.novelty.clear()
        if not whole_frame:
            features = frozen[:, self.guidance].movedim(1, -1).float().contiguous()
            probe = find_foreground(features)
            masks = F.linear(features, *probe).sigmoid().movedim(-1, 1)
            if self.finder.is_fitted or stands_out(frozen, masks) >= _STANDS_OUT:
                self.probe.assign([_OBJECT], probe)
                self.novelty.fit(frozen[:, self.guidance])
                return masks
        return torch.ones_like(frozen[:, :1], dtype=torch.float32)

    def are_small(self, masks: Tensor) -> bool:
        """Tell whether most of (n, 1, h, w) objects fit in a window."""
        return bool(best_windows((2 * masks - 1).relu())[1].quantile(0.25) >= _SMALL)

    def fit_finder(self, glances: Tensor, masks: Tensor) -> None:
        """Learn (n, 1, h, w) masks from the (n, G, ., .) features of a glance, on the CPU."""
        targets = F.adaptive_avg_pool2d(masks, (glances.shape[2], glances.shape[3])).flatten(2).mT
        ridge = PatchRegression(glances.flatten(2).mT, torch.ones_like(targets))
        self.finder.assign([_OBJECT], ridge.fit(_SHARPNESS * (targets - 0.5)))

    def without_marks(self, frozen: Tensor) -> Tensor:
        """Give the (n, 1, h, w) objects of (n, D + G, h, w) before `take_in`, on the CPU."""
        if not self.probe.is_fitted:
            return torch.ones_like(frozen[:, :1], dtype=torch.float32)
        return self.probe(frozen[:, self.guidance].to(self.probe.bias), [_OBJECT]).sigmoid().cpu()

    def take_in(self, neck: ProbeNeck, masks: Tensor, marks: Marks, parts: Sequence[str]) -> None:
        """Widen the object by each of the R `parts` whose marks lie off it.

        Args:
            masks: (n, 1, h, w) the marked photos' objects, `without_marks`.
        """
        if not self.probe.is_fitted:
            return
        width, floors = neck.widths[1], neck.floors.value
        off = (marks.heat * masks).sum(dim=(0, 2, 3)) < _OFF_OBJECT * marks.heat.sum(dim=(0, 2, 3))
        names = [part for part, out in zip(parts, off, strict=True) if out and part in floors]
        weight, bias = (values.cpu() for values in neck.probe.select(names, width))
        shares = 1 - 0.5 * neck.sides.knows(names).cpu()  # Its side gives a part half its value.
        bias = bias - shares * torch.tensor([floors[name] for name in names])
        self.probe.assign([_OBJECT], self.probe.select([_OBJECT], width))
        self.probe.update(names, Linear(_SHARPNESS * weight, _SHARPNESS * bias))
