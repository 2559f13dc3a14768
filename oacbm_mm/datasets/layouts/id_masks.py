"""Pixel labels kept as a PNG of part ids, with an optional PNG of the whole object."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.datasets.layouts.source import listed
from oacbm_mm.datasets.masks import read_mask
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Frame, Size

_UNKNOWN = 2


@dataclass
class MaskCounts:
    """What one reading of a photo's masks found: sizes, and pixels by value.

    `pairs` counts (part value, whole value) on a grid of pixels.
    """

    part_file: Path
    parts: dict[int, int]
    sizes: dict[Path, Size]
    whole_file: Path | None = None
    whole: dict[int, int] = field(default_factory=dict)
    pairs: dict[tuple[int, int], int] = field(default_factory=dict)


def count_masks(part_file: Path, whole_file: Path | None) -> MaskCounts:
    parts = read_mask(part_file)
    counts = MaskCounts(part_file, _count(parts), {part_file: (parts.shape[1], parts.shape[0])})
    if whole_file:
        whole = read_mask(whole_file)
        counts.whole_file, counts.whole = whole_file, _count(whole)
        counts.sizes[whole_file] = (whole.shape[1], whole.shape[0])
        if whole.shape == parts.shape:
            grid = (slice(None, None, 1 + min(parts.shape) // 32),) * 2
            codes = parts[grid].astype(np.int64) * 65536 + whole[grid]
            for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
                counts.pairs[divmod(int(code), 65536)] = int(count)
    return counts


def whole_table(masks: Sequence[MaskCounts], part_background: int) -> NDArray[np.int8]:
    """Value of a whole mask -> 1 object, 0 background, -1 ignore.

    No file states the whole masks' background id, and a user's tree may list other objects
    than they do. It is the value that most often lies under the part masks' background.
    """
    votes: Counter[int] = Counter()
    for mask in masks:
        votes.update({w: n for (part, w), n in mask.pairs.items() if part == part_background})
    values = {value for mask in masks for value in mask.whole}
    table = np.ones(65536, dtype=np.int8)
    if not votes:
        table[[255, 65535]] = -1 if values - {0, 255, 65535} else 1
        return table
    background = votes.most_common(1)[0][0]
    if background:
        table[background:] = _UNKNOWN
    if len(values - {background, 255, 65535}):  # not a black and white mask
        table[[255, 65535] if max(values - {65535}) <= 255 else [65535]] = -1
    else:
        table[[255, 65535]] = 1
    table[background] = 0
    return table


@dataclass(frozen=True, eq=False)
class IdMasks:
    """Regions in PNG files. The two tables give the meaning of each mask's values."""

    counts: MaskCounts
    table: NDArray[np.int32]
    whole_table: NDArray[np.int8]

    def check_whole(self) -> None:
        if unknown := [v for v in self.counts.whole if self.whole_table[v] == _UNKNOWN]:
            raise UserError(
                f"{self.counts.whole_file} holds the unknown ids {listed(unknown)}. Objects lie "
                f"below the background id, {np.flatnonzero(self.whole_table == 0)[0]}. Mend it."
            )

    def check(self, frame: Frame) -> None:
        for file, size in self.counts.sizes.items():
            frame.needs_turn(size, file)

    def draw(self, frame: Frame) -> tuple[NDArray[np.int32], NDArray[np.int8] | None]:
        part_file, whole_file = self.counts.part_file, self.counts.whole_file
        parts = self.table.take(frame.upright_map(read_mask(part_file), part_file))
        if whole_file is None:
            return parts, None
        return parts, self.whole_table.take(frame.upright_map(read_mask(whole_file), whole_file))


def _count(ids: NDArray[np.uint16]) -> dict[int, int]:
    counts = np.bincount(ids.ravel())
    return {int(value): int(counts[value]) for value in np.flatnonzero(counts)}
