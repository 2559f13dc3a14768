"""The demo's data: cartoon objects with parts, drawn on clutter, in the PartImageNet_Seg layout."""

import colorsys
import json
import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike, replacing, write_json, write_text

_VERSION = 1
_UNIT = 6  # Sprite pixels per unit of the 100 by 100 square in which objects are laid out.
_OVERSAMPLING = 3  # Odd, so that a mask pixel is the middle sample of its photo pixel.
_INK = (35, 30, 40)
_COLOURS = {
    "red": (214, 40, 40),
    "orange": (247, 135, 25),
    "yellow": (250, 210, 40),
    "green": (60, 170, 70),
    "dark green": (25, 105, 55),
    "light blue": (160, 218, 250),
    "blue": (35, 85, 205),
    "purple": (135, 60, 175),
    "brown": (125, 78, 40),
    "grey": (128, 130, 136),
    "black": (24, 24, 28),
    "white": (248, 246, 240),
}


class _Part(NamedTuple):
    """A part's outline and decoration, as shapes: a kind, then x y pairs.

    The kinds are `box` and `oval` (two corners), `dome` (an oval's top half), `poly` and `line`.
    The attribute is also the paint: a colour, or "<colour> with <colour> dots | stripes".
    """

    name: str
    attribute: str
    shapes: str
    details: str = ""


# fmt: off
_OBJECTS = {
    "car": (
        _Part("body", "red",
              "box 1 47 99 70; poly 12 49 24 23 63 23 81 49", "box 91 52 98 57"),
        _Part("window", "light blue", "poly 18 48 27 27 43 27 43 48; poly 46 48 46 27 61 27 75 48"),
        _Part("wheel", "black", "oval 11 57 37 83; oval 63 57 89 83",
              "oval 20 66 28 74; oval 72 66 80 74")),
    "bus": (
        _Part("body", "yellow", "box 1 22 88 70; box 80 47 99 70", "line 2 51 84 51"),
        _Part("window", "light blue",
              "box 5 28 22 46; box 25 28 42 46; box 45 28 62 46; box 66 28 85 46"),
        _Part("wheel", "black", "oval 11 58 35 82; oval 66 58 90 82",
              "oval 19 66 27 74; oval 74 66 82 74")),
    "house": (
        _Part("wall", "yellow", "poly 14 44 86 44 86 92 14 92",
              "box 62 56 78 72; line 70 56 70 72; line 62 64 78 64"),
        _Part("roof", "red", "poly 68 12 79 12 79 40 68 40; poly 3 47 50 7 97 47"),
        _Part("door", "blue", "poly 26 56 51 56 51 92 26 92", "oval 45 73 48 76")),
    "truck": (
        _Part("body", "green", "box 1 18 61 68; poly 61 29 87 29 99 52 99 69 61 69",
              "line 61 29 61 68"),
        _Part("window", "light blue", "poly 65 33 85 33 95 53 65 53"),
        _Part("wheel", "grey", "oval 9 59 35 85; oval 66 59 92 85",
              "oval 18 68 26 76; oval 75 68 83 76")),
    "barn": (
        _Part("roof", "grey", "poly 2 55 16 21 50 5 84 21 98 55"),
        _Part("wall", "red", "poly 14 52 25 32 50 20 75 32 86 52 86 93 14 93",
              "box 44 33 56 45; line 50 33 50 45"),
        _Part("door", "white", "poly 30 56 70 56 70 93 30 93",
              "line 30 56 70 93; line 70 56 30 93; line 50 56 50 93")),
    "sailboat": (
        _Part("sail", "white with red stripes", "poly 50 16 92 72 10 72", "line 50 16 50 72"),
        _Part("flag", "yellow", "poly 50 1 50 23 16 10"),
        _Part("hull", "brown", "poly 3 72 97 72 80 95 20 95", "line 12 82 88 82")),
    "rocket": (
        _Part("fin", "red", "poly 36 50 14 74 12 98 38 82; poly 64 50 86 74 88 98 62 82"),
        _Part("body", "white",
              "poly 50 1 60 11 67 25 70 45 68 68 62 86 38 86 32 68 30 45 33 25 40 11",
              "line 35 21 65 21; line 35 77 65 77"),
        _Part("window", "blue", "oval 38 30 62 54")),
    "submarine": (
        _Part("fin", "purple", "poly 28 52 12 30 1 30 7 59 1 88 12 88 28 66"),
        _Part("body", "orange",
              "oval 13 37 99 81; box 44 25 70 45; box 54 10 60 28; box 54 10 69 16"),
        _Part("window", "light blue", "oval 29 50 47 68; oval 50 50 68 68; oval 71 50 89 68")),
    "mushroom": (
        _Part("stem", "white", "poly 38 46 62 46 67 86 33 86"),
        _Part("cap", "red with white dots", "dome 5 6 95 96"),
        _Part("grass", "green",
              "poly 16 96 11 76 24 84 29 73 39 84 50 77 61 84 71 73 76 84 89 76 84 96")),
    "tree": (
        _Part("trunk", "brown", "poly 41 48 59 48 63 88 37 88"),
        _Part("leaves", "dark green with red dots",
              "oval 27 1 73 42; oval 10 16 50 56; oval 50 16 90 56; oval 30 26 70 60"),
        _Part("grass", "green",
              "poly 18 98 13 80 26 87 31 77 40 87 50 82 60 87 69 77 74 87 87 80 82 98")),
}
# fmt: on
_UNSEEN = ("bus", "barn", "submarine")
_CATEGORIES = [(name, part) for name, parts in _OBJECTS.items() for part in parts]


