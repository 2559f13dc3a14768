"""The crowd's answers for each photo of CUB, in the official form or the shortened one.

Both are read into a table with a row for each photo and a column for each attribute of
`attributes.txt`: 1 for present, 0 for absent, -1 for unknown.
"""

import io
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.text import read_text
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.files import MAX_ANNOTATION_BYTES, check_file
from oacbm_mm.errors import UserError

OFFICIAL = "image_attribute_labels.txt"
SHORTENED = "photo_attributes.txt"
_NOT_VISIBLE = 1  # the first of CUB's certainties


def read_answers(path: Path, names: list[str], photos: list[int]) -> NDArray[np.float32]:
    """Read the table for the attribute `names` and the rising ids `photos`, from either form."""
    check_file(path)
    return (_read_official if path.name == OFFICIAL else _read_shortened)(path, names, photos)


def _read_official(path: Path, names: list[str], photos: list[int]) -> NDArray[np.float32]:
    """Read a line for each photo and attribute. A part that was hidden is unknown."""
    lines = io.StringIO(read_text(path, MAX_ANNOTATION_BYTES))
    try:
        # Only the first four columns: some official lines have an extra one after them.
        rows = np.loadtxt(lines, dtype=np.int32, usecols=range(4), ndmin=2)
    except ValueError as error:
        raise UserError(
            f"{path}: {error}. A line starts with photo id, attribute id, 0 or 1, and certainty."
        ) from None
    if ((rows[:, 1] < 1) | (rows[:, 1] > len(names)) | ~np.isin(rows[:, 2], (0, 1))).any():
        raise UserError(
            f"{path} has a line whose attribute id is outside 1..{len(names)} or whose value is "
            "not 0 or 1. Take all files from one copy of CUB."
        )
    rows = rows[np.isin(rows[:, 0], photos) & (rows[:, 3] != _NOT_VISIBLE)]
    table = np.full((len(photos), len(names)), -1, dtype=np.float32)
    table[np.searchsorted(photos, rows[:, 0]), rows[:, 1] - 1] = rows[:, 2]
    return table


def _read_shortened(path: Path, names: list[str], photos: list[int]) -> NDArray[np.float32]:
    """Read the form of Han et al. (2018): for each group, the place of the last value ticked.

    A part may have several colours, so the colours before the last one ticked are unknown.
    """
    groups = group_by((name.partition("::")[0], column) for column, name in enumerate(names))
    lines = _read_places(path, {group: len(columns) for group, columns in groups.items()})
    if missing := [photo for photo in photos if photo not in lines]:
        raise UserError(
            f"{path} has no line for the id {missing[0]}. Take all files from one copy of CUB, "
            f"or add the id and {len(groups)} zeros for a photo that has no answers."
        )
    places = np.array([lines[photo] for photo in photos]).reshape(len(photos), len(groups))
    table = np.empty((len(photos), len(names)), dtype=np.float32)
    for (group, columns), last in zip(groups.items(), places.T[:, :, None], strict=True):
        place = np.arange(1, len(columns) + 1)
        unknown = (last == 0) | ((place < last) & group.endswith("_color"))
        table[:, columns] = np.where(unknown, -1, place == last)
    return table


def _read_places(path: Path, sizes: dict[str, int]) -> dict[int, list[int]]:
    """Read each photo's place in every group, by its id. `sizes` counts each group's values."""
    lines: dict[int, list[int]] = {}
    for number, line in enumerate(read_text(path, MAX_ANNOTATION_BYTES).split("\n"), 1):
        if not (cells := line.split()):
            continue
        where = f"{path}, line {number}"
        if odd := [cell for cell in cells if not re.fullmatch(r"[0-9]{1,9}", cell)]:
            raise UserError(f"{where}: found {odd[0][:20]!r}. Write whole numbers from 0 up.")
        photo, *places = map(int, cells)
        if len(places) != len(sizes):
            raise UserError(
                f"{where}: found {len(places)} numbers after the photo's id, but attributes.txt "
                f"has {len(sizes)} groups. Give one number a group, in that file's order."
            )
        for (group, size), place in zip(sizes.items(), places, strict=True):
            if place > size:
                raise UserError(
                    f"{where}: found {place} for {group}. Give the value's place in that group, "
                    f"from 1 to {size}, or 0 for none."
                )
        if lines.setdefault(photo, places) is not places:
            raise UserError(f"{where}: the id {photo} is on an earlier line too. Keep one line.")
    return lines
