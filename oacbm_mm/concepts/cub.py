"""The concept tree of CUB-200-2011, from its attribute names and its class-level table."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

from .names import unnumbered
from .text import read_text
from .tree import Concept, ConceptTree, Row

OWNED_PERCENT = 50.0

#: The tree's part for each keypoint name in CUB's `parts/parts.txt`.
KEYPOINT_PARTS: dict[str, str] = {
    "back": "back",
    "beak": "beak",
    "belly": "belly",
    "breast": "breast",
    "crown": "crown",
    "forehead": "forehead",
    "left eye": "eye",
    "left leg": "leg",
    "left wing": "wing",
    "nape": "nape",
    "right eye": "eye",
    "right leg": "leg",
    "right wing": "wing",
    "tail": "tail",
    "throat": "throat",
}

_GROUPS_WITHOUT_KEYPOINT = frozenset(
    {"upperparts_color", "underparts_color", "head_pattern", "size", "shape", "primary_color"}
)
# CUB's spelling -> ours. Whatever is not listed only loses its underscores.
_PARTS = {part: part for part in KEYPOINT_PARTS.values()} | {
    "bill": "beak",
    "upper_tail": "tail",
    "under_tail": "tail",
}
_FACETS = {"color": "colour", "pattern": "pattern", "shape": "shape", "length": "length"}
_VALUES = {
    "curved_(up_or_down)": "curved",
    "dagger": "dagger-shaped",
    "needle": "needle-shaped",
    "hooked_seabird": "hooked at the tip",
    "cone": "conical",
    "specialized": "specialised",
    "about_the_same_as_head": "about as long as the head",
    "longer_than_head": "longer than the head",
    "shorter_than_head": "shorter than the head",
    "solid": "plain",
    "multi-colored": "multicoloured",
}


def read_cub_attributes(
    attributes_txt: PathLike, classes_txt: PathLike, table_txt: PathLike
) -> tuple[ConceptTree, NDArray[np.float32]]:
    """Build CUB's tree: 237 concepts on the 12 parts that have keypoints.

    The concepts, and their order, come from `attributes_txt` alone. A species owns those that
    the table gives it at 50 percent or more.

    Args:
        attributes_txt: Lines such as `1 has_bill_shape::dagger`.
        classes_txt: Lines such as `1 001.Black_footed_Albatross`, for any subset of the classes.
        table_txt: `class_attribute_labels_continuous.txt`. Row n is the class of id n, and
            column n the attribute of id n.

    Returns:
        The tree, with its objects in order of id, and the (O, K) soft targets in 0..1.
    """
    names, percent = read_cub_table(attributes_txt, classes_txt, table_txt)
    columns = concept_columns(names, attributes_txt)
    targets = np.stack(list(percent.values()))[:, list(columns.values())]
    rows = [Row("", *concept) for concept in columns]
    for folder, shares in zip(percent, targets, strict=True):
        owned = [
            Row(species_name(folder), *concept, id=folder, weight=float(share) / 100)
            for concept, share in zip(columns, shares, strict=True)
            if share >= OWNED_PERCENT
        ]
        if not owned:
            raise UserError(
                f"{table_txt}: no attribute of {folder} reaches {OWNED_PERCENT:g}; the highest is "
                f"{shares.max():g}. Give percentages from 0 to 100, not fractions."
            )
        rows += owned
    return ConceptTree(rows, str(table_txt)), (targets / 100).astype(np.float32)


def read_cub_table(
    attributes_txt: PathLike, classes_txt: PathLike, table_txt: PathLike
) -> tuple[list[str], dict[str, NDArray[np.float64]]]:
    """Read all attribute names, and each class folder's percentages, both in order of id."""
    attributes = _read_numbered(attributes_txt, "1 has_bill_shape::dagger")
    classes = _read_numbered(classes_txt, "1 001.Black_footed_Albatross")
    table = _read_percentages(table_txt)
    if max(attributes) != len(attributes) or table.shape[1] != len(attributes):
        raise UserError(
            f"{table_txt} has {table.shape[1]} columns, but {attributes_txt} names "
            f"{len(attributes)} attributes, with ids up to {max(attributes)}. "
            "Column n must be the attribute of id n: take both files from one copy of CUB."
        )
    if max(classes) > len(table):
        raise UserError(
            f"{table_txt} has {len(table)} rows, but {classes_txt} has the id {max(classes)}. "
            "Row n must be the class of id n: keep the whole table, or renumber the classes."
        )
    return list(attributes.values()), {folder: table[n - 1] for n, folder in classes.items()}


