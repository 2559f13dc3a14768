"""One picture of labels over photos, to see at a glance whether they line up."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from oacbm_mm.concepts.palette import palette
from oacbm_mm.datasets.grouping import group_by, in_turn
from oacbm_mm.datasets.layouts.source import Sample, Source
from oacbm_mm.io import drawing
from oacbm_mm.io.depth import ValueRange
from oacbm_mm.io.photos import read_frame, read_window
from oacbm_mm.io.storage import replacing

_PHOTOS, _COLUMNS, _SIDE = 20, 5, 320


def draw_contact_sheet(
    splits: Mapping[str, tuple[Source, Sequence[Sample]]],
    path: Path,
    value_range: ValueRange | None = None,
) -> None:
    """Draw up to 20 of these samples, spread over splits and classes, each with its legend."""
    names = sorted({part for source, _ in splits.values() for part in source.parts})
    colours = dict(zip(names, map(tuple, palette(len(names) + 1)), strict=False))
    tiles = [
        _tile(split, sample, source.parts, colours, value_range)
        for split, (source, samples) in splits.items()
        for sample in _spread(samples, max(1, _PHOTOS // len(splits)))
    ]
    with replacing(path) as temporary:
        drawing.grid(tiles, _COLUMNS).save(temporary, compress_level=3)


def _spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Pick classes at even steps, and a photo of each in turn."""
    classes = list(group_by((sample.object, sample) for sample in samples).values())
    groups = classes[:: max(1, len(classes) // count)]
    return in_turn(group[:: max(1, len(group) * len(groups) // count)] for group in groups)[:count]


def _tile(
    split: str,
    sample: Sample,
    names: Sequence[str],
    colours: Mapping[str, drawing.Colour],
    value_range: ValueRange | None,
) -> Image.Image:
    frame = read_frame(sample.photo)
    size, parts, whole, points, box = sample.labels(frame)
    photo = read_window(sample.photo, sample.upright_window(frame), _SIDE, value_range)
    image, scale = drawing.fit(photo.image, _SIDE), _SIDE / max(size)
    shown = {part: colours[names[part]] for part in sorted(sample.parts)}
    if parts is not None:
        image = drawing.draw_labels(image, parts, shown)
        image = image if whole is None else drawing.draw_outline(image, whole)
    draw = ImageDraw.Draw(image)
    if box is not None:
        draw.rectangle((box * scale).tolist(), outline="lime", width=2)
    for part, x, y in (points * [1, scale, scale]).tolist():
        draw.circle((x, y), 4, shown[int(part)], "black")
    title = f"{split} · {sample.object} · {sample.photo.name}"
    entries = [(colour, str(part), names[part].replace("_", " ")) for part, colour in shown.items()]
    return drawing.grid([drawing.titled(title, image, _SIDE), drawing.legend(entries, _SIDE, 2)], 1)
