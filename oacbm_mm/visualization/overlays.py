"""Pictures of label maps and part points over a photo, with a legend."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from matplotlib import font_manager
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage

from oacbm_mm.concepts.tree import ConceptTree

Colour = tuple[int, int, int]

_SIDE = 320
_GAP = 8
_LINE = 19
_SWATCH = 44
_MAX_LINES = 6
_GREY = (150, 150, 150)
# fmt: off
_PALETTE: tuple[Colour, ...] = (
    (230, 25, 75), (60, 180, 75), (255, 225, 25), (0, 110, 220), (245, 130, 48),
    (145, 30, 180), (70, 240, 240), (240, 50, 230), (170, 255, 60), (250, 170, 200),
    (0, 128, 128), (200, 170, 255), (150, 90, 30), (255, 250, 200), (128, 0, 0),
    (170, 255, 205), (128, 128, 0), (20, 20, 150),
)
# fmt: on


def draw_overlay(
    photo: Image.Image,
    panels: Mapping[str, NDArray],
    tree: ConceptTree,
    object_mask: NDArray | None = None,
) -> Image.Image:
    """The photo beside each titled panel, with a legend; one such row for each facet.

    A concept has one colour in all panels, and its number is written on it. Its colour follows
    from its number, unless another concept in the row has taken that colour.

    Args:
        panels: (F, H, W) labels by title: concepts, background K, ignore -1. The concepts of
            the first panel come first in the legend, so put the truth there.
        object_mask: (H, W) or (1, H, W), outlined on the photo.
    """
    base = _fit(photo, _SIDE)
    first = base if object_mask is None else _outline(base, _sample(object_mask, base.size) > 0)
    title = "photo" if object_mask is None else "photo, object outlined"
    rows = []
    for number, facet in enumerate(tree.facets):
        maps = {name: _sample(labels[number], base.size) for name, labels in panels.items()}
        present = _present(list(maps.values()), len(tree.concepts))
        colours = _colours(present[: len(_PALETTE)])
        cells = [(f"{title} ({facet})" if facet else title, first)]
        cells += [(name, _tint(base, maps[name], colours, len(tree.concepts))) for name in maps]
        entries = [
            (colour, str(k), tree.concepts[k].name + (" (unseen)" if tree.unseen[k] else ""))
            for k, colour in colours.items()
        ]
        if len(present) > len(colours):
            entries.append((_GREY, "", f"{len(present) - len(colours)} smaller concepts"))
        if any((labels < 0).any() for labels in maps.values()):
            entries.append(((255, 255, 255), "///", "not labelled, not scored"))
        strip = _grid([_titled(*cell, _SIDE) for cell in cells], min(len(cells), 5))
        rows += [strip, _legend(entries, strip.width)]
    return _grid(rows, 1)


def draw_points(
    photo: Image.Image,
    caption: str,
    parts: Sequence[str],
    predicted: NDArray | None = None,
    truth: NDArray | None = None,
) -> Image.Image:
    """A captioned photo with a numbered disc for each predicted part, tied to its keypoint.

    Args:
        predicted: (R, 2) x, y of every part, in the photo's pixels.
        truth: (N, 3) rows of part number, x, y, drawn as small squares.
    """
    image = _fit(photo, 2 * _SIDE)
    scale = np.divide(image.size, photo.size)
    guesses = {} if predicted is None else dict(enumerate(predicted * scale))
    guesses = {part: point for part, point in guesses.items() if np.isfinite(point).all()}
    keypoints = [] if truth is None else [(int(row[0]), row[1:] * scale) for row in truth]
    shown = sorted({*guesses, *(part for part, _ in keypoints)})
    colours = {part: _PALETTE[part % len(_PALETTE)] for part in shown}
    draw = ImageDraw.Draw(image)
    for part, (x, y) in keypoints:
        if part in guesses:
            draw.line([x, y, *guesses[part]], fill=colours[part], width=2)
        draw.rectangle([x - 4, y - 4, x + 4, y + 4], fill=colours[part], outline="black")
    for part, (x, y) in guesses.items():
        draw.ellipse([x - 11, y - 11, x + 11, y + 11], fill=colours[part], outline="white")
        _write_tag(draw, x, y, str(part))
    if keypoints:
        caption += "\ndiscs: predicted parts; squares: true keypoints"
    entries = [(colours[part], str(part), parts[part]) for part in shown]
    return _grid([_titled(caption, image, 2 * _SIDE), _legend(entries, 2 * _SIDE + _GAP)], 1)


def _fit(photo: Image.Image, side: int) -> Image.Image:
    width, height = (max(1, round(length * side / max(photo.size))) for length in photo.size)
    return photo.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)


def _sample(labels: NDArray, size: tuple[int, int]) -> NDArray:
    plane = np.asarray(labels, dtype=np.int32).reshape(labels.shape[-2:])
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.NEAREST))


def _present(maps: Sequence[NDArray], background: int) -> list[int]:
    """The concepts of the first map, then those of the others, each largest first."""
    order: list[int] = []
    for group in (maps[:1], maps):
        labels, areas = np.unique(np.array(group, dtype=np.int32), return_counts=True)
        order += labels[np.argsort(-areas, kind="stable")].tolist()
    return [label for label in dict.fromkeys(order) if 0 <= label < background]


def _colours(concepts: Sequence[int]) -> dict[int, Colour]:
    """Each concept's own colour; one whose colour is taken gets a colour that none here wants."""
    owners: dict[int, int] = {}
    for concept in concepts:
        owners.setdefault(concept % len(_PALETTE), concept)
    slots = {concept: slot for slot, concept in owners.items()}
    free = (slot for slot in range(len(_PALETTE)) if slot not in owners)
    return {k: _PALETTE[slots[k] if k in slots else next(free)] for k in concepts}


