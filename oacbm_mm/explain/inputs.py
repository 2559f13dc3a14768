"""From what a user passes as photos to the pixels that a model takes. No torch."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oacbm_mm.errors import UserError
from oacbm_mm.explain.explanation import THUMBNAIL_SIDE
from oacbm_mm.io.depth import ValueRange
from oacbm_mm.io.frames import Frame, Size
from oacbm_mm.io.photos import find_photos, has_more_pages, open_image, read_photo, resize_photo
from oacbm_mm.io.storage import PathLike
from oacbm_mm.structures.boxes import window_around
from oacbm_mm.structures.crop import Window, as_box

log = logging.getLogger("oacbm_mm.io")

Source = PathLike | Image.Image | NDArray[Any]
Inputs = Source | Iterable[Source]

EXACT_PIXELS = 50_000_000
"""A file of up to this many pixels is decoded in full, as the test pipeline decodes it."""
_REDUCED_SIDE = 2048
_DETAIL_SIDE = 1500  # Crops are cut from a photo of this long side, or up to twice that.


class Picture(NamedTuple):
    """A photo once read.

    Attributes:
        pixels: (H, W, 3) uint8 RGB at the model's size.
        detail: What crops are cut from, if any may be.
    """

    name: str
    frame: Frame
    pixels: NDArray[np.uint8]
    thumbnail: Image.Image
    detail: Image.Image | None = None

    @property
    def sharpest(self) -> Image.Image:
        return self.detail or self.thumbnail

    def cropped(self, window: Window) -> "Picture":
        """Give a window of the upright photo as a photo of its own."""
        image = self.sharpest
        corners = np.reshape(window, (2, 2)) * image.size / self.frame.size
        crop = image.crop(window_around(as_box(corners), 0, image.size))
        pixels = resize_photo(crop, (self.pixels.shape[1], self.pixels.shape[0]))
        crop.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        return Picture(
            self.name, Frame((window[2] - window[0], window[3] - window[1])), pixels, crop
        )


def named_sources(inputs: Inputs) -> Iterator[tuple[str, Source]]:
    """Each photo with its name. A folder with no photo is passed on, so that reading reports it.

    A path is named exactly as given, a photo in a folder by the folder as given and its path
    below that, and an image in memory by its file or else by its place among the inputs.
    """
    single = isinstance(inputs, str | bytes | np.ndarray) or not isinstance(inputs, Iterable)
    items: Any = [inputs] if single else inputs
    for number, one in enumerate(items, start=1):
        if isinstance(one, Image.Image | np.ndarray):
            yield os.fsdecode(getattr(one, "filename", None) or f"image {number}"), one
        elif isinstance(one, str | os.PathLike):
            yield from ((name, name) for name in _paths(os.fspath(one)))
        else:
            raise UserError(
                f"Input {number} is of type {type(one).__name__}. Give a path, a folder, "
                "a PIL image or a (height, width, 3) uint8 array in RGB order."
            )


def _paths(given: str) -> list[str]:
    if not given:
        raise UserError("A photo's path is empty. Give a file or a folder.")
    found = find_photos(given)
    if not os.path.isdir(given):
        return [given for _ in found]
    return [os.path.join(given, path.relative_to(given)) for path in found] or [given]


def stored_size(path: PathLike) -> Size:
    """(width, height) from the header alone. Refuses most of what cannot be read, and quickly."""
    if Path(path).is_dir():
        raise UserError(f"{path} holds no photo. Give a folder with JPEG, PNG or HEIC files.")
    with open_image(path) as image:
        return image.size


def read_picture(
    name: str,
    source: Source,
    size: Size,
    reduce: bool = False,
    for_crops: bool = False,
    value_range: ValueRange | None = None,
) -> Picture:
    """Read and resize as the test pipeline does, and keep nothing of full size.

    Args:
        reduce: Decode a file only as finely as the model and the thumbnail need.
        for_crops: Keep its `detail`.
        value_range: As `LoadPhoto` takes it.
    """
    max_side = None
    if isinstance(source, str | os.PathLike):
        width, height = stored_size(source)
        if has_more_pages(source):
            log.warning(f"{name} has several pages or frames. Only the first is read.")
        if reduce:
            max_side = max(THUMBNAIL_SIDE, -(-max(size) * max(width, height) // min(width, height)))
            max_side = max(max_side, _DETAIL_SIDE * for_crops)
        elif width * height > EXACT_PIXELS:
            max_side = max(_REDUCED_SIDE, *size)
    photo = read_photo(source, max_side, value_range)
    pixels = resize_photo(photo.image, size)
    factor = max(1, max(photo.image.size) // _DETAIL_SIDE)
    detail = photo.image.reduce(factor) if for_crops else None
    photo.image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return Picture(name, photo.frame, pixels, photo.image, detail)
