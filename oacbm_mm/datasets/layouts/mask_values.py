"""What the values of masks mean. All splits' masks decide that together, so that they agree."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.names import FOREGROUND, name_key
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.legends import Legend
from oacbm_mm.datasets.layouts.regions import BinaryMasks, IdMap, IdMasks
from oacbm_mm.datasets.layouts.source import BACKGROUND, IGNORE, Regions
from oacbm_mm.datasets.masks import read_binary_mask, read_mask
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.progress import progress

_SPECIAL = {
    **dict.fromkeys(("background", "bg", "unlabeled", "unlabelled", "none"), BACKGROUND),
    **dict.fromkeys(("ignore", "ignored", "void"), IGNORE),
}
_UNKNOWN = -9
_MOST_PARTS = 40  # in one photo
_NO_WHOLE = np.zeros(0, dtype=np.int8)


@dataclass
class Masks:
    """The number of each part, and for each photo an error, or its mask file, regions and parts."""

    parts: dict[str, int] = field(default_factory=dict)
    by_photo: dict[Path, str | tuple[Path, Regions, frozenset[int]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def number(self, name: str) -> int:
        special = _SPECIAL.get(name_key(name))
        return self.parts.setdefault(name, len(self.parts)) if special is None else special


def read_part_masks(found: Mapping[Path, Sequence[tuple[str, Path]]]) -> Masks:
    """Read each photo's black and white masks, given as (part name, file)."""
    masks = Masks()
    for photo, pairs in progress(list(found.items()), "Reading masks"):
        try:
            files = [(masks.number(name or "part"), file) for name, file in pairs]
            drawn = tuple(
                pair for pair in files if pair[0] >= 0 and read_binary_mask(pair[1]).any()
            )
            parts = frozenset(part for part, _ in drawn)
            masks.by_photo[photo] = pairs[0][1], BinaryMasks(drawn), parts
        except UserError as error:
            masks.by_photo[photo] = str(error)
    return masks


def read_id_masks(files: Mapping[Path, Path], legend_of: Callable[[Path], Legend | None]) -> Masks:
    """Read each photo's one mask, whose values its legend names."""
    masks, maps = Masks(), []
    for photo, file in progress(list(files.items()), "Reading masks"):
        legend = legend_of(file)
        colours = legend.colours if legend else ()
        try:
            maps.append((legend, (photo, IdMap.of(file, read_mask(file, colours), colours))))
        except UserError as error:
            masks.by_photo[photo] = str(error)
    for legend, pairs in group_by(maps).items():
        table = _table(legend, [ids for _, ids in pairs], masks)
        for photo, ids in pairs:
            parts = frozenset(int(part) for part in table[list(ids.counts)] if part >= 0)
            masks.by_photo[photo] = ids.file, IdMasks(ids, table, None, _NO_WHOLE), parts
            if legend and (unknown := [value for value in ids.counts if table[value] == _UNKNOWN]):
                masks.by_photo[photo] = (
                    f"{ids.file} holds the ids {listed(unknown)}, which {legend.file} does not "
                    "name. Mend the mask or the list."
                )
    return masks


def _table(legend: Legend | None, maps: Sequence[IdMap], masks: Masks) -> NDArray[np.int32]:
    """Tabulate mask value -> part."""
    values = {value for ids in maps for value in ids.counts}
    white = 65535 if max(values) > 255 else 255
    names = _names(legend, values - {white}, masks) if legend else {}
    parts = [name for name in names.values() if name_key(name) not in _SPECIAL]
    if len(parts) < 2 and _number_instances(maps, white):
        masks.notes.append(
            "The masks' values seem to number instances, so all are read as one part. If they are "
            "parts, list their names in a class_names.txt, from 0."
        )
        table = np.full(white + 1, masks.number(parts[0] if parts else FOREGROUND), np.int32)
        table[0] = BACKGROUND
        if not any(white - 1 in ids.counts for ids in maps):
            table[white] = IGNORE
        return table
    smooth = _are_smooth(maps, white)
    if (values == {0, white} or smooth) and len(parts) < 2 and white not in names:
        if smooth:
            masks.notes.append("The masks have soft edges, and were read as black and white.")
        table = np.full(white + 1, masks.number(parts[0] if parts else FOREGROUND), np.int32)
        table[: white // 2 + 1] = BACKGROUND
        return table
    if not legend:
        # Shades that are spread out, to be seen, end in white. Ids that count up do not.
        spread = min(values - {0}, default=0) >= 20
        names = {
            value: f"part {value}" for value in sorted(values - {0}) if value != white or spread
        }
        masks.notes.append(
            f"No file names the masks' values, so 0 is background and the parts are numbered: "
            f"{listed(list(names))}. To name them, list them in a class_names.txt, from 0."
        )
    elif values == {0, white} and white not in names:
        raise UserError(
            f"The masks hold only black and white, but {legend.file} lists {len(parts)} names. "
            "Save masks whose values are the names' numbers."
        )
    table = np.full(white + 1, _UNKNOWN, np.int32)
    table[[0, white]] = BACKGROUND, IGNORE
    for value, name in names.items():
        if value <= white:
            table[value] = masks.number(name)
    return table


def _number_instances(maps: Sequence[IdMap], white: int) -> bool:
    """Tell whether each mask counts its objects from 1, or has too many values for parts."""
    ids = [found for one in maps if (found := one.counts.keys() - {0, white})]
    if not ids or any(one.file.suffix.lower() in (".jpg", ".jpeg") for one in maps):
        return False
    if max(map(len, ids)) > _MOST_PARTS and not all(white in one.counts for one in maps):
        return not _has_soft_edges(maps, white)
    lengths = set(map(len, ids))
    is_said = all(
        re.search(r"(?i)(?<![a-z])inst(ances?)?(?![a-z])", _tail(one.file)) for one in maps
    )
    counts_up = all(max(found) == len(found) for found in ids)
    return max(lengths) > 1 and (is_said or (counts_up and len(lengths) > 2))


def _tail(file: Path) -> str:
    return f"{file.parent.name}/{file.name}"


def _has_soft_edges(maps: Sequence[IdMap], white: int) -> bool:
    pixels: Counter[int] = Counter()
    for ids in maps:
        pixels.update(ids.counts)
    shades = [value for value in pixels if 0 < value < white]
    edges = len(shades) > 8 and max(shades) > white // 2
    return edges and sum(pixels[value] for value in shades) < pixels[white]


def _are_smooth(maps: Sequence[IdMap], white: int) -> bool:
    """Tell whether the masks are black and white, with shades from resizing or JPEG."""
    jpegs = [ids.file for ids in maps if ids.file.suffix.lower() in (".jpg", ".jpeg")]
    if max(max(ids.counts) for ids in maps) <= white // 2:
        if jpegs:
            raise UserError(f"{jpegs[0]} holds ids, which JPEG blurs. Export the masks as PNG.")
        return False
    return bool(jpegs) or _has_soft_edges(maps, white) or any(len(ids.counts) > 64 for ids in maps)


def _names(legend: Legend, values: set[int], masks: Masks) -> dict[int, str]:
    """Number a plain list from 1 if it leaves out the background and the masks bear that out."""
    names = legend.names
    if legend.numbered or any(name_key(name) in _SPECIAL for name in names.values()):
        return names
    if len(names) in values or len(names) == 1:
        return {value + 1: name for value, name in names.items()}
    masks.notes.append(
        f"{legend.file} names no background, so 0 is {names.get(0)!r}. If 0 is the background, "
        "add that as the first line."
    )
    return names
