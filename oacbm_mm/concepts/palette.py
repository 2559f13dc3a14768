"""Names and colours for label maps, in the form that mmseg's visualizer takes."""

from colorsys import hsv_to_rgb
from typing import Any

from oacbm_mm.concepts.tree import ConceptTree

_GOLDEN_TURN = 0.381966  # Steps of this share of the hue circle keep neighbours far apart.
_SHADES = ((0.95, 1.0), (0.55, 1.0), (0.95, 0.7))  # saturation, value


def palette(count: int) -> list[list[int]]:
    """Give `count` RGB colours. The last is black, for the background.

    >>> palette(3)
    [[255, 13, 13], [115, 255, 156], [0, 0, 0]]
    """
    colours = (hsv_to_rgb(n * _GOLDEN_TURN % 1, *_SHADES[n % 3]) for n in range(count - 1))
    return [*([round(255 * level) for level in colour] for colour in colours), [0, 0, 0]]


def pixel_classes(tree: ConceptTree) -> dict[str, Any]:
    """Name and colour each label of `pred_sem_seg`, in the form of mmseg's `dataset_meta`."""
    classes = (*(concept.name for concept in tree.concepts), "background")
    return {"classes": classes, "palette": palette(len(classes))}
