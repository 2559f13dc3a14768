"""The object as a user gives it, by a box or a mask, checked against its photo. No torch."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oacbm_mm.datasets.masks import read_binary_mask
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Frame, Size
from oacbm_mm.io.storage import PathLike

Box = Sequence[float] | NDArray[Any]
Mask = PathLike | Image.Image | NDArray[Any]

OVERHANG = 0.05
"""How far a box may pass the photo's edge, as a share of that side. Detectors' boxes often do."""


def unit_box(box: Box, size: Size, photo: str) -> NDArray[np.float64]:
    """(4,) x0, y0, x1, y1 in 0..1, from pixels of the upright photo named `photo`."""
    try:
        corners = np.asarray(box, dtype=np.float64).reshape(4)
    except (TypeError, ValueError):
        raise UserError(f"The box is {box!r}. Give four numbers: x0, y0, x1, y1.") from None
    what = f"The box {' '.join(f'{value:g}' for value in corners)}"
    unit = corners / [*size, *size]
    if not ((unit >= -OVERHANG) & (unit <= 1 + OVERHANG)).all():
        raise UserError(
            f"{what} does not lie within {photo}, which is {size[0]}x{size[1]}. "
            "Give x0, y0, x1, y1 in pixels of the upright photo."
        )
    unit = unit.clip(0, 1)
    if ((unit[2:] - unit[:2]) * size <= 1).any():
        raise UserError(
            f"{what} is no more than a pixel wide or high on {photo}. Give its top left and "
            "bottom right corners in pixels, not a width and height, and not fractions."
        )
    return unit


def upright_mask(mask: Mask, frame: Frame) -> NDArray[Any]:
    """(H, W) of the upright photo: booleans, or floats in 0..1 if such were given."""
    if isinstance(mask, str | os.PathLike):
        what, values = f"The mask {mask}", read_binary_mask(mask)
    else:
        what, values = "The mask", _values(mask)
    values = frame.upright_map(values, what)
    if not values.any():
        raise UserError(f"{what} marks no pixel. Make the object white and the rest black.")
    return values


def mask_cover(values: NDArray[Any], size: Size) -> NDArray[np.float32]:
    """(h, w) how much of each cell of a (width, height) grid the upright mask covers."""
    image = Image.fromarray(np.ascontiguousarray(values, dtype=np.float32))
    return np.array(image.resize(size, Image.Resampling.BOX))


def _values(mask: Image.Image | NDArray[Any]) -> NDArray[Any]:
    """As `read_binary_mask` reads a file: true where brighter than half the brightest."""
    if isinstance(mask, Image.Image) and mask.mode[0] not in "1IF" and mask.mode != "L":
        mask = mask.convert("RGBA")
    values = np.asarray(mask)
    if values.ndim == 3 and values.shape[2] in (3, 4) and values.dtype == np.uint8:
        brightness = values[..., :3].max(axis=2).astype(np.uint16)
        values = brightness * values[..., 3] if values.shape[2] == 4 else brightness
    elif values.ndim == 3 and 1 in values.shape[::2]:
        values = values[0] if len(values) == 1 else values[..., 0]
    if values.ndim != 2 or not values.size or values.dtype.kind not in "buif":
        raise UserError(
            f"The mask is a {values.dtype} array of shape {values.shape}. "
            "Give a file, a PIL image or a (height, width) array."
        )
    if values.dtype.kind != "f":
        return values > max(int(values.max()) // 2, 0)
    if not 0 <= values.min() <= values.max() <= 1:
        raise UserError(
            f"The mask runs from {values.min():g} to {values.max():g}. "
            "Give floats from 0 to 1, or booleans such as `mask > 0`."
        )
    return values
