"""An object's outline and its parts' regions, as polygons in the photo's pixels.

The report and the COCO file both draw on these. Maps are interpolated before any threshold, and a
polygon runs where the threshold is crossed, so it has no steps.
"""

from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray

from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.structures.crop import OBJECT_ABOVE, Crop

PART_ABOVE = 0.3
"""A pixel of the object goes to the part whose map is highest there, if that is above this."""
_SPECK = 0.002  # A piece or a hole smaller than this share of the object is left out.
_TOLERANCE = 1 / 800  # How far a polygon may stray, as a share of the crop's long side.

Polygon = NDArray[np.float64]
Values = NDArray[np.float32]


class Region(NamedTuple):
    """One connected piece of an object or of a part.

    Attributes:
        outline: (n, 2) x, y in pixels of the upright photo. `holes` likewise.
        score: The mean of its map within it.
        middle: The x, y that lies deepest inside it.
    """

    outline: Polygon
    holes: list[Polygon]
    score: float
    middle: tuple[float, float]


def object_regions(explanation: Explanation) -> list[Region]:
    """Trace the pieces of the object, the largest first."""
    if not explanation.object_found:
        return []
    mask = (view := explanation.view).enlarged(view.object_mask)
    return _trace(view, mask - OBJECT_ABOVE, mask, _SPECK * np.count_nonzero(mask > OBJECT_ABOVE))


def part_regions(explanation: Explanation) -> dict[int, list[Region]]:
    """Share the object out among its visible parts. Returns each part's pieces, by its number.

    Where a part's concepts have maps of their own, its map is the highest of them.
    """
    if not explanation.object_found:
        return {}
    view, maps = explanation.view, {}
    for part in np.unique(explanation.tree.part_of[explanation.located]).tolist():
        own = view.maps[np.unique(explanation.map_of[explanation.tree.part_of == part])]
        if own.max(initial=0) > PART_ABOVE:
            maps[part] = view.enlarged(own.max(axis=0))
    inside = view.enlarged(view.object_mask) - OBJECT_ABOVE
    best, second = np.full((2, *inside.shape), PART_ABOVE, dtype=np.float32)
    for values in maps.values():
        best, second = np.maximum(best, values), np.maximum(second, np.minimum(best, values))
    least, regions = _SPECK * np.count_nonzero(inside > 0), {}
    for part, values in maps.items():
        lead = values - np.where(values == best, second, best)
        if pieces := _trace(view, np.minimum(lead, inside), values, least):
            regions[part] = pieces
    return regions


def area(polygon: Polygon) -> float:
    return cv2.contourArea((polygon - polygon[0]).astype(np.float32))


def _trace(view: Crop, excess: Values, values: Values, least: float) -> list[Region]:
    """Trace where `excess` is above 0 on the crop's canvas, in pieces of over `least` pixels."""
    left, top, width, height = cv2.boundingRect((excess > 0).astype(np.uint8))
    if not width:
        return []
    # Only the box around it is traced, with a pixel to spare on each side.
    near = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
    excess, values, corner = excess[near], values[near], np.array([near[1].start, near[0].start])
    # Values lie at the pixels' centres, and a copy of the outermost on the edge.
    y, x = (np.r_[0, np.arange(side) + 0.5, side] for side in excess.shape)
    contours = contour_generator(x, y, np.pad(excess, 1, mode="edge"), fill_type="OuterOffset")
    regions = []
    for points, starts in zip(*cast(Any, contours.filled(0, np.inf)), strict=True):
        rings = np.split(points, starts[1:-1])
        outline, *holes = (_simplified(ring[:-1], max(view.canvas)) for ring in rings)
        piece = np.zeros(excess.shape, dtype=np.uint8)
        cv2.fillPoly(piece, [outline.astype(np.int32)], (1,))
        piece &= excess > 0
        if area(outline) <= least or not piece.any():
            continue
        depth = cv2.distanceTransform(np.pad(piece, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
        deepest = np.add(np.unravel_index(depth.argmax(), depth.shape)[::-1], 0.5)
        shapes = outline, deepest, *(hole for hole in holes if area(hole) > least)
        outline, middle, *holes = (view.to_photo(one + corner, view.canvas) for one in shapes)
        score = float(values[piece > 0].mean())
        regions.append(Region(outline, holes, score, (float(middle[0]), float(middle[1]))))
    return sorted(regions, key=lambda region: -area(region.outline))


def _simplified(ring: Polygon, side: int) -> Polygon:
    corners = cv2.approxPolyDP(ring.astype(np.float32), _TOLERANCE * side, closed=True)
    return corners[:, 0].astype(np.float64)
