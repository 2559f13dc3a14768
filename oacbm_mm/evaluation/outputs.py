"""The files that a test run leaves: label maps and the per-concept table."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oacbm_mm.concepts.table import guard_cell
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.iou import Counts, concept_iou
from oacbm_mm.io.storage import replacing


def path_below(folder: Path, name: str) -> Path:
    """`folder / name`, for a name that may have subfolders but must not lead elsewhere."""
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            f"The photo name {name!r} leads out of {folder}. "
            "Name each photo by its path below the image folder, without '..'."
        )
    return path


def facet_folders(facets: Sequence[str]) -> list[str]:
    """A distinct, harmless folder name for each facet; no folder if there is only one.

    >>> facet_folders(["colour", "../shape", "Colour"])
    ['colour', '___shape', 'Colour.2']
    """
    if len(facets) == 1:
        return [""]
    folders: dict[str, str] = {}
    for number, facet in enumerate(facets):
        name = re.sub(r"[^\w\- ]", "_", facet)[:60].strip() or "_"
        if name.casefold() in folders:
            name = f"{name}.{number}"
        folders[name.casefold()] = name
    return list(folders.values())


def save_label_maps(folder: Path, name: str, labels: NDArray, tree: ConceptTree) -> None:
    """Write (F, H, W) labels as 16-bit `[<facet>/]<name>.png`."""
    if len(tree.concepts) > 65535:
        raise UserError(
            f"{tree.source} has {len(tree.concepts)} concepts, and a 16-bit PNG holds 65535. "
            "Score it without an output folder."
        )
    for facet, plane in zip(facet_folders(tree.facets), labels, strict=True):
        with replacing(path_below(folder / facet, f"{name}.png")) as temporary:
            Image.fromarray(plane.astype(np.uint16)).save(temporary)


def save_concept_table(path: Path, totals: Mapping[str, Counts], tree: ConceptTree) -> None:
    """Write one row a concept, with its IoU by protocol: blank if it is absent from the truth."""
    pixels = next(iter(totals.values())).true
    ious = [concept_iou(counts) for counts in totals.values()]
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["label", "part", "attribute", "facet", "split", "pixels", *totals])
        for label, concept in enumerate(tree.concepts):
            split = "unseen" if tree.unseen[label] else "seen"
            scores = [f"{iou[label]:.4f}" if pixels[label] else "" for iou in ious]
            words = [guard_cell(" ".join(word.split())) for word in concept]
            writer.writerow([label, *words, split, pixels[label], *scores])