def draw_dataset(
    root: PathLike, train: int = 160, val: int = 60, seed: int = 0, size: int = 224
) -> Path:
    """Draw `train` and `val` square photos of ten objects, with masks and `concepts.csv`.

    Ten photos of a split cover every object. Past those, `train` holds only seen objects.
    A killed call resumes, a repeated one does nothing, and other arguments replace the drawing.
    """
    if min(train, val, seed) < 0 or not 32 <= size <= 2048:
        raise UserError(
            f"Cannot draw train={train}, val={val}, seed={seed}, size={size}. "
            "Use a size from 32 to 2048, and no negative number."
        )
    folder = Path(root)
    marker = folder / "drawn.json"
    recipe = {"version": _VERSION, "train": train, "val": val, "seed": seed, "size": size}
    earlier = json.loads(marker.read_text(encoding="utf-8")) if marker.is_file() else None
    if earlier == {"recipe": recipe, "complete": True}:
        return folder
    if earlier is None:
        _refuse_other_data(folder)
    elif earlier.get("recipe") != recipe:
        write_json(marker, {"recipe": None, "complete": False})
        _erase(folder)
    write_json(marker, {"recipe": recipe, "complete": False})
    for split, count in (("train", train), ("val", val)):
        _draw_split(folder, split, count, seed, size)
    rows = [
        f"{name},{part.name},{part.attribute},{'unseen' if name in _UNSEEN else 'seen'}\n"
        for name, part in _CATEGORIES
    ]
    write_text(folder / "concepts.csv", "object,part,attribute,split\n" + "".join(rows))
    write_json(marker, {"recipe": recipe, "complete": True})
    return folder


def _refuse_other_data(folder: Path) -> None:
    for name in ("images", "annotations", "concepts.csv"):
        if (folder / name).exists():
            raise UserError(f"{folder} already holds {name}. Draw into an empty folder.")


def _erase(folder: Path) -> None:
    for name in _OBJECTS:
        for pattern in (f"images/*/{name}_*.JPEG", f"annotations/*/{name}_*.png"):
            for path in folder.glob(pattern):
                path.unlink()


