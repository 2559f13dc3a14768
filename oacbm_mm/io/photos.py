"""Finding, reading and resizing photos, the same way in training and inference."""

import io
import math
import os
import re
import struct
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from oacbm_mm.errors import UserError
from oacbm_mm.io.depth import FULL_RANGE, ValueRange, deep_values, extremes, range_around, to_8_bits
from oacbm_mm.io.frames import Frame, Size
from oacbm_mm.io.profiles import to_srgb
from oacbm_mm.io.storage import PathLike

MAX_PIXELS = 100_000_000
_SUFFIXES = ".jpg .jpeg .jfif .png .webp .bmp .tif .tiff .gif .avif .heic .heif .hif"
PHOTO_SUFFIXES = frozenset(_SUFFIXES.split())
_JPEG = frozenset((".jpg", ".jpeg", ".jfif"))
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")
_LITTER = re.compile(
    r"__macosx|thumbs\.db|desktop\.ini|\$recycle\.bin|system volume information|lost\+found"
    r"|@(eadir|__thumb|recycle|recently-snapshot|sharebin)|#(recycle|snapshot)"
    r"|_?thumbnails|__pycache__|work_dirs",
    re.IGNORECASE,
)

_OPENING = threading.Lock()  # `catch_warnings` swaps the filters of all threads.

register_heif_opener()  # It turns a photo upright as it decodes, and resets the EXIF orientation.


@dataclass(frozen=True)
class Photo:
    """An upright 8-bit sRGB image, perhaps shrunk or cropped, and the frame of the full photo."""

    image: Image.Image
    frame: Frame

    @property
    def size(self) -> Size:
        """(width, height) of the full upright photo."""
        return self.frame.size


@dataclass(frozen=True)
class PhotoBytes:
    """A photo's file in memory. Messages call it by its name."""

    name: str
    data: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.name


PhotoFile = PathLike | PhotoBytes


def read_photo(
    source: PhotoFile | Image.Image | NDArray[Any],
    max_side: int | None = None,
    value_range: ValueRange | None = None,
) -> Photo:
    """Read a file, a PIL image or an (H, W[, 3 or 4]) array in RGB order.

    Colours are converted to sRGB by the embedded profile, and transparent pixels lie over white.
    With `max_side`, a larger photo is shrunk to that long side, and a JPEG is decoded at reduced
    size. Values of over 8 bits are scaled so that `value_range`, by default that of 16 bits, runs
    from black to white.
    """
    if isinstance(source, np.ndarray):
        source = _from_array(source, value_range)
    if isinstance(source, Image.Image):
        name = getattr(source, "filename", "") or "The image"
        with _decoding(name):
            _check_size(source.size, name)
            return _upright(_to_rgb(source, name, value_range), source, _frame(source), max_side)
    with open_image(source) as image:
        frame = _frame(image)
        if max_side and image.format in ("JPEG", "MPO"):
            image.thumbnail((max_side, max_side), Image.Resampling.BICUBIC)
        return _upright(_to_rgb(image, source, value_range), image, frame, max_side)


def read_window(
    path: PathLike,
    window: tuple[int, int, int, int] | None,
    max_side: int | None = None,
    value_range: ValueRange | None = None,
) -> Photo:
    """Read x0, y0, x1, y1 of the upright photo, or else all of it. `max_side` limits the crop."""
    if window is None:
        return read_photo(path, max_side, value_range)
    if max_side:
        side = max(window[2] - window[0], window[3] - window[1])
        max_side = math.ceil(max(read_frame(path).size) * max_side / side)
    photo = read_photo(path, max_side, value_range)
    scale = np.tile(np.divide(photo.image.size, photo.size), 2)
    x0, y0, x1, y1 = np.round(scale * window).astype(int).tolist()
    return Photo(photo.image.crop((x0, y0, max(x1, x0 + 1), max(y1, y0 + 1))), photo.frame)


def read_frame(path: PathLike) -> Frame:
    """Read the photo's upright size and orientation, from its header where the format allows."""
    with open_image(path) as image:
        return _frame(image)


def has_more_pages(path: PhotoFile) -> bool:
    """Tell whether a file is a stack or an animation, of which only the first page is read."""
    if isinstance(path, PhotoBytes) or Path(path).suffix.lower() in PHOTO_SUFFIXES - _JPEG:
        with suppress(UserError), open_image(path) as image:
            return image.format != "MPO" and bool(getattr(image, "is_animated", False))
    return False


def find_range(paths: Iterable[Path]) -> ValueRange | None:
    """Choose one range for those of the photos that have over 8 bits. None is that of 16 bits."""
    found: list[int] = []
    for path in {path for path in paths if path.suffix.lower() in (".png", ".tif", ".tiff")}:
        with suppress(UserError, OSError):
            found += _extremes(path.absolute(), path.stat().st_mtime_ns)
    chosen = range_around(min(found), max(found)) if found else FULL_RANGE
    return None if chosen == FULL_RANGE else chosen


