"""Pixel labels kept as polygons and run lengths, and drawn when they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from oacbm_mm.datasets.layouts.source import BACKGROUND, IGNORE, Box
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Frame, Size

WHOLE = -3  # in place of a part number: the outline of the whole object


@dataclass(frozen=True, eq=False)
class Outline:
    """COCO run lengths: down each column in turn, starting with background."""

    runs: NDArray[np.int32]
    size: Size

    @classmethod
    def from_polygon(cls, points: Sequence[float], size: Size, where: str) -> "Outline":
        """Fill a polygon of x, y, x, y... with at least three corners, as pycocotools does."""
        corners = np.array(points, dtype=np.float64)
        if corners.size % 2 or not (np.abs(corners.reshape(-1, 2)) <= 3 * max(size)).all():
            raise UserError(
                f"{where} has a polygon with an odd count of numbers, or far outside its "
                f"{size[0]}x{size[1]} photo. Give x, y pairs in pixels."
            )
        (rle,) = coco_mask.frPyObjects([corners.tolist()], size[1], size[0])
        return cls.from_runs(rle["counts"].decode(), size, where)

    @classmethod
    def from_runs(cls, counts: str | Sequence[int], size: Size, where: str) -> "Outline":
        runs = _expand(counts) if isinstance(counts, str) else counts
        if sum(runs) != size[0] * size[1] or min(runs) < 0:
            raise UserError(
                f"{where} has run lengths that cover {sum(runs)} pixels, not the "
                f"{size[0]}x{size[1]} of its photo. Export the mask again."
            )
        return cls(np.array(runs, dtype=np.int32), size)

    @property
    def area(self) -> int:
        return int(self.runs[1::2].sum())

    def fill(self) -> NDArray[np.bool_]:
        """(H, W) true inside."""
        return np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs).reshape(self.size).T

    def box(self) -> Box:
        """The bounds of an outline that is not empty."""
        inside = self.fill()
        xs, ys = np.flatnonzero(inside.any(0)), np.flatnonzero(inside.any(1))
        return float(xs[0]), float(ys[0]), float(xs[-1] + 1), float(ys[-1] + 1)


@dataclass(frozen=True)
class Outlines:
    """Regions from (part, outline) pairs on one canvas. Where they overlap, the smaller wins.

    Unlabelled pixels are background, or ignored inside an outline of the whole object.
    """

    layers: tuple[tuple[int, Outline], ...]

    def check(self, frame: Frame) -> None:
        """The sample checks the canvas, and nothing else can be wrong."""

    def draw(self, frame: Frame) -> tuple[NDArray[np.int32], NDArray[np.int8] | None]:
        parts = np.full(self.layers[0][1].size[::-1], BACKGROUND, dtype=np.int32, order="F")
        order = sorted(self.layers, key=lambda pair: (pair[0] != WHOLE, -pair[1].area, pair[0]))
        for part, outline in order:
            np.copyto(parts, part, where=outline.fill())
        parts = frame.upright_map(parts, "The annotation")
        whole = ((parts >= 0) | (parts == WHOLE)).astype(np.int8) - (parts == IGNORE)
        parts[parts == WHOLE] = IGNORE
        return parts, whole


def _expand(text: str) -> list[int]:
    """COCO's compressed run lengths. pycocotools has no call that checks them or gives them out.

    A number is groups of five bits, low first, with a sixth that says whether more follow.
    From the fourth on, it is the difference to the run before the last.
    """
    runs: list[int] = []
    value = shift = 0
    for letter in text:
        group = ord(letter) - 48
        value |= (group & 31) << shift
        shift += 5
        if not group & 32 or shift > 60:
            value -= (group >> 4 & 1) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
