"""The forms of a sample's pixel labels: run lengths, maps of ids, and binary masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_mask

from oacbm_mm.datasets.layouts.source import BACKGROUND, IGNORE, Box
from oacbm_mm.datasets.masks import Colours, read_binary_mask, read_mask
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Frame, Size
from oacbm_mm.io.photos import open_image

WHOLE = -3  # in place of a part number: the mask of the whole object


@dataclass(frozen=True, eq=False)
class RLE:
    """A mask as COCO's run lengths: down each column in turn, starting with background."""

    runs: NDArray[np.int32]
    size: Size

    @classmethod
    def from_polygon(cls, points: Sequence[float], size: Size, where: str) -> "RLE":
        """Fill a polygon of x, y, x, y... with at least three corners, as pycocotools does."""
        corners = np.array(points, dtype=np.float64)
        if corners.size % 2 or not (np.abs(corners.reshape(-1, 2)) <= 3 * max(size)).all():
            raise UserError(
                f"{where} has a polygon with an odd count of numbers, or far outside its "
                f"{size[0]}x{size[1]} photo. Give x, y pairs in pixels."
            )
        (rle,) = coco_mask.frPyObjects([corners.tolist()], size[1], size[0])
        return cls.from_runs(rle["counts"].decode("ascii"), size, where)

    @classmethod
    def from_runs(cls, counts: str | Sequence[int], size: Size, where: str) -> "RLE":
        runs = _expand(counts) if isinstance(counts, str) else counts
        if sum(runs) != size[0] * size[1] or min(runs) < 0:
            raise UserError(
                f"{where} has run lengths that cover {sum(runs)} pixels, not the "
                f"{size[0]}x{size[1]} of its photo. Export the mask again."
            )
        return cls(np.array(runs, dtype=np.int32), size)

    @classmethod
    def from_patch(cls, patch: NDArray[Any], left: int, top: int, size: Size) -> "RLE":
        """Place an (h, w) mask on the canvas. What lies outside is cut off."""
        canvas = Image.new("1", size)
        canvas.paste(Image.fromarray(patch.astype(bool)), (left, top))
        (rle,) = coco_mask.encode(np.asarray(canvas, np.uint8, order="F")[..., None])
        return cls.from_runs(rle["counts"].decode("ascii"), size, "A mask")

    @property
    def box(self) -> Box:
        height_width = self.size[::-1]
        rle = coco_mask.frPyObjects({"counts": self.runs, "size": height_width}, *height_width)
        x, y, width, height = coco_mask.toBbox(rle).tolist()
        return x, y, x + width, y + height

    @property
    def area(self) -> int:
        return int(self.runs[1::2].sum())

    def decode(self) -> NDArray[np.bool_]:
        """Expand to an (H, W) mask."""
        return np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs).reshape(self.size).T


@dataclass(frozen=True)
class RLEMasks:
    """Regions from (part, mask) pairs on one canvas. Where they overlap, the smaller wins.

    Unlabelled pixels are background, or ignored inside a mask of the whole object.

    Attributes:
        beneath: Masks whose pixels are ignored where no layer covers them.
    """

    layers: tuple[tuple[int, RLE], ...]
    beneath: tuple[RLE, ...] = ()

    def check(self, frame: Frame) -> None:
        """The sample checks the canvas, and nothing else can be wrong."""

    def draw(self, frame: Frame) -> tuple[NDArray[np.int32], NDArray[np.int8] | None]:
        parts = np.full(self.layers[0][1].size[::-1], BACKGROUND, dtype=np.int32, order="F")
        order = sorted(self.layers, key=lambda pair: (pair[0] != WHOLE, -pair[1].area, pair[0]))
        for part, mask in [*((IGNORE, mask) for mask in self.beneath), *order]:
            np.copyto(parts, part, where=mask.decode())
        parts = frame.upright_map(parts, "The annotation")
        whole = ((parts >= 0) | (parts == WHOLE)).astype(np.int8) - (parts == IGNORE)
        parts[parts == WHOLE] = IGNORE
        return parts, whole


@dataclass(frozen=True)
class IdMap:
    """A PNG of ids, with its (width, height) and how many pixels each id has.

    With `colours`, the file is painted, and an id is a colour's place among them.
    """

    file: Path
    size: Size
    counts: dict[int, int]
    colours: Colours = ()

    @classmethod
    def of(cls, file: Path, ids: NDArray[np.uint16], colours: Colours = ()) -> "IdMap":
        counts = np.bincount(ids.ravel())
        present = {int(value): int(counts[value]) for value in np.flatnonzero(counts)}
        return cls(file, (ids.shape[1], ids.shape[0]), present, colours)

    def read(self, frame: Frame) -> NDArray[np.uint16]:
        return frame.upright_map(read_mask(self.file, self.colours), self.file)


@dataclass(frozen=True, eq=False)
class IdMasks:
    """Regions from a map of parts and perhaps one of the whole. Tables give each id's meaning."""

    parts: IdMap
    part_table: NDArray[np.int32]
    whole: IdMap | None
    whole_table: NDArray[np.int8]

    def check(self, frame: Frame) -> None:
        for ids in filter(None, (self.parts, self.whole)):
            frame.needs_turn(ids.size, ids.file)

    def draw(self, frame: Frame) -> tuple[NDArray[np.int32], NDArray[np.int8] | None]:
        parts = self.part_table.take(self.parts.read(frame))
        return parts, self.whole_table.take(self.whole.read(frame)) if self.whole else None


@dataclass(frozen=True)
class BinaryMasks:
    """Regions from (part, file) pairs of black and white masks. The smaller wins an overlap."""

    files: tuple[tuple[int, Path], ...]

    def check(self, frame: Frame) -> None:
        for _, file in self.files:
            with open_image(file) as image:
                frame.needs_turn(image.size, file)
                image.verify()

    def draw(self, frame: Frame) -> tuple[NDArray[np.int32], None]:
        masks = [(part, frame.upright_map(read_binary_mask(f), f)) for part, f in self.files]
        parts = np.full(frame.size[::-1], BACKGROUND, dtype=np.int32)
        for part, mask in sorted(masks, key=lambda pair: -np.count_nonzero(pair[1])):
            parts[mask] = part
        return parts, None


def _expand(text: str) -> list[int]:
    """Expand compressed run lengths. pycocotools has no call that checks them or gives them out.

    A number is groups of five bits, low first, with a sixth that says whether more follow.
    From the fourth on, it is the difference to the run before the last.
    """
    runs: list[int] = []
    value = shift = 0
    for letter in text:
        group = ord(letter) - 48
        value |= (group & 31) << shift
        shift += 5
        if not group & 32 or shift > 60:
            value -= (group >> 4 & 1) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
