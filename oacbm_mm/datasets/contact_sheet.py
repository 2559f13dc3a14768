"""One picture of labels over photos, to see at a glance whether they line up."""

import colorsys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from oacbm_mm.datasets.layouts.source import IGNORE, Sample, Source
from oacbm_mm.io.photos import read_photo
from oacbm_mm.io.storage import replacing

_PHOTOS, _COLUMNS = 20, 5
_SIDE, _GAP, _LINE, _MOST_LINES = 320, 10, 16, 8
_Colour = tuple[int, int, int]


def draw_contact_sheet(splits: Mapping[str, tuple[Source, Sequence[Sample]]], path: Path) -> None:
    """Draw up to 20 of these samples, spread over splits and classes, each with its legend."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
    names = sorted({part for source, _ in splits.values() for part in source.parts})
    colours = {name: _colour(number) for number, name in enumerate(names)}
    tiles = [
        _tile(split, source, sample, colours, font)
        for split, (source, samples) in splits.items()
        for sample in _spread(samples, max(1, _PHOTOS // len(splits)))
    ]
    rows = [tiles[start : start + _COLUMNS] for start in range(0, len(tiles), _COLUMNS)]
    tops = np.cumsum([_GAP] + [max(tile.height for tile in row) + _GAP for row in rows]).tolist()
    sheet = Image.new("RGB", (_GAP + len(rows[0]) * (_SIDE + _GAP), tops[-1]), "white")
    for row, top in zip(rows, tops, strict=False):
        for column, tile in enumerate(row):
            sheet.paste(tile, (_GAP + column * (_SIDE + _GAP), top))
    with replacing(path) as temporary:
        sheet.save(temporary, compress_level=3)


def _spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Classes at even steps, and a photo of each in turn."""
    classes = defaultdict(list)
    for sample in samples:
        classes[sample.object].append(sample)
    groups = list(classes.values())[:: max(1, len(classes) // count)]
    strided = [group[:: max(1, len(group) * len(groups) // count)] for group in groups]
    return [sample for turn in zip_longest(*strided) for sample in turn if sample][:count]


def _colour(number: int) -> _Colour:
    saturation, value = ((0.95, 1.0), (0.55, 1.0), (0.95, 0.7))[number % 3]
    red, green, blue = colorsys.hsv_to_rgb(number * 0.381966 % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def _tile(
    split: str,
    source: Source,
    sample: Sample,
    colours: Mapping[str, _Colour],
    font: ImageFont.FreeTypeFont,
) -> Image.Image:
    photo = read_photo(sample.photo, max_side=_SIDE)
    scale = _SIDE / max(photo.size)
    width, height = (max(1, round(side * scale)) for side in photo.size)
    image, palette = photo.image.resize((width, height)), [colours[p] for p in source.parts]
    if sample.regions:
        image = _tint(image, *sample.regions.draw(photo.frame), palette)
    draw = ImageDraw.Draw(image)
    if sample.box:
        draw.rectangle((sample.upright_box(photo.frame) * scale).tolist(), outline="lime", width=2)
    for part, x, y in (sample.upright_points(photo.frame) * [1, scale, scale]).tolist():
        draw.ellipse((x - 4, y - 4, x + 4, y + 4), palette[int(part)], "black")
    tile = Image.new("RGB", (_SIDE, height + _LINE * (_MOST_LINES + 1)), "white")
    tile.paste(image, (0, _LINE))
    draw = ImageDraw.Draw(tile)
    title = f"{split} · {sample.object} · {sample.photo.name}"
    draw.text((0, 0), " ".join(title.split()), "black", font)
    parts = sorted(sample.region_parts | {part for part, _, _ in sample.points})
    bottom = _legend(draw, [(source.parts[p], palette[p]) for p in parts], height + _LINE, font)
    return tile.crop((0, 0, _SIDE, min(bottom, tile.height)))


def _tint(
    image: Image.Image,
    parts: NDArray[np.int32],
    whole: NDArray[np.int8] | None,
    palette: Sequence[_Colour],
) -> Image.Image:
    """Parts in colour with solid edges, ignored pixels hatched, the object outlined in white."""
    ys, xs = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(image.size[::-1], parts.shape, strict=True)
    )
    parts, pixels = parts[np.ix_(ys, xs)], np.array(image)
    colours = np.array([*palette, (0, 0, 0), (0, 0, 0)])[parts]
    opacity = np.where(_edges(parts), 1.0, 0.5) * (parts >= 0)
    pixels = (pixels + opacity[..., None] * (colours - pixels)).astype(np.uint8)
    pixels[(parts == IGNORE) & (np.indices(parts.shape).sum(0) % 6 == 0)] = 128
    if whole is not None:
        pixels[_edges(whole[np.ix_(ys, xs)] == 1) & (parts < 0)] = 255
    return Image.fromarray(pixels)


def _edges(labels: NDArray[np.generic]) -> NDArray[np.bool_]:
    padded = np.pad(labels, 1, mode="edge")
    neighbours = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    return np.logical_or.reduce([neighbour != labels for neighbour in neighbours])


def _legend(
    draw: ImageDraw.ImageDraw,
    entries: Sequence[tuple[str, _Colour]],
    top: int,
    font: ImageFont.FreeTypeFont,
) -> int:
    """Write swatches and names in lines from `top` down. Returns where they end."""
    x, y = 0.0, top + 2
    for name, colour in entries:
        text = " ".join(name.split())
        length = 22 + font.getlength(text)
        if x and x + length > _SIDE:
            x, y = 0, y + _LINE
        draw.rectangle((x, y + 2, x + 10, y + 12), colour)
        draw.text((x + 14, y), text, "black", font)
        x += length
    return y + _LINE if entries else top