def _edges(labels: NDArray) -> NDArray[np.bool_]:
    return ndimage.maximum_filter(labels, 2) != ndimage.minimum_filter(labels, 2)


def _outline(photo: Image.Image, mask: NDArray[np.bool_]) -> Image.Image:
    pixels, edges = np.array(photo), _edges(mask)
    pixels[ndimage.binary_dilation(edges)] = 0
    pixels[edges] = 255
    return Image.fromarray(pixels)


def _tint(
    photo: Image.Image, labels: NDArray, colours: Mapping[int, Colour], background: int
) -> Image.Image:
    grey = np.asarray(ImageOps.grayscale(photo).convert("RGB"))
    paint = np.zeros_like(grey)
    paint[(labels >= 0) & (labels < background)] = _GREY
    for concept, colour in colours.items():
        paint[labels == concept] = colour
    paint[(labels < 0) & (np.indices(labels.shape).sum(axis=0) % 8 < 2)] = 255
    pixels = (0.35 * grey + 0.65 * paint).astype(np.uint8)
    edges = _edges(labels)
    pixels[edges] //= 2
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    depth = ndimage.distance_transform_edt(np.pad(~edges, 1))[1:-1, 1:-1]
    for concept in colours:
        room = depth * (labels == concept)
        if room.max() >= 6:
            y, x = np.unravel_index(room.argmax(), room.shape)
            _write_tag(draw, int(x), int(y), str(concept))
    return image


def _write_tag(draw: ImageDraw.ImageDraw, x: float, y: float, text: str) -> None:
    draw.text((x, y), text, "white", _font(), anchor="mm", stroke_width=2, stroke_fill="black")


def _legend(entries: Sequence[tuple[Colour, str, str]], width: int) -> Image.Image:
    items = []
    for colour, tag, name in entries:
        text = _text(name, _SIDE - _SWATCH - _GAP)
        item = Image.new("RGB", (_SIDE, text.height), "white")
        item.paste(text, (_SWATCH + _GAP, 0))
        draw = ImageDraw.Draw(item)
        draw.rectangle([0, 0, _SWATCH, _LINE - 1], fill=colour, outline="black")
        _write_tag(draw, _SWATCH / 2, _LINE / 2, tag)
        items.append(item)
    return _grid(items, max(1, width // (_SIDE + _GAP)))


def _titled(title: str, image: Image.Image, width: int) -> Image.Image:
    text = _text(title, width)
    cell = Image.new("RGB", (width, text.height + image.height), "white")
    cell.paste(text)
    cell.paste(image, (0, text.height))
    return cell


def _grid(cells: Sequence[Image.Image], columns: int) -> Image.Image:
    rows = [cells[start : start + columns] for start in range(0, len(cells), columns)]
    step = max((cell.width for cell in cells), default=0) + _GAP
    heights = [max(cell.height for cell in row) + _GAP for row in rows]
    sheet = Image.new("RGB", (step * columns, max(1, sum(heights))), "white")
    for number, row in enumerate(rows):
        for column, cell in enumerate(row):
            sheet.paste(cell, (column * step + _GAP // 2, sum(heights[:number]) + _GAP // 2))
    return sheet


def _text(text: str, width: int) -> Image.Image:
    font = _font(frozenset(letter for letter in text if letter.isalnum() and not letter.isascii()))
    lines = [line for paragraph in text[:600].split("\n") for line in _wrap(paragraph, font, width)]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1 :] = ["…"]
    image = Image.new("RGB", (width, _LINE * len(lines)), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, number * _LINE + _LINE // 2), line, "black", font, "lm")
    return image


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    """Break at spaces, or anywhere in a word that is longer than the line."""
    if font.getlength(text) <= width:
        return [text]
    lines = [""]
    for letter in text:
        line = lines[-1] + letter
        if font.getlength(line) <= width:
            lines[-1] = line
        else:
            head, _, tail = line.rpartition(" ")
            lines[-1:] = [head, tail] if head else [line[:-1], letter]
    return lines


@lru_cache(maxsize=256)
def _font(letters: frozenset[str] = frozenset()) -> ImageFont.FreeTypeFont:
    """matplotlib's DejaVu Sans, or else an installed font that has these letters, such as CJK."""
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
