"""Photos of more than 8 bits, and the one range of values by which a data set's are scaled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from oacbm_mm.errors import UserError

ValueRange = tuple[int, int]
"""The stored values that become black and white."""

FULL_RANGE = (0, 65535)


def checked_range(given: Any) -> ValueRange | None:
    """Check a range from a config or a checkpoint."""
    if given is None:
        return None
    is_pair = isinstance(given, list | tuple) and [*map(type, given)] == [int, int]
    if not is_pair or given[0] >= given[1]:
        raise UserError(f"value_range is {given!r}. Give black and white, such as (0, 4095).")
    return given[0], given[1]


def deep_values(image: Image.Image) -> NDArray[Any] | None:
    """Give (H, W) or (H, W, 3 or 4) RGB(A) values, if the image's file has over 8 bits."""
    if image.mode.startswith("I"):
        return np.asarray(image)
    file = getattr(image, "file_bytes", b"") or getattr(image, "filename", "")
    if not file or image.mode not in ("RGB", "RGBA") or _bits(image) != 16:
        return None
    import cv2  # Pillow keeps only the high byte of a colour.

    values = cv2.imdecode(_file_bytes(image), cv2.IMREAD_UNCHANGED)
    if values is None or values.ndim != 3:
        raise ValueError("its 16-bit colours cannot be decoded")
    return values[..., [2, 1, 0, 3][: values.shape[2]]]


def _file_bytes(image: Any, count: int = -1) -> NDArray[np.uint8]:
    if data := getattr(image, "file_bytes", b""):
        return np.frombuffer(data, np.uint8, count)
    return np.fromfile(image.filename, np.uint8, count)


def _bits(image: Image.Image) -> int:
    if image.format == "PNG":
        return int(_file_bytes(image, 25)[-1])  # The last byte is the header's bit depth.
    bits = image.getexif().get(ExifTags.Base.BitsPerSample, 8) if image.format == "TIFF" else 8
    return int(np.max(bits))


def extremes(values: NDArray[Any]) -> ValueRange:
    """Give the lowest and the highest value, but for those of single dead or hot pixels."""
    import cv2

    colours = values[..., :3] if values.ndim == 3 else values
    smooth = cv2.medianBlur(np.ascontiguousarray(colours, np.float32), 3)
    return int(smooth.min()), int(smooth.max())


def range_around(low: int, high: int) -> ValueRange:
    """Choose the range of the fewest bits that hold these values, as a sensor has it.

    Values that fill under a quarter of that, or are negative, get just their own range.

    >>> range_around(80, 3900), range_around(29000, 31000)
    ((0, 4095), (29000, 31000))
    """
    white = 2 ** max(8, high.bit_length()) - 1
    return (low, high) if low < high and (low < 0 or 4 * (high - low) < white) else (0, white)


def to_8_bits(values: NDArray[Any], value_range: ValueRange | None = None) -> NDArray[np.uint8]:
    """Scale linearly, and clip. A fourth channel is opacity, which has the full range."""
    black, white = value_range or FULL_RANGE
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    if values.shape[2:] == (4,):
        scaled[..., 3] = values[..., 3] / 257
    return scaled.round().clip(0, 255).astype(np.uint8)
