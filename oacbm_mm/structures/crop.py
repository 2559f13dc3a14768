"""The part of a photo in which an object was read, and the way back to the photo's pixels.

Axes: N maps, h/w map cells. A box or window runs along the pixels' edges, so that of a whole photo
is 0, 0, width, height.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oacbm_mm.io.frames import Size

Box = tuple[float, float, float, float]
Window = tuple[int, int, int, int]
Grid = NDArray[np.floating[Any]]

OBJECT_ABOVE = 0.5
"""The object is where its mask is above this."""
_PASTED_SIDE = 128
_DRAWN_SIDE = 448


@dataclass(frozen=True, eq=False)
class Crop:
    """A window of a photo, with the maps that were read in it.

    Attributes:
        window: x0, y0, x1, y1 in pixels of the upright photo.
        thumbnail: What the window shows, in RGB.
        maps: (N, h, w) in 0..1, over the window.
        object_mask: (h, w) in 0..1, over the window.
    """

    window: Window
    thumbnail: Image.Image = field(repr=False)
    maps: Grid = field(repr=False)
    object_mask: Grid = field(repr=False)

    @property
    def size(self) -> Size:
        x0, y0, x1, y1 = self.window
        return x1 - x0, y1 - y0

    @property
    def canvas(self) -> Size:
        """The (width, height) on which regions are drawn: the window's, unless that is large."""
        width, height = self.size
        scale = min(1, _DRAWN_SIDE / max(width, height))
        return max(1, round(width * scale)), max(1, round(height * scale))

    def to_photo(self, points: NDArray[Any], size: Size) -> NDArray[np.float64]:
        """Map (n, 2) x, y to the photo, from a grid of (width, height) cells over the window."""
        return np.asarray(points, dtype=np.float64) * self.size / size + self.window[:2]

    def enlarged(self, values: Grid) -> NDArray[np.float32]:
        """Interpolate one (h, w) grid to the canvas. A threshold after this gives a smooth edge."""
        image = Image.fromarray(np.ascontiguousarray(values, dtype=np.float32))
        return np.asarray(image.resize(self.canvas, Image.Resampling.BILINEAR))

    def object_region(self) -> NDArray[np.bool_]:
        """Tell for each pixel of the canvas whether it is the object's."""
        return self.enlarged(self.object_mask) > OBJECT_ABOVE

    def object_box(self) -> Box | None:
        """Give about the `extent` of `object_region`, from the mask's two profiles alone."""
        sides = []
        for axis, count in enumerate(self.canvas):
            profile = self.object_mask.max(axis=axis)
            centres = (np.arange(count) + 0.5) * (len(profile) / count) - 0.5
            heights = np.interp(centres, np.arange(len(profile)), profile)
            if not len(inside := np.flatnonzero(heights > OBJECT_ABOVE)):
                return None
            sides.append((inside[0], inside[-1] + 1))
        return as_box(self.to_photo(np.transpose(sides), self.canvas))

    def extent(self, region: NDArray[np.bool_]) -> Box | None:
        """Give the box in the photo around a region that spans the window, unless it is empty."""
        box, size = extent(region), (region.shape[1], region.shape[0])
        return box and as_box(self.to_photo(np.reshape(box, (2, 2)), size))

    def spot(self, values: Grid) -> Box | None:
        """Give the box in the photo around the peak of one (h, w) map, down to half its height."""
        from scipy.ndimage import label  # It is slow to import.

        heights = self.enlarged(values)
        regions = label(heights >= heights.max() / 2)[0]
        return self.extent(regions == regions.flat[heights.argmax()])

    def peaks(self) -> NDArray[np.float64]:
        """(N, 2) x, y of each map's peak in the photo. (0, 0) is the first pixel's centre."""
        cells = _peak_cells(self.maps)
        pixels = self.to_photo(cells + 0.5, (self.maps.shape[2], self.maps.shape[1])) - 0.5
        return pixels.clip(self.window[:2], np.subtract(self.window[2:], 1))

    def pasted(self, values: Grid, size: Size) -> Grid:
        """Paste (..., h, w) into a grid over the whole photo, of as many cells or a modest number.

        Each cell takes the mean of what it covers, with 0 outside the window.
        """
        x0, y0, x1, y1 = self.window
        rows = _overlaps(y0 / size[1], y1 / size[1], values.shape[-2])
        columns = _overlaps(x0 / size[0], x1 / size[0], values.shape[-1])
        return (rows @ values.astype(np.float32) @ columns.T).clip(0, 1).astype(values.dtype)


def as_box(corners: Any) -> Box:
    """Turn four numbers, or two corners, into a plain tuple."""
    x0, y0, x1, y1 = np.asarray(corners, dtype=np.float64).ravel().tolist()
    return x0, y0, x1, y1


def extent(region: NDArray[np.bool_]) -> Box | None:
    """Give the box around the true cells of (H, W), if it has any."""
    rows, columns = np.flatnonzero(region.any(axis=1)), np.flatnonzero(region.any(axis=0))
    return as_box([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]) if len(rows) else None


def _overlaps(start: float, stop: float, count: int) -> NDArray[np.float32]:
    """Give the share of each cell of 0..1 (rows) that each of `count` in start..stop covers."""
    cells = min(count, _PASTED_SIDE)
    outer, inner = np.arange(cells + 1)[:, None], np.linspace(start, stop, count + 1) * cells
    lengths = np.minimum(outer[1:], inner[1:]) - np.maximum(outer[:-1], inner[:-1])
    return lengths.clip(0).astype(np.float32)


def _peak_cells(maps: Grid) -> NDArray[np.int64]:
    """(N, 2) column, row of each map's highest cell. Of a flat top it is the middle."""
    flat, width = maps.reshape(len(maps), -1), maps.shape[2]
    first = flat.argmax(axis=1)
    tops = flat == flat[np.arange(len(flat)), first, None]
    if np.count_nonzero(tops) > len(flat):
        for number in np.flatnonzero(tops.sum(axis=1) > 1):
            cells = np.flatnonzero(tops[number])
            apart = sum(np.square(x - x.mean()) for x in np.divmod(cells, width))
            first[number] = cells[np.argmin(apart)]
    return np.stack(np.divmod(first, width)[::-1], axis=1)