@lru_cache(maxsize=2**15)
def _extremes(path: Path, modified: int) -> tuple[int, ...]:
    with open_image(path) as image:
        return () if (values := deep_values(image)) is None else extremes(values)


def resize_photo(image: Image.Image | NDArray[np.uint8], size: Size) -> NDArray[np.uint8]:
    """Stretch to (width, height) with PIL's bicubic filter. Returns (H, W, 3)."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    return np.array(image.resize((size[0], size[1]), Image.Resampling.BICUBIC))


def find_photos(paths: PathLike | Iterable[PathLike]) -> Iterator[Path]:
    """Yield the photos beneath each folder, sorted, and each other path as it is.

    Hidden files and files of other types in a folder are skipped. A named path that is missing
    or no photo is passed on, so that reading it reports it.
    """
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if path.is_dir():
            yield from find_files(path, PHOTO_SUFFIXES)
        elif not is_hidden(path.name):
            yield path


def find_files(folder: Path, suffixes: Iterable[str]) -> Iterator[Path]:
    """Yield the visible files beneath `folder` with one of these lower-case suffixes, sorted."""
    wanted = tuple(suffixes)
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        folders[:] = sorted(n for n in folders if not is_hidden(n) and not _loops(here / n))
        for name in sorted(files):
            if name.lower().endswith(wanted) and not is_hidden(name):
                yield here / name


def subfolders(folder: Path) -> list[Path]:
    """List the visible folders directly in `folder`, sorted."""
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def is_hidden(name: str) -> bool:
    """Tell whether a name is hidden, or a system's or tool's own, as Synology's `@eaDir` is."""
    return name.startswith(".") or bool(_LITTER.fullmatch(name))


@contextmanager
def open_image(path: PhotoFile) -> Iterator[Image.Image]:
    """Open a photo or mask within the pixel limit. A decoding fault inside names the file."""
    with _decoding(path):
        if not (path.data if isinstance(path, PhotoBytes) else os.path.getsize(path)):
            raise UserError(f"{path} is an empty file. Replace or remove it.")
        file = io.BytesIO(path.data) if isinstance(path, PhotoBytes) else path
        with _OPENING, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(file, formats=_FORMATS)
        if isinstance(path, PhotoBytes):
            vars(image)["file_bytes"] = path.data  # For `deep_values`.
        with image:
            _check_size(image.size, path)
            yield image


@contextmanager
def _decoding(what: object) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(f"{what} does not exist. Check the path.") from None
    except Image.DecompressionBombError:
        raise UserError(_too_large(what, "")) from None
    except UnidentifiedImageError:
        raise UserError(
            f"{what} is not a readable image. "
            "Save it as JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP or GIF."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise UserError(f"{what} cannot be read: {cause}. Replace or remove it.") from None


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and any(folder.samefile(up) for up in folder.absolute().parents)


def _too_large(what: object, size: str) -> str:
    return f"{what} is {size}over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it first."


def _check_size(size: Size, what: object) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise UserError(_too_large(what, f"{size[0]}x{size[1]}, "))
    if 0 in size:
        raise UserError(f"{what} has no pixels. Replace or remove it.")


def _frame(image: Image.Image) -> Frame:
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    orientation = int(value) if value in range(2, 9) else 1
    # PIL reports a TIFF's size upright already, and turns its pixels as it loads them.
    turned = orientation >= 5 and image.format != "TIFF"
    return Frame((image.height, image.width) if turned else image.size, orientation)


def _upright(rgb: Image.Image, image: Image.Image, frame: Frame, max_side: int | None) -> Photo:
    if max_side:
        rgb.thumbnail((max_side, max_side), Image.Resampling.BICUBIC)
    rgb.info = {}  # or a second reading would turn and convert it again
    if frame.orientation != 1 and image.format != "TIFF":
        rgb.getexif()[ExifTags.Base.Orientation] = frame.orientation
        ImageOps.exif_transpose(rgb, in_place=True)
    return Photo(rgb, frame)


def _to_rgb(image: Image.Image, what: object, value_range: ValueRange | None) -> Image.Image:
    """Convert to a new sRGB image; `image` is left as it is."""
    if image.mode == "F":
        raise ValueError("it holds floating-point values, not 8 or 16 bits")
    if (value_range or image.mode.startswith("I")) and (values := deep_values(image)) is not None:
        info, image = image.info, Image.fromarray(to_8_bits(values, value_range))
        image.info = {"icc_profile": info.get("icc_profile")}
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return to_srgb(image.convert(mode), image.info, what)
    rgba = image.convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(to_srgb(rgba.convert(mode), image.info, what), mask=rgba)
    return page


def _from_array(array: NDArray[Any], value_range: ValueRange | None) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shape_fits = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shape_fits or array.dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"The image is a {array.dtype} array of shape {array.shape}. "
            "Pass (height, width, 3) uint8 in RGB order."
        )
    _check_size((array.shape[1], array.shape[0]), "The image")
    return Image.fromarray(to_8_bits(array, value_range) if array.dtype == np.uint16 else array)
