"""Explanations as the compact blocks of JSON that the report's script reads (`data.js`)."""

import base64
import io
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from numpy.typing import NDArray
from PIL import Image, ImageOps

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.io.storage import digest
from oacbm_mm.structures.explanation import OBJECT_ABOVE, THUMBNAIL_SIDE, Explanation
from oacbm_mm.structures.rule import DecisionRule

_ICON_SIDE = 72
_MAP_LEVELS = 63
_MASK_LEVELS = 255


class Block(NamedTuple):
    """A script element, whose `json` is escaped for HTML already.

    `kind` is `vocabulary`, `entry` (read at load) or `photo` (read when it is opened).
    """

    kind: str
    json: str


class PageData:
    """The blocks of a page. Photos that share a tree and a rule share one vocabulary block.

    Attributes:
        shown: The photos so far that have blocks.
        left_out: Those that were past a limit.
    """

    def __init__(self, max_photos: int, max_bytes: int) -> None:
        self.shown = 0
        self.left_out = 0
        self._max_photos = max_photos
        self._bytes_left = max_bytes
        self._vocabularies: dict[str, int] = {}
        self._last: tuple[ConceptTree, DecisionRule | None] | None = None
        self._vocabulary = 0

    @property
    def count(self) -> int:
        return self.shown + self.left_out

    @property
    def state(self) -> dict[str, Any]:
        """The attributes that another process needs to go on with this page."""
        names = ("shown", "left_out", "_bytes_left", "_vocabularies")
        return {name: getattr(self, name) for name in names}

    def blocks(self, explanation: Explanation) -> list[Block]:
        """Encode the next photo, unless the page is full."""
        if self.shown >= self._max_photos or self._bytes_left <= 0:
            self.left_out += 1
            return []
        blocks = list(self._blocks(explanation))
        self._bytes_left -= sum(len(block.json) for block in blocks)
        self.shown += 1
        return blocks

    def _blocks(self, explanation: Explanation) -> Iterator[Block]:
        if self._last != (explanation.tree, explanation.rule):
            self._last = (explanation.tree, explanation.rule)
            block = _block("vocabulary", _vocabulary(*self._last))
            if (key := digest(block.json)) not in self._vocabularies:
                self._vocabularies[key] = len(self._vocabularies)
                yield block
            self._vocabulary = self._vocabularies[key]
        yield _block("entry", _entry(explanation))
        yield _block("photo", {"vocabulary": self._vocabulary, **_photo(explanation)})


def _block(kind: str, value: dict[str, Any]) -> Block:
    return Block(kind, htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False))


def _vocabulary(tree: ConceptTree, rule: DecisionRule | None) -> dict[str, Any]:
    data: dict[str, Any] = {
        "concepts": [list(concept) for concept in tree.concepts],
        "partOf": tree.part_of.tolist(),
    }
    if rule is not None:
        data["classes"] = rule.classes
        data["weight"] = _packed(rule.weight.astype("<f8"))
        data["bias"] = rule.bias.tolist()
    return data


def _entry(explanation: Explanation) -> dict[str, Any]:
    return {
        "name": explanation.image,
        "prediction": None if explanation.rule is None else explanation.prediction,
        "icon": _jpeg(ImageOps.fit(explanation.thumbnail, (_ICON_SIDE, _ICON_SIDE)), quality=70),
    }


def _photo(explanation: Explanation) -> dict[str, Any]:
    picture = explanation.thumbnail.copy()
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    used, first, map_of = np.unique(explanation.map_of, return_index=True, return_inverse=True)
    names = [concept.name for concept in explanation.tree.concepts]
    return {
        "picture": _jpeg(picture, quality=85),
        "size": [int(side) for side in explanation.size],
        "scores": _packed(explanation.scores.astype("<f8")),
        "maps": _grids(explanation.maps[used], _MAP_LEVELS),
        "mapOf": map_of.tolist(),
        "peaks": ((explanation.peaks[first] + 0.5) / explanation.size).round(4).tolist(),
        "mask": _grids(explanation.object_mask[None], _MASK_LEVELS),
        "objectAbove": OBJECT_ABOVE,
        "hiddenParts": np.unique(explanation.tree.part_of[~explanation.visible]).tolist(),
        "corrected": [k for k, name in enumerate(names) if name in explanation.corrections],
        "notes": explanation.notes,
    }


def _grids(values: NDArray[np.floating[Any]], levels: int) -> dict[str, Any]:
    """Pack (N, h, w) in 0..1 as bytes, each the step from the last: smooth maps shrink well."""
    cells = (values.astype(np.float32).clip(0, 1) * levels).round().astype(np.uint8)
    steps = np.diff(cells.ravel(), prepend=np.uint8(0))
    _, height, width = values.shape
    return {"height": height, "width": width, "levels": levels, "steps": _packed(steps)}


def _packed(array: NDArray[Any]) -> str:
    return base64.b64encode(zlib.compress(array.tobytes())).decode()


def _jpeg(image: Image.Image, quality: int) -> str:
    buffer = io.BytesIO()
    # An empty comment keeps Pillow from copying the photo's own into a page that gets shared.
    image.convert("RGB").save(buffer, "JPEG", quality=quality, optimize=True, comment=b"")
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
