"""Pictures of label maps and part points over a photo, with a legend."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from oacbm_mm.concepts.palette import palette
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.io import drawing

_SIDE = 320
_MAX_COLUMNS = 5
_MAX_NAMED = 18
_GREY = (190, 190, 190)  # concepts past those named


def draw_overlay(
    photo: Image.Image,
    panels: Mapping[str, NDArray],
    tree: ConceptTree,
    object_mask: NDArray | None = None,
) -> Image.Image:
    """Draw the photo beside each titled panel, with a legend; one such row for each facet.

    A concept has its colour in the tree's palette, and its number is written on it.

    Args:
        photo: The upright RGB photo, of any size.
        panels: (F, H, W) labels by title: concepts, background K, ignore -1. The concepts of
            the first panel come first in the legend, so put the truth there.
        tree: The vocabulary, with F facets and K concepts.
        object_mask: (H, W) or (1, H, W), outlined on the photo.

    Returns:
        An RGB picture, in which each panel is at most 320 pixels long.
    """
    image, title = drawing.fit(photo, _SIDE), "photo"
    dimmed = ImageOps.colorize(ImageOps.grayscale(image), "black", "dimgrey")
    if object_mask is not None:
        image, title = drawing.draw_outline(image, object_mask), "photo, object outlined"
    rows, rgb = [], palette(len(tree.concepts) + 1)
    for number, facet in enumerate(tree.facets):
        maps = [drawing.resize_labels(labels[number], image.size) for labels in panels.values()]
        present = _present(maps, len(tree.concepts))
        named, others = present[:_MAX_NAMED], present[_MAX_NAMED:]
        colours = {k: tuple(rgb[k]) for k in named} | dict.fromkeys(others, _GREY)
        cells = [(f"{title} ({facet})" if facet else title, image)]
        cells += zip(panels, (drawing.draw_labels(dimmed, m, colours) for m in maps), strict=True)
        entries = [
            (colours[k], str(k), tree.concepts[k].name + (" (unseen)" if tree.unseen[k] else ""))
            for k in named
        ]
        if others:
            entries.append((_GREY, "", f"{len(others)} smaller concepts"))
        if any((labels < 0).any() for labels in maps):
            entries.append(((255, 255, 255), "///", "not labelled, not scored"))
        strip = drawing.grid([drawing.titled(*cell, _SIDE) for cell in cells], _MAX_COLUMNS)
        rows += [strip, drawing.legend(entries, strip.width, strip.width // _SIDE)]
    return drawing.grid(rows, 1)


def draw_points(
    photo: Image.Image,
    caption: str,
    parts: Sequence[str],
    predicted: NDArray | None = None,
    truth: NDArray | None = None,
) -> Image.Image:
    """Draw a captioned photo with a numbered disc for each predicted part, tied to its keypoint.

    Args:
        predicted: (R, 2) x, y of every part, in the photo's pixels.
        truth: (N, 3) rows of part number, x, y, drawn as small squares.
    """
    image = drawing.fit(photo, 2 * _SIDE)
    scale = np.divide(image.size, photo.size)
    guesses = {} if predicted is None else dict(enumerate(predicted * scale))
    guesses = {part: point for part, point in guesses.items() if np.isfinite(point).all()}
    keypoints = [] if truth is None else [(int(row[0]), row[1:] * scale) for row in truth]
    colours = [tuple(colour) for colour in palette(len(parts) + 1)]
    draw = ImageDraw.Draw(image)
    for part, (x, y) in keypoints:
        if part in guesses:
            draw.line([x, y, *guesses[part]], fill=colours[part], width=2)
        draw.rectangle([x - 4, y - 4, x + 4, y + 4], fill=colours[part], outline="black")
    for part, (x, y) in guesses.items():
        draw.circle((x, y), 11, fill=colours[part], outline="white")
        drawing.draw_tag(draw, x, y, str(part))
    if keypoints:
        caption += "\ndiscs: predicted parts; squares: true keypoints"
    shown = sorted({*guesses, *(part for part, _ in keypoints)})
    legend = drawing.legend([(colours[p], str(p), parts[p]) for p in shown], 2 * _SIDE, 2)
    return drawing.grid([drawing.titled(caption, image, 2 * _SIDE), legend], 1)


def _present(maps: Sequence[NDArray], background: int) -> list[int]:
    """List the concepts of the first map, then those of the others, each largest first."""
    order: list[int] = []
    for group in (maps[:1], maps):
        labels, areas = np.unique(np.array(group, dtype=np.int32), return_counts=True)
        order += labels[np.argsort(-areas, kind="stable")].tolist()
    return [label for label in dict.fromkeys(order) if 0 <= label < background]
