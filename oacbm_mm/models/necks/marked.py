"""The probes of the parts that a person has marked."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.layers.blocks import positions, resize
from oacbm_mm.layers.marks import Marks, PartProbe, fit_part, in_context
from oacbm_mm.layers.state import Fitted

_EDGE = 0.55  # The share of its peak at which a map falls to a half.
_SLOPE = 8.0


class MarkedProbes(Fitted):
    """One `PartProbe` for each of T marked parts, whose names `about` holds."""

    weight: Tensor  # (T, G)
    bias: Tensor
    floor: Tensor

    def __init__(self) -> None:
        super().__init__(*PartProbe._fields)

    @property
    def parts(self) -> list[str]:
        return self.about.value or []

    def fit(
        self, guidance: Tensor, marks: Marks, parts: Sequence[str], only: str | None = None
    ) -> None:
        """Learn each of the R `parts` that is marked on the photos of (n, G, h, w) features.

        Args:
            only: Learn this part alone, and keep the others as they are.
        """
        kept = zip(self.parts, self.weight.cpu(), self.bias.cpu(), self.floor.cpu(), strict=True)
        probes = {name: PartProbe(*own) for name, *own in kept if only not in (None, name)}
        numbers = [r for r, name in enumerate(parts) if only in (None, name)]
        if shown := [r for r in numbers if marks.shown[:, r].any()]:
            features = in_context(guidance.float())
            probes |= {parts[r]: fit_part(features, marks, r) for r in shown}
        if not probes:
            return self.clear()
        stacked = map(torch.stack, zip(*probes.values(), strict=True))
        self.store(list(probes), **dict(zip(PartProbe._fields, stacked, strict=True)))

    def values(self, guidance: Tensor) -> Tensor:
        """(N, T, h, w) about 1 on each part, and 0 elsewhere."""
        return in_context(F.conv2d(guidance, self.weight[..., None, None], self.bias))

    def forward(self, guidance: Tensor, masks: Tensor, names: Sequence[str]) -> Tensor:
        """Give the (N, R, H, W) logits of these parts on (N, 1, H, W) objects.

        Those of a part that was not marked mean nothing.
        """
        rows = positions(names, self.parts).to(guidance.device)
        values = resize(self.values(guidance)[:, rows], masks.shape[-2:])
        peaks = (values * masks).amax(dim=(2, 3), keepdim=True)
        level = torch.maximum(_EDGE * peaks, self.floor[rows, None, None])
        return _SLOPE * (values - level)