def species_name(folder: str) -> str:
    """Return the class name in a CUB folder name.

    >>> species_name("001.Black_footed_Albatross")
    'Black footed Albatross'
    """
    return unnumbered(folder).replace("_", " ")


def cub_wording(value: str) -> str:
    """Put one of CUB's attribute values in plain words.

    >>> cub_wording("forked_tail"), cub_wording("cone")
    ('forked', 'conical')
    """
    return _VALUES.get(value) or re.sub(r"(_tail|-wings)$", "", value).replace("_", " ")


def concept_columns(names: list[str], path: PathLike) -> dict[Concept, int]:
    """Find the table's column for each concept whose part has a keypoint."""
    columns: dict[Concept, int] = {}
    for column, name in enumerate(names):
        group, _, value = name.removeprefix("has_").partition("::")
        if group in _GROUPS_WITHOUT_KEYPOINT:
            continue
        part, _, facet = group.rpartition("_")
        if not value or part not in _PARTS or facet not in _FACETS:
            raise UserError(
                f"{path}: {name!r} is not a CUB attribute. Write has_<part>_<facet>::<value>, "
                f"with a part of {', '.join(_PARTS)} and a facet of {', '.join(_FACETS)}."
            )
        attribute, facet = cub_wording(value), _FACETS[facet]
        if part == "upper_tail":
            attribute += " above"
        elif part == "under_tail":
            attribute, facet = f"{attribute} below", f"underside {facet}"
        concept = Concept(_PARTS[part], attribute, facet)
        if columns.setdefault(concept, column) != column:
            raise UserError(f"{path}: {name!r} is a second {concept.name!r}. Word the two apart.")
    if not columns:
        raise UserError(f"{path} has no attribute of a part. Use CUB's own attributes.txt.")
    return columns


def _read_lines(path: PathLike) -> list[tuple[int, str]]:
    """Read the lines that are not blank, with their numbers in the file."""
    if not Path(path).is_file():
        raise UserError(
            f"{path}: no such file. It comes with CUB_200_2011.tgz; "
            "unpack the whole archive, or correct the path."
        )
    text = read_text(Path(path))
    lines = [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    if not lines:
        raise UserError(f"{path} is empty. Restore it from CUB_200_2011.tgz.")
    return lines


def _read_numbered(path: PathLike, example: str) -> dict[int, str]:
    """Read the names in a file of `<id> <name>` lines, in order of id."""
    names: dict[int, str] = {}
    lines: dict[int | str, int] = {}
    for number, line in _read_lines(path):
        match = re.fullmatch(r"0*([1-9][0-9]{0,8})\s+(.+)", line)
        if not match:
            raise UserError(
                f"{path}, line {number}: found {line[:60]!r}. "
                f"Write an id from 1 up and a name, such as {example!r}."
            )
        key, name = int(match[1]), match[2]
        for item in (key, name):
            if lines.setdefault(item, number) != number:
                raise UserError(
                    f"{path}, line {number}: {item!r} is already on line {lines[item]}. "
                    "Give each line its own id and name."
                )
        names[key] = name
    return dict(sorted(names.items()))


def _read_percentages(path: PathLike) -> NDArray[np.float64]:
    rows: list[NDArray[np.float64]] = []
    for number, line in _read_lines(path):
        where = f"{path}, line {number}"
        try:
            row = np.array(line.split(), dtype=np.float64)
        except ValueError as error:
            raise UserError(
                f"{where}: {str(error)[:80]}. Write numbers with a decimal point, "
                "separated by spaces."
            ) from error
        outside = row[~((row >= 0) & (row <= 100))]
        if outside.size:
            raise UserError(f"{where}: found {outside[0]:g}. Give percentages from 0 to 100.")
        if rows and len(row) != len(rows[0]):
            raise UserError(
                f"{where}: found {len(row)} numbers, but the first row has {len(rows[0])}. "
                "Give each class one number for each attribute."
            )
        rows.append(row)
    return np.stack(rows)
