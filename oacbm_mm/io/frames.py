"""A photo's two coordinate frames: as its pixels are stored, and upright after EXIF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.errors import UserError

Size = tuple[int, int]


@dataclass(frozen=True)
class Frame:
    """The upright (width, height) of a photo, and the EXIF orientation that leads to it.

    An annotation was drawn on the stored pixels only if its size says so. Where both frames
    have one size (a half turn, a square photo), it counts as upright.
    """

    size: Size
    orientation: int = 1

    def needs_turn(self, size: Size, what: object) -> bool:
        """Tell whether the annotation `what`, of this size, lies in the stored frame."""
        stored = self.size[::-1] if self.orientation >= 5 else self.size
        if size not in (self.size, stored):
            raise UserError(
                f"{what} is {size[0]}x{size[1]}, but its photo is {self.size[0]}x{self.size[1]}. "
                "Resize the annotation with the photo, or use the photo that was labelled."
            )
        return size != self.size

    def upright_map(self, labels: NDArray[Any], what: object) -> NDArray[Any]:
        """Turn an (H, W) label map into the upright frame."""
        if not self.needs_turn((labels.shape[1], labels.shape[0]), what):
            return labels
        reverse_x, reverse_y = self._reversed
        return labels.T[:: -1 if reverse_y else 1, :: -1 if reverse_x else 1]

    def upright_points(
        self, points: NDArray[np.float32], size: Size | None, what: object
    ) -> NDArray[np.float32]:
        """Turn (N, 2) rows of x, y, drawn on a canvas of `size`, into the upright frame."""
        if size is None or not self.needs_turn(size, what):
            return points
        swapped = points[:, ::-1]
        return np.where(self._reversed, np.array(self.size) - swapped, swapped).astype(np.float32)

    @property
    def _reversed(self) -> tuple[bool, bool]:
        """Whether x and y run backwards once orientations 5 to 8 have swapped the axes."""
        return self.orientation in (6, 7), self.orientation in (7, 8)
