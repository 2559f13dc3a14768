"""The geometry of boxes, each x0, y0, x1, y1."""

import math
from typing import NamedTuple

from oacbm_mm.io.frames import Size
from oacbm_mm.structures.crop import Box, Window

MARGIN = 0.2
"""The share of its box's width and height that an object's crop adds on each side."""
LARGE = 0.1
"""The share of its photo from which a lone object's box needs no crop."""


class Proposal(NamedTuple):
    """A box in pixels of the upright photo, and the probability that it is an object's."""

    box: Box
    score: float


def area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _overlap(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Box, b: Box) -> float:
    return (shared := _overlap(a, b)) and shared / (area(a) + area(b) - shared)


def share_inside(box: Box, outer: Box) -> float:
    return (shared := _overlap(box, outer)) and shared / area(box)


def grown(box: Box, margin: float) -> Box:
    """Add this share of the box's width and height to each side."""
    x, y = margin * (box[2] - box[0]), margin * (box[3] - box[1])
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def window_around(box: Box, margin: float, size: Size) -> Window:
    """Give the whole pixels of a photo of `size` that the grown box touches."""
    x0, y0, x1, y1 = grown(box, margin)
    return (
        max(int(x0), 0),
        max(int(y0), 0),
        min(math.ceil(x1), size[0]),
        min(math.ceil(y1), size[1]),
    )
