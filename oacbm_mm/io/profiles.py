"""Converting a photo's colours to sRGB, by its ICC profile."""

import io
import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageCms

log = logging.getLogger("oacbm_mm.io")

_SPACES = {"RGB": "RGB ", "L": "GRAY", "CMYK": "CMYK"}
_SRGB_WITHIN = 2  # levels. The sRGB profiles of different makers differ by rounding.
# Codes of ITU-T H.273, by which a HEIF file may describe its colours in place of a profile.
_SRGB_PRIMARIES = (1, 2, 5, 6)  # BT.709, unspecified, and BT.601's two, which are near.
_OTHER_TRANSFERS = (8, 16, 18)  # Linear, PQ and HLG.
_warned: set[int] = set()


def to_srgb(image: Image.Image, info: Mapping[Any, Any], what: object) -> Image.Image:
    """Convert an RGB, L or CMYK image to RGB, by the profile in its file's `info`.

    Without a profile, or with sRGB's or one for another mode, the values stay as they are, and
    `image` itself may be returned. A damaged profile counts as none, with one warning.
    """
    profile, nclx = info.get("icc_profile"), info.get("nclx_profile", {})
    primaries, transfer = nclx.get("color_primaries", 1), nclx.get("transfer_characteristics")
    if not profile and (primaries not in _SRGB_PRIMARIES or transfer in _OTHER_TRANSFERS):
        _warn_once(
            (primaries, transfer),
            f"{what} is in HDR or a wide gamut, with no ICC profile. Such photos are read as "
            "sRGB, so their colours are off. Export them as JPEG.",
        )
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
