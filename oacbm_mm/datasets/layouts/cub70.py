"""The CUB70 part masks: one binary PNG for each visible part of a CUB photo."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.holdout import Holdout
from oacbm_mm.datasets.layouts.cub import read_photos, require_root
from oacbm_mm.datasets.layouts.source import BACKGROUND, Sample, Source, listed
from oacbm_mm.datasets.masks import read_binary_mask
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Frame
from oacbm_mm.io.photos import find_files, open_image

PARTS = ("body", "head", "neck", "beak", "tail", "wing", "leg", "eye")
_MASK_NAME = re.compile(rf"(.+?)_(?:left_|right_)?({'|'.join(PARTS)})", re.IGNORECASE)
_SCORED = Holdout(fraction=0.3, seed=0, take="held")


@dataclass(frozen=True)
class _PartFiles:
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


def read_cub70(path: Path, split: str, tree: ConceptTree) -> Source:
    """`train` is a seeded 70% of each seen species. `val`, or `test`, is all the rest."""
    if split not in ("train", "val", "test"):
        raise UserError(f"CUB70 has no split {split!r}. Use 'train' or 'val'.")
    folder = path / "AnnotationMasksPerclass"
    if not folder.is_dir():
        raise UserError(
            f"{folder} does not exist. Set data_root to the folder that holds it and "
            "CUB_200_2011; `oacbm data prepare cub70` puts both in place."
        )
    source = Source("cub70", path, parts=PARTS, split=split, splits=("train", "val"), lenient=True)
    masks = _find_masks(folder, source)
    samples = []
    for name, photo, species in read_photos(require_root(path)).values():
        if files := masks.pop(photo.stem.lower(), None):
            regions, parts = _PartFiles(tuple(files)), frozenset(part for part, _ in files)
            samples.append(Sample(name, photo, species, regions, parts, origin=files[0][1].parent))
    if masks:
        source.notes.append(f"Masks without a photo: {listed([f[0][1] for f in masks.values()])}.")
    source.objects = tuple(sorted({sample.object for sample in samples}))
    ids = dict(zip(source.objects, match_objects(source.objects, tree), strict=True))
    unseen = {row.object_id for row in tree.rows if row.split == "unseen"}
    scored = _SCORED.select([s.name for s in samples], [s.object for s in samples])
    source.samples = [
        sample
        for sample, held in zip(samples, scored, strict=True)
        if (held or ids[sample.object] in unseen) != (split == "train")
    ]
    return source


def _find_masks(folder: Path, source: Source) -> dict[str, list[tuple[int, Path]]]:
    """Each photo's part files by its stem. The folders' numbers are not trusted."""
    masks = defaultdict(list)
    strays = []
    for file in find_files(folder, [".png"]):
        if match := _MASK_NAME.fullmatch(file.stem):
            masks[match[1].lower()].append((PARTS.index(match[2].lower()), file))
        else:
            strays.append(file)
    if strays:
        source.notes.append(f"Skipped, as not named <photo>_<part>.png: {listed(strays)}.")
    return masks
