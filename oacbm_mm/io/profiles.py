"""Converting a photo's colours to sRGB, by its ICC profile or a HEIF file's nclx description."""

import io
import logging
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

log = logging.getLogger("oacbm_mm.io")

_SPACES = {"RGB": "RGB ", "L": "GRAY", "CMYK": "CMYK"}
_SRGB_WITHIN = 2  # levels. The sRGB profiles of different makers differ by rounding.
_D50 = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array([[8951, 2664, -1614], [-7502, 17135, 367], [389, -685, 10296]]) / 1e4
_LINEAR, _PQ, _HLG = 8, 16, 18  # Transfer characteristics of ITU-T H.273.
_damaged: set[int] = set()


def to_srgb(image: Image.Image, info: Mapping[Any, Any], what: object) -> Image.Image:
    """Convert an RGB, L or CMYK image to RGB, by the profile in its file's `info`.

    Without a profile, or with sRGB's or one for another mode, the values stay as they are, and
    `image` itself may be returned. A damaged profile counts as none, with one warning.
    """
    profile = info.get("icc_profile") or _nclx_profile(**info.get("nclx_profile", {}))
    try:
        transform = _transform(profile, image.mode) if profile else None
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        transform = None
        if hash(profile) not in _damaged:
            _damaged.add(hash(profile))
            log.warning(f"{what} has a damaged colour profile. Photos with it are read as sRGB.")
    if transform and image.mode == "L":  # Its transform is slow, and has only 256 inputs.
        greys = transform.apply(Image.frombytes("L", (256, 1), bytes(range(256))))
        image = image.point(list(greys.convert("L").tobytes()))
    elif transform:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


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


@lru_cache(maxsize=32)
def _nclx_profile(transfer_characteristics: int = 0, **nclx: float) -> bytes:
    """Write nclx's primaries and curve as an ICC matrix profile. Empty if it names no primaries."""
    if not nclx.get("color_primary_white_y"):
        return b""
    names = ("red", "green", "blue", "white")
    x, y = np.array([[nclx[f"color_primary_{name}_{axis}"] for name in names] for axis in "xy"])
    xyz = np.stack([x, y, 1 - x - y])
    primaries, white = xyz[:, :3], xyz[:, 3] / y[3]
    to_d50 = np.linalg.solve(_BRADFORD, (_BRADFORD @ _D50 / (_BRADFORD @ white) * _BRADFORD.T).T)
    colorants = to_d50 @ (primaries * np.linalg.solve(primaries, white))
    light = _light(np.linspace(0, 1, 256), transfer_characteristics).clip(0, 1)
    curve = b"curv" + struct.pack(">4xI", 256) + (light * 65535).round().astype(">u2").tobytes()
    tags = {}
    for channel, colorant in zip((b"r", b"g", b"b"), colorants.T, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + _fixed_point(colorant)
        tags[channel + b"TRC"] = curve
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, data in tags.items():
        table += struct.pack(">4sII", name, end, len(data))
        end += len(data)
    fields = (end, 0x02100000, b"mntrRGB XYZ ", b"acsp", _fixed_point(_D50))
    return struct.pack(">I4xI12s12x4s28x12s48x", *fields) + table + b"".join(tags.values())


def _light(signal: NDArray[Any], transfer: int) -> NDArray[Any]:
    """Decode a signal in 0..1 to linear light, with diffuse white at 1. HDR goes above it."""
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
        return ratio ** (1 / 0.1593017578125) * 10_000 / 203
    if transfer == _HLG:
        high = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, high) / 0.265
    if transfer == _LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _fixed_point(values: NDArray[Any]) -> bytes:
    return (values * 65536).round().astype(">i4").tobytes()
