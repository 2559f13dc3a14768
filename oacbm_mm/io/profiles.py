"""Converting a photo's colours to sRGB, by its ICC profile or a HEIF file's colour codes."""

import io
import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

log = logging.getLogger("oacbm_mm.io")

_SPACES = {"RGB": "RGB ", "L": "GRAY", "CMYK": "CMYK"}
_SRGB_WITHIN = 2  # levels. The sRGB profiles of different makers differ by rounding.
# Codes of ITU-T H.273, by which a HEIF file may describe its colours in place of a profile.
_SRGB_PRIMARIES = (1, 2, 5, 6)  # BT.709, unspecified, and BT.601's two, which are near.
_LINEAR, _PQ, _HLG = 8, 16, 18
_SRGB_XY = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_D65 = (0.3127, 0.3290)
_ROWS = 256  # converted at a time
_warned: set[int] = set()


def to_srgb(image: Image.Image, info: Mapping[Any, Any], what: object) -> Image.Image:
    """Convert an RGB, L or CMYK image to RGB, by the profile in its file's `info`.

    Without a profile, or with sRGB's or one for another mode, the values stay as they are, and
    `image` itself may be returned. A damaged profile counts as none, with one warning.
    """
    profile = info.get("icc_profile")
    if not profile and (nclx := info.get("nclx_profile")):
        return _from_nclx(image.convert("RGB"), nclx, what)
    try:
        transform = _transform(profile, image.mode) if profile else None
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        transform = None
        _warn_once(
            profile, f"{what} has a damaged colour profile. Photos with it are read as sRGB."
        )
    if transform and image.mode == "L":  # Its transform is slow, and has only 256 inputs.
        greys = transform.apply(Image.frombytes("L", (256, 1), bytes(range(256))))
        image = image.point(list(greys.convert("L").tobytes()))
    elif transform:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_nclx(image: Image.Image, nclx: Mapping[str, Any], what: object) -> Image.Image:
    """Convert by a 3x3 matrix on linear light. What lies outside sRGB is clipped."""
    primaries, transfer = nclx.get("color_primaries", 1), nclx.get("transfer_characteristics", 2)
    if primaries in _SRGB_PRIMARIES and transfer not in (_LINEAR, _PQ, _HLG):
        return image
    if transfer in (_PQ, _HLG):
        _warn_once(transfer, f"{what} is in HDR. What is brighter than white is read as white.")
    # libheif gives the chromaticities of the primaries that it knows, and otherwise zeros.
    xy = [[nclx.get(f"color_primary_{c}_{a}", 0) for a in "xy"] for c in ("red", "green", "blue")]
    matrix: np.ndarray = np.eye(3)
    if primaries not in _SRGB_PRIMARIES and all(y > 0 for _, y in xy):
        matrix = np.linalg.solve(_to_xyz(_SRGB_XY), _to_xyz(xy))
    elif primaries not in _SRGB_PRIMARIES:
        raise ValueError(f"its colour primaries have the code {primaries}, which is not supported")
    pixels, light = np.array(image), _light(np.linspace(0, 1, 256), transfer).astype(np.float32)
    for start in range(0, len(pixels), _ROWS):
        linear = (light[pixels[start : start + _ROWS]] @ matrix.T.astype(np.float32)).clip(0, 1)
        coded = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
        pixels[start : start + _ROWS] = (255 * coded).round()
    return Image.fromarray(pixels)


def _to_xyz(primaries: Any) -> NDArray[np.float64]:
    """Give the matrix from linear RGB to XYZ, for red, green and blue as (x, y). White is D65."""
    x, y = np.transpose([*primaries, _D65])
    xyz = np.stack([x, y, 1 - x - y]) / y
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def _light(signal: NDArray[np.float64], transfer: int) -> NDArray[np.float64]:
    """Undo a transfer function. HDR's white is BT.2408's: 203 cd/m2 in PQ, and 75% in HLG."""
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        return ratio ** (1 / 0.1593017578125) * 10000 / 203
    if transfer == _HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal > 0.5, bright, signal**2 / 3) / 0.26496256
    if transfer == _LINEAR:
        return signal
    return np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform to sRGB, or None if the profile is another mode's or changes nothing."""
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    if source.profile.xcolor_space != _SPACES[mode]:
        return None
    # Optimised, a grey transform interpolates 33 points, which is far off in the shadows.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    transform = ImageCms.buildTransform(
        source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
    )
    cube = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).transpose(1, 2, 0)
    probe = Image.fromarray(cube.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SRGB_WITHIN else None


def _warn_once(cause: object, message: str) -> None:
    if hash(cause) not in _warned:
        _warned.add(hash(cause))
        log.warning(message)
