"""Explanations as the compact blocks of JSON that the report's script reads (`data.js`)."""

import base64
import io
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from numpy.typing import NDArray
from PIL import Image, ImageOps

from oacbm_mm.concepts.palette import palette
from oacbm_mm.explain.explanation import MAX_NAMED, NO_OBJECT, THUMBNAIL_SIDE, Explanation
from oacbm_mm.explain.outlines import Region, object_regions, part_regions
from oacbm_mm.explain.reasons import NO_REASON, PRESENT_FROM, UNSURE, WHERE, words_for
from oacbm_mm.io.storage import digest
from oacbm_mm.structures.crop import OBJECT_ABOVE
from oacbm_mm.structures.rule import VISIBLE_FROM, DecisionRule

_ICON_SIDE = 72
_MAP_LEVELS = 63
_MASK_LEVELS = 255
_key = lru_cache(maxsize=1)(digest)
_WORDING = {
    "where": WHERE,
    "noReason": NO_REASON,
    "presentFrom": PRESENT_FROM,
    "unsure": UNSURE,
    "maxNamed": MAX_NAMED,
}


class Block(NamedTuple):
    """A script element, whose `json` is escaped for HTML already.

    `kind` is `vocabulary`, `scorecard`, `entry` (read at load) or `photo` (read when opened).
    """

    kind: str
    json: str


class PagePhoto(NamedTuple):
    """The JSON of a photo's blocks, as any process can make it: `photo` names no vocabulary yet."""

    vocabulary: str
    entry: str
    photo: str


class PageEncoder:
    """Encodes photos. A run of them under one tree and one model shares one vocabulary's text."""

    def __init__(self) -> None:
        self._last: object = None
        self._vocabulary = ""

    def __call__(self, explanation: Explanation, truth: int | None = None) -> PagePhoto:
        """Encode a photo. `truth` is the number of its true class in the page's scorecard."""
        readable, notes = explanation.readable.tobytes(), explanation.shared_notes
        if self._last != (model := (explanation.tree, explanation.rule, readable, notes)):
            self._last, self._vocabulary = model, _json(_vocabulary(explanation))
        entry = {**_entry(explanation), "truth": truth}
        return PagePhoto(self._vocabulary, _json(entry), _json(_photo(explanation)))


class PageData:
    """The blocks of a page. Photos of one tree and one model share one vocabulary block.

    Attributes:
        shown: The photos so far that have blocks.
        left_out: Those that were past a limit.
        unknown: Those, shown or not, that are none of the classes.
    """

    def __init__(self, max_photos: int, max_bytes: int) -> None:
        self.shown = 0
        self.left_out = 0
        self.unknown = 0
        self._max_photos = max_photos
        self._bytes_left = max_bytes
        self._vocabularies: dict[str, int] = {}

    @property
    def count(self) -> int:
        return self.shown + self.left_out

    @property
    def state(self) -> dict[str, Any]:
        """The attributes that another process needs to go on with this page."""
        names = ("shown", "left_out", "unknown", "_bytes_left", "_vocabularies")
        return {name: getattr(self, name) for name in names}

    @property
    def full(self) -> bool:
        return self.shown >= self._max_photos or self._bytes_left <= 0

    def blocks(self, photo: PagePhoto | None, unknown: bool) -> list[Block]:
        """Count the next photo, and give its blocks. A full page needs no `photo`."""
        self.unknown += unknown
        return self.admit([] if self.full or photo is None else list(self.numbered(photo)))

    def admit(self, blocks: list[Block]) -> list[Block]:
        """Count one photo's blocks against the limits, and return them unless the page is full."""
        if self.full:
            self.left_out += 1
            return []
        self._bytes_left -= sum(len(block.json) for block in blocks)
        self.shown += 1
        return blocks

    def numbered(self, photo: PagePhoto) -> Iterator[Block]:
        """Yield the photo's vocabulary if it is new, then its entry and its photo block."""
        if (key := _key(photo.vocabulary)) not in self._vocabularies:
            self._vocabularies[key] = len(self._vocabularies)
            yield Block("vocabulary", photo.vocabulary)
        yield Block("entry", photo.entry)
        yield Block("photo", f'{{"vocabulary":{self._vocabularies[key]},{photo.photo[1:]}')


def json_block(kind: str, value: dict[str, Any]) -> Block:
    return Block(kind, _json(value))


def _json(value: dict[str, Any]) -> str:
    return str(htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False))


def distinct_names(classes: Sequence[str]) -> list[str]:
    """Add its number to each class that shares its name.

    >>> distinct_names(["crane", "wren", "crane"])
    ['crane (class 0)', 'wren', 'crane (class 2)']
    """
    counts = Counter(classes)
    return [name + f" (class {n})" * (counts[name] > 1) for n, name in enumerate(classes)]


