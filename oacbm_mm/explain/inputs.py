"""From what a user passes as photos to the pixels that a model takes. No torch."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oacbm_mm.errors import UserError
from oacbm_mm.explain.explanation import THUMBNAIL_SIDE
from oacbm_mm.io.depth import ValueRange
from oacbm_mm.io.frames import Frame, Size
from oacbm_mm.io.photos import (
    PhotoBytes,
    PhotoFile,
    find_photos,
    has_more_pages,
    open_image,
    read_photo,
    resize_photo,
)
from oacbm_mm.io.storage import PathLike
from oacbm_mm.structures.boxes import window_around
from oacbm_mm.structures.crop import Window, as_box

log = logging.getLogger("oacbm_mm.io")

T = TypeVar("T")
Source = PathLike | bytes | bytearray | memoryview | IO[bytes] | Image.Image | NDArray[Any]
Inputs = Source | Iterable[Source]
Readable = PhotoFile | Image.Image | NDArray[Any]
Named = tuple[str, Readable]
Failures = list[tuple[str, str]]
"""The name of each photo that could not be read, and why."""

EXACT_PIXELS = 50_000_000
"""A file of up to this many pixels is decoded in full, as the test pipeline decodes it."""
_REDUCED_SIDE = 2048
_BYTES = bytes | bytearray | memoryview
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


def named_sources(inputs: Inputs) -> Iterator[Named]:
    """Each photo with its name. A folder with no photo is passed on, so that reading reports it.

    A path is named exactly as given, a photo in a folder by the folder as given and its path
    below that, and any other by its file or else by its place among the inputs.
    """
    single = isinstance(inputs, str | _BYTES | np.ndarray) or hasattr(inputs, "read")
    items: Any = [inputs] if single or not isinstance(inputs, Iterable) else inputs
    for number, one in enumerate(items, start=1):
        if isinstance(one, Image.Image | np.ndarray):
            yield os.fsdecode(getattr(one, "filename", None) or f"image {number}"), one
        elif isinstance(one, str | os.PathLike):
            yield from ((name, name) for name in _paths(os.fspath(one)))
        elif isinstance(one, _BYTES) or hasattr(one, "read"):
            file = _in_memory(one, f"image {number}")
            yield file.name, file
        else:
            raise UserError(
                f"Input {number} is of type {type(one).__name__}. Give a path, a folder, bytes, an "
                "open file, a PIL image or a (height, width, 3) uint8 array in RGB order."
            )


def _in_memory(given: Any, unnamed: str) -> PhotoBytes:
    """Take bytes, or the rest of an open file, which stays open."""
    if isinstance(given, _BYTES):
        return PhotoBytes(unnamed, bytes(given))
    name = getattr(given, "name", None)
    name = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else unnamed
    try:
        data = given.read()
    except (OSError, ValueError):  # It is closed, or text, or only for writing.
        data = None
    if not isinstance(data, _BYTES):
        raise UserError(f"{name} gives no bytes. Give a file that is open in the mode 'rb'.")
    return PhotoBytes(name, bytes(data))


def _paths(given: str) -> list[str]:
    if not given:
        raise UserError("A photo's path is empty. Give a file or a folder.")
    found = find_photos(given)
    if not os.path.isdir(given):
        return [given for _ in found]
    return [os.path.join(given, path.relative_to(given)) for path in found] or [given]


def stored_size(path: PhotoFile) -> Size:
    """(width, height) from the header alone. Refuses most of what cannot be read, and quickly."""
    if not isinstance(path, PhotoBytes) and Path(path).is_dir():
        raise UserError(f"{path} holds no photo. Give a folder with JPEG, PNG or HEIC files.")
    with open_image(path) as image:
        return image.size


def read_picture(
    name: str,
    source: Readable,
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
    if not isinstance(source, Image.Image | np.ndarray):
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


def picture_batches(
    sources: Iterable[Named],
    read: Callable[[str, Readable], Picture],
    size: int,
    workers: int,
    early: bool,
    strict: bool,
) -> Iterator[tuple[list[Picture], Failures]]:
    """Read each run of `size` photos in threads, since Pillow decodes outside Python's lock.

    Args:
        early: Read the next batch while the caller works on this one.
        strict: Raise for a photo that cannot be read.
    """
    pool = ThreadPoolExecutor(workers)

    def start(name: str, source: Readable) -> tuple[str, Future[Picture]]:
        # A generator may close its image, or fill its array anew, once it is asked for the next.
        future = pool.submit(
            read, name, source.copy() if isinstance(source, np.ndarray) else source
        )
        if isinstance(source, Image.Image):
            future.exception()
        return name, future

    try:
        for batch in ahead(chunks((start(*named) for named in sources), size), int(early)):
            pictures, failures = [], []
            for name, future in batch:
                try:
                    pictures.append(future.result())
                except UserError as error:
                    if strict:
                        raise
                    failures.append((name, str(error)))
            yield pictures, failures
    finally:
        pool.shutdown(cancel_futures=True)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield runs of `size` items, and a last that may be shorter."""
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """Yield each item once `count` more have been asked for."""
    waiting: deque[T] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