def _draw_split(folder: Path, split: str, count: int, seed: int, size: int) -> None:
    everything = list(_OBJECTS)
    later = [name for name in everything if split != "train" or name not in _UNSEEN]
    names = (everything + later * (count // len(later)))[:count]
    images = []
    for number, name in enumerate(names):
        stem = f"{name}_{number}"
        images.append({"id": number, "file_name": f"{stem}.JPEG", "width": size, "height": size})
        target = folder / "images" / split / f"{stem}.JPEG"
        if target.is_file():
            continue
        rng = np.random.default_rng([seed, int(split == "val"), number])
        photo, parts = _draw_scene(name, size, rng)
        whole = np.where(
            np.asarray(parts) < len(_CATEGORIES), everything.index(name), len(_OBJECTS)
        )
        masks = {split: parts, f"{split}_whole": Image.fromarray(whole.astype(np.uint8))}
        for subfolder, mask in masks.items():
            with replacing(folder / "annotations" / subfolder / f"{stem}.png") as temporary:
                mask.save(temporary)
        with replacing(target) as temporary:  # Last, because it marks the photo as done.
            photo.save(temporary, quality=92, subsampling=0)
    categories = [
        {"id": number, "name": f"{name} {part.name}", "supercategory": name}
        for number, (name, part) in enumerate(_CATEGORIES)
    ]
    index = {"images": images, "annotations": [], "categories": categories}
    write_json(folder / "annotations" / split / f"{split}.json", index)


def _draw_scene(name: str, size: int, rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """Draw a photo, and the category of each of its pixels."""
    sprite, labels = _sprite(name)
    side = size * _OVERSAMPLING
    pose = _pose(sprite, side, rng)
    photo = _clutter(side, rng)
    placed = sprite.transform(photo.size, Image.Transform.AFFINE, pose)
    photo.paste(placed, mask=placed)
    parts = labels.transform(photo.size, Image.Transform.AFFINE, pose, fillcolor=len(_CATEGORIES))
    light = rng.uniform(0.88, 1.05) * rng.uniform(0.97, 1.03, 3)
    pixels = np.asarray(photo.reduce(_OVERSAMPLING)) * light + rng.normal(0, 2, (size, size, 3))
    return (
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)),
        parts.resize((size, size), Image.Resampling.NEAREST),
    )


def _pose(sprite: Image.Image, side: int, rng: np.random.Generator) -> list[float]:
    """Sample an affine map from photo to sprite that mirrors, tilts and keeps all in the frame."""
    angle = math.radians(rng.uniform(-15, 15))
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    forward = turn @ np.diag([rng.choice([-1, 1]), rng.uniform(0.92, 1.12)])
    rows, columns = np.nonzero(np.asarray(sprite)[::_UNIT, ::_UNIT, 3])
    points = forward @ np.stack([columns, rows]) * _UNIT
    scale = side * rng.uniform(0.64, 0.92) / np.ptp(points, axis=1).max()
    margin = 0.03 * side
    room = side - 2 * margin - scale * np.ptp(points, axis=1)
    shift = margin + room * rng.random(2) - scale * points.min(axis=1)
    backward = np.linalg.inv(scale * forward)
    return np.column_stack([backward, -backward @ shift]).ravel().tolist()


def _clutter(side: int, rng: np.random.Generator) -> Image.Image:
    """Draw a pale backdrop strewn with shapes in the objects' own colours."""
    sky, ground = (
        tuple(round(255 * v) for v in colorsys.hsv_to_rgb(rng.random(), saturation, value))
        for saturation, value in ((0.15, 0.9), (0.25, 0.75))
    )
    image = Image.new("RGB", (side, side), sky)
    draw = ImageDraw.Draw(image)
    left, right = rng.uniform(0.55, 0.8, 2) * side
    draw.polygon([(0, left), (side, right), (side, side), (0, side)], fill=ground)
    colours = list(_COLOURS.values())
    for _ in range(rng.integers(8, 14)):
        x, y = rng.random(2) * side
        draw.regular_polygon(
            (x, y, rng.uniform(0.03, 0.08) * side),
            n_sides=int(rng.choice([3, 4, 5, 32])),
            rotation=rng.uniform(0, 360),
            fill=colours[rng.integers(len(colours))],
        )
    return image


@cache
def _sprite(name: str) -> tuple[Image.Image, Image.Image]:
    """Draw the object upright, in RGBA, and the category of each pixel."""
    canvas = (100 * _UNIT, 100 * _UNIT)
    sprite = Image.new("RGBA", canvas)
    labels = Image.new("L", canvas, len(_CATEGORIES))
    for part in _OBJECTS[name]:
        region, paint = Image.new("1", canvas), _paint(part.attribute, canvas)
        _trace(region, part.shapes, fill=1)
        ink = _COLOURS["grey"] if part.attribute == "black" else _INK
        _trace(paint, part.details, ink=ink)
        sprite.paste(ink, mask=region)
        sprite.paste(paint, mask=_interior(region))
        labels.paste(_CATEGORIES.index((name, part)), mask=region)
    return sprite, labels


def _interior(region: Image.Image) -> Image.Image:
    """Take a rim off the region, so that its outline lies inside its mask."""
    inside = np.asarray(region)
    rim = _UNIT * 2 // 3
    moved = [np.roll(inside, step, axis) for step in (-rim, 0, rim) for axis in (0, 1)]
    return Image.fromarray(np.logical_and.reduce(moved))


def _paint(attribute: str, canvas: tuple[int, int]) -> Image.Image:
    base, _, marks = attribute.partition(" with ")
    colour, _, pattern = marks.rpartition(" ")
    image = Image.new("RGB", canvas, _COLOURS[base])
    for row, y in enumerate(range(12, 100, 14)):
        if pattern == "stripes":
            _trace(image, f"box 0 {y} 100 {y + 6}", fill=_COLOURS[colour])
        elif pattern == "dots":
            for x in range(5 + row % 2 * 10, 100, 20):
                _trace(image, f"oval {x} {y} {x + 9} {y + 9}", fill=_COLOURS[colour])
    return image


def _trace(
    image: Image.Image,
    shapes: str,
    fill: int | tuple[int, ...] | None = None,
    ink: tuple[int, ...] | None = None,
) -> None:
    draw = ImageDraw.Draw(image)
    for shape in filter(None, shapes.split(";")):
        kind, *numbers = shape.split()
        xy = [int(number) * _UNIT for number in numbers]
        if kind == "box":
            draw.rounded_rectangle(xy, 2 * _UNIT, fill, ink, _UNIT)
        elif kind == "oval":
            draw.ellipse(xy, fill, ink, _UNIT)
        elif kind == "dome":
            draw.chord(xy, 180, 360, fill, ink, _UNIT)
        elif kind == "poly":
            draw.polygon(xy, fill, ink, _UNIT)
        else:
            draw.line(xy, ink, _UNIT)
