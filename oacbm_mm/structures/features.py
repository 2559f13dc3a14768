"""What is computed once a photo, whatever the vocabulary."""

from dataclasses import dataclass
from typing import NamedTuple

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
        towers = TowerFeatures(*(features[rows] for features in self.towers))
        windows, anomaly = (x if x is None else x[rows] for x in (self.windows, self.anomaly))
        return ImageFeatures(
            self.pixels[rows], towers, self.frozen[rows], self.adapted[rows], windows, anomaly
        )
