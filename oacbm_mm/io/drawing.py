"""Drawing label maps over photos, and laying out pictures with titles and legends."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from matplotlib import font_manager
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

Colour = tuple[int, ...]
LegendEntry = tuple[Colour, str, str]  # the swatch's colour, the tag on it, the name beside it

_GAP = 8
_LINE = 19
_SWATCH = 36
_MAX_LINES = 6


def fit(photo: Image.Image, side: int) -> Image.Image:
    """Scale a photo to this long side, as RGB. A sliver keeps one pixel."""
    width, height = (max(1, round(length * side / max(photo.size))) for length in photo.size)
    return photo.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)


def resize_labels(labels: NDArray, size: tuple[int, int]) -> NDArray:
    """Resize an (H, W) or (1, H, W) map to (width, height), by its nearest pixels."""
    plane = np.asarray(labels, dtype=np.int32).reshape(labels.shape[-2:])
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.NEAREST))


def draw_labels(image: Image.Image, labels: NDArray, colours: Mapping[int, Colour]) -> Image.Image:
    """Tint and number the regions whose label has a colour, and hatch those of -1."""
    pixels, labels = np.array(image), resize_labels(labels, image.size)
    for label, colour in colours.items():
        pixels[labels == label] = 0.4 * pixels[labels == label] + 0.6 * np.array(colour)
    diagonals = np.indices(labels.shape).sum(axis=0) % 8
    pixels[(labels == -1) & (diagonals == 0)] = 255
    pixels[(labels == -1) & (diagonals == 1)] = 0
    edges = _edges(labels)
    pixels[edges] //= 2
    image = Image.fromarray(pixels)
    depth = ndimage.distance_transform_edt(np.pad(~edges, 1))[1:-1, 1:-1]
    for label in colours:
        room = depth * (labels == label)
        if room.max() >= 6:
            y, x = np.unravel_index(room.argmax(), room.shape)
            draw_tag(ImageDraw.Draw(image), int(x), int(y), str(label))
    return image


def draw_outline(image: Image.Image, mask: NDArray) -> Image.Image:
    """Outline the positive values of a mask, in white on black."""
    pixels, edges = np.array(image), _edges(resize_labels(mask, image.size) > 0)
    pixels[ndimage.binary_dilation(edges)] = 0
    pixels[edges] = 255
    return Image.fromarray(pixels)


def draw_tag(draw: ImageDraw.ImageDraw, x: float, y: float, text: str) -> None:
    """Centre a short text on a point, so that it shows on any colour."""
    draw.text((x, y), text, "white", _font(), anchor="mm", stroke_width=2, stroke_fill="black")


def legend(entries: Sequence[LegendEntry], width: int, columns: int) -> Image.Image:
    """Lay out swatches and their names in columns that share `width`."""
    items, item_width = [], width // columns - _GAP
    for colour, tag, name in entries:
        text = _text(name, item_width - _SWATCH - _GAP)
        item = Image.new("RGB", (item_width, text.height), "white")
        item.paste(text, (_SWATCH + _GAP, 0))
        draw = ImageDraw.Draw(item)
        draw.rectangle([0, 0, _SWATCH, _LINE - 1], fill=colour, outline="black")
        draw_tag(draw, _SWATCH / 2, _LINE / 2, tag)
        items.append(item)
    return grid(items, columns)


def titled(title: str, image: Image.Image, width: int) -> Image.Image:
    """Put a title above an image, in a cell of this width."""
    text = _text(title, width)
    cell = Image.new("RGB", (width, text.height + image.height), "white")
    cell.paste(text)
    cell.paste(image, (0, text.height))
    return cell


def grid(cells: Sequence[Image.Image], columns: int) -> Image.Image:
    """Lay out cells row by row, with gaps. Each row is as high as its highest cell."""
    rows = [cells[start : start + columns] for start in range(0, len(cells), columns)]
    step = max((cell.width for cell in cells), default=0) + _GAP
    heights = [max(cell.height for cell in row) + _GAP for row in rows]
    sheet = Image.new("RGB", (step * min(columns, len(cells)), sum(heights)), "white")
    for number, row in enumerate(rows):
        for column, cell in enumerate(row):
            sheet.paste(cell, (column * step + _GAP // 2, sum(heights[:number]) + _GAP // 2))
    return sheet


def _edges(labels: NDArray) -> NDArray[np.bool_]:
    return ndimage.maximum_filter(labels, 2) != ndimage.minimum_filter(labels, 2)


def _text(text: str, width: int) -> Image.Image:
    font = _font(frozenset(letter for letter in text if letter.isalnum() and not letter.isascii()))
    lines = [line for paragraph in text[:600].split("\n") for line in _wrap(paragraph, font, width)]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1 :] = ["…"]
    image = Image.new("RGB", (width, _LINE * max(1, len(lines))), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, number * _LINE + _LINE // 2), line, "black", font, "lm")
    return image


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    """Wrap at the most letters a line that fit. Pillow's own wrap refuses a long word."""
    wraps = (textwrap.wrap(text, letters) for letters in range(min(len(text), width // 4), 0, -1))
    return next((lines for lines in wraps if all(font.getlength(s) <= width for s in lines)), [])


@lru_cache(maxsize=256)
def _font(letters: frozenset[str] = frozenset()) -> ImageFont.FreeTypeFont:
    """Load matplotlib's DejaVu Sans, or else an installed font that has these letters."""
    default = font_manager.findfont("DejaVu Sans")
    installed = sorted(
        font.fname
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and not font.name.startswith("Last Resort")
    )
    for path in (default, *installed):
        face = font_manager.get_font(path)
        if all(face.get_char_index(ord(letter)) for letter in {"a", *letters}):
            return ImageFont.truetype(path, 14)
    return ImageFont.truetype(default, 14)
