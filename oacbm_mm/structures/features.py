"""What is computed once a photo, whatever the vocabulary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


class TowerFeatures(NamedTuple):
    """What a backbone gives.

    Attributes:
        patches: (B, D, h, w) in the text space.
        guidance: (B, G, h', w') from the guidance tower, or else `patches` again.
        pooled: (B, D) the tower's own embedding of the whole photo.
    """

    patches: Tensor
    guidance: Tensor
    pooled: Tensor


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """A batch of encoded photos. Indexing it selects photos.

    Attributes:
        pixels: (B, 3, H, W) RGB in 0..255.
        frozen: (B, D + G, h, w) both towers' features on one grid, each of unit variance.
        adapted: (B, G', h, w) what the neck reads: the adapter's output, or else the guidance.
        windows: (B, 3) as in `layers.zoom`, if the towers saw only these. The features still
            cover the whole photo, and mean nothing outside of them.
        anomaly: (B, 1, h, w) in fitting, what the neck takes for its distances from good patches.
    """

    pixels: Tensor
    towers: TowerFeatures
    frozen: Tensor
    adapted: Tensor
    windows: Tensor | None = None
    anomaly: Tensor | None = None

    def __getitem__(self, rows: slice | Tensor) -> "ImageFeatures":
        return _map([self], lambda values: values[0][rows])

    def float(self) -> "ImageFeatures":
        return _map([self], lambda values: values[0].float())

    @staticmethod
    def cat(batches: Sequence["ImageFeatures"]) -> "ImageFeatures":
        return batches[0] if len(batches) == 1 else _map(batches, torch.cat)


def _map(batches: Sequence[ImageFeatures], function: Callable[[Any], Tensor]) -> ImageFeatures:
    """Make each tensor from the list of the batches' own."""
    fields: dict[str, Any] = {}
    for name, first in vars(batches[0]).items():
        values = [getattr(batch, name) for batch in batches]
        if name == "towers":
            fields[name] = TowerFeatures(*map(function, zip(*values, strict=True)))
        elif first is not None:
            fields[name] = function(values)
    return ImageFeatures(**fields)
