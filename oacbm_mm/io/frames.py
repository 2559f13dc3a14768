"""A photo's two coordinate frames: as its pixels are stored, and upright after EXIF."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.errors import UserError

Size = tuple[int, int]

# EXIF orientation -> (swap the axes, then reverse x, then reverse y).
_TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class Frame:
    """The upright (width, height) of a photo, and the EXIF orientation that leads to it.

    An annotation was drawn on the stored pixels only if its size says so. Where both frames
    have one size (a half turn, a square photo), it counts as upright.
    """

    size: Size
    orientation: int = 1

    @property
    def stored_size(self) -> Size:
        return (self.size[1], self.size[0]) if _TURNS[self.orientation][0] else self.size

    def needs_turn(self, size: Size, what: object) -> bool:
        """Whether the annotation `what`, of this size, lies in the stored frame."""
        if size not in (self.size, self.stored_size):
            raise UserError(
                f"{what} is {size[0]}x{size[1]}, but its photo is {self.size[0]}x{self.size[1]}. "
                "Resize the annotation with the photo, or use the photo that was labelled."
            )
        return size != self.size

    def upright_map(self, labels: NDArray[Any], what: object) -> NDArray[Any]:
        """The (H, W) label map in the upright frame."""
        if not self.needs_turn((labels.shape[1], labels.shape[0]), what):
            return labels
        _, reverse_x, reverse_y = _TURNS[self.orientation]
        return labels.T[:: -1 if reverse_y else 1, :: -1 if reverse_x else 1]

    def upright_points(
        self, points: NDArray[np.float32], size: Size | None, what: object
    ) -> NDArray[np.float32]:
        """(N, 2) rows of x, y, drawn on a canvas of `size`, in the upright frame."""
        if size is None or not self.needs_turn(size, what):
            return points
        swapped = points[:, ::-1]
        reverse = _TURNS[self.orientation][1:]
        return np.where(reverse, np.array(self.size) - swapped, swapped).astype(np.float32)