def _vocabulary(explanation: Explanation) -> dict[str, Any]:
    tree, rule = explanation.tree, explanation.rule
    data: dict[str, Any] = {
        "concepts": [list(concept) for concept in tree.concepts],
        "parts": tree.parts,
        "partOf": tree.part_of.tolist(),
        "readable": explanation.readable.tolist(),
        "notes": explanation.shared_notes,
        "wording": _WORDING | {"words": words_for(tree)},
    }
    if rule is not None:
        data["classes"] = rule.classes
        data["weight"] = _packed(rule.weight.astype("<f8"))
        data["bias"] = rule.bias.tolist()
        data["ordinary"] = rule.ordinary.tolist()
        data["shared"] = rule.shared.tolist()
        data["threshold"] = None if rule.threshold is None else float(rule.threshold)
    return data


def _entry(explanation: Explanation) -> dict[str, Any]:
    return {
        "name": explanation.image,
        "objectCount": len(explanation.objects or ()),
        "verdict": explanation.rule and _verdict(explanation, explanation.rule),
        "icon": _jpeg(ImageOps.fit(explanation.thumbnail, (_ICON_SIDE, _ICON_SIDE)), quality=70),
    }


def _verdict(explanation: Explanation, rule: DecisionRule) -> dict[str, Any]:
    return {
        "label": explanation.label,
        "prediction": distinct_names(rule.classes)[explanation.label],
        "confidence": 0.0 if explanation.unknown else float(explanation.probabilities.max()),
        "logit": explanation.logit,
        "familiarity": float(explanation.familiarity),
        "unknown": bool(explanation.unknown),
        "empty": explanation.empty,
    }


def _photo(explanation: Explanation) -> dict[str, Any]:
    """Encode the main object at the top level, and in `objects` only its place."""
    main = explanation.main_number
    return {
        "picture": _picture(explanation.thumbnail),
        "size": [int(side) for side in explanation.size],
        **_object(explanation, in_scene=bool(explanation.objects)),
        "objects": [
            None if number == main else _object(one, in_scene=True)
            for number, one in enumerate(explanation.objects or ())
        ],
    }


def _object(explanation: Explanation, in_scene: bool) -> dict[str, Any]:
    """Encode one object. Grids and peaks span its crop, and shapes are in the photo's pixels."""
    view, crop = explanation.view, explanation.crop
    pieces = object_regions(explanation) if in_scene or crop else []
    used, first, map_of = np.unique(explanation.map_of, return_index=True, return_inverse=True)
    names = [concept.name for concept in explanation.tree.concepts]
    parts, doubtful = explanation.tree.parts, set(explanation.doubtful_parts)
    peaks = (explanation.peaks[first] + 0.5 - view.window[:2]) / view.size
    return {
        "verdict": explanation.rule and _verdict(explanation, explanation.rule),
        "crop": crop and {"window": crop.window, "picture": _picture(crop.thumbnail)},
        "box": [round(side, 1) for side in explanation.box],
        "outline": _path(pieces),
        "middle": np.round(pieces[0].middle if pieces else explanation.box[:2], 1).tolist(),
        "regions": _parts(explanation),
        "scores": _packed(explanation.scores.astype("<f8")),
        "maps": packed_grids(view.maps[used]),
        "mapOf": map_of.tolist(),
        "peaks": peaks.round(4).tolist(),
        "mask": packed_grids(view.object_mask[None] * explanation.object_found, _MASK_LEVELS),
        "objectAbove": OBJECT_ABOVE,
        "mappedParts": np.flatnonzero(explanation.visibility >= VISIBLE_FROM).tolist(),
        "doubtfulParts": [r for r, part in enumerate(parts) if part in doubtful],
        "corrected": [k for k, name in enumerate(names) if name in explanation.corrections],
        # The note on parts that were not found follows the sliders, so the page writes it.
        "notes": [NO_OBJECT] * (not explanation.object_found) + list(explanation.extra_notes),
    }


def _parts(explanation: Explanation) -> list[dict[str, Any]]:
    names = explanation.tree.parts
    colours = palette(len(names) + 1)
    return [
        {
            "part": part,
            "name": names[part],
            "colour": "#" + bytes(colours[part]).hex(),
            "path": _path(pieces),
            "middle": np.round(pieces[0].middle, 1).tolist(),
        }
        for part, pieces in part_regions(explanation).items()
    ]


def _path(regions: Sequence[Region]) -> str:
    """Format regions as an SVG path, to be filled by the even-odd rule."""
    rings = (ring for region in regions for ring in (region.outline, *region.holes))
    return "".join("M" + " ".join(f"{n:g}" for n in ring.round(1).flat) + "Z" for ring in rings)


def _picture(thumbnail: Image.Image) -> str:
    picture = thumbnail.copy()
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return _jpeg(picture, quality=85)


def packed_grids(values: NDArray[np.floating[Any]], levels: int = _MAP_LEVELS) -> dict[str, Any]:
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
