"""Reading label maps from image files."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import open_image
from oacbm_mm.io.storage import PathLike

Colours = tuple[tuple[int, ...], ...]


def read_mask(path: PathLike, colours: Colours = ()) -> NDArray[np.uint16]:
    """Read (H, W) ids: a palette's indices, or grey values of 1 (as 0 and 255), 8 or 16 bits.

    An RGB file is accepted when it is grey. Colours name no ids, unless `colours` lists the red,
    green and blue of each id. A grey file then still holds ids, if they are no such colours.
    """
    with open_image(path) as image:
        if colours and (places := _places(image, colours, path)) is not None:
            return places
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        if values.ndim == 3:
            rgba = np.asarray(image.convert("RGBA"))
            values = rgba[..., 0]
            if (rgba[..., 1:3] != rgba[..., :1]).any() or (rgba[..., 3] != 255).any():
                raise UserError(
                    f"{path} is an {image.mode} mask with colours or transparency, which name "
                    "no ids. Save it as a grey or palette PNG whose values are the category ids, "
                    "or list the colours in a labelmap.txt, in lines such as `lid:128,0,0`."
                )
    ids = values.astype(np.uint16)
    if values.dtype not in (np.uint8, np.uint16) and (ids != values).any():
        raise UserError(f"{path} holds values outside 0..65535. Save it as an 8 or 16-bit PNG.")
    return ids


def _places(image: Image.Image, colours: Colours, path: PathLike) -> NDArray[np.uint16] | None:
    """Look up each pixel's colour. None if the image holds ids instead."""
    packing = np.array([65536, 256, 1], dtype=np.int32)
    pixels, known = np.asarray(image.convert("RGB")), np.array(colours) @ packing
    packed, order = pixels @ packing, known.argsort(kind="stable")
    places = order[np.searchsorted(known[order], packed).clip(max=len(known) - 1)]
    if not len(unknown := pixels[known[places] != packed]):
        return places.astype(np.uint16)
    if image.mode == "P" or (pixels == pixels[..., :1]).all():
        return None
    raise UserError(
        f"{path} holds the colour {tuple(unknown[0].tolist())}, which is not in the list of "
        "colours. Add it there, or save the mask as a PNG without smoothing."
    )


def read_binary_mask(path: PathLike) -> NDArray[np.bool_]:
    """Read where an (H, W) mask is bright: 0/1, 0/255, 16-bit, or any colour on black."""
    with open_image(path) as image:
        if image.mode in ("1", "L") or image.mode.startswith("I"):
            values = np.asarray(image)
        else:
            page = Image.new("RGBA", image.size, "black")
            values = np.asarray(Image.alpha_composite(page, image.convert("RGBA")))[..., :3].max(2)
    return values > int(values.max()) // 2
