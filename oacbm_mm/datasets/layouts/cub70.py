"""The CUB70 part masks: one binary PNG for each visible part of a CUB photo."""

import re
from pathlib import Path

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.holdout import Holdout
from oacbm_mm.datasets.layouts.cub import read_photos, require_root
from oacbm_mm.datasets.layouts.regions import BinaryMasks
from oacbm_mm.datasets.layouts.source import Sample, Source
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import find_files

PARTS = ("body", "head", "neck", "beak", "tail", "wing", "leg", "eye")
_MASK_NAME = re.compile(rf"(.+?)_(?:left_|right_)?({'|'.join(PARTS)})", re.IGNORECASE)
_SCORED = Holdout(fraction=0.3, seed=0, take="held")


def read_cub70(path: Path, split: str, tree: ConceptTree) -> Source:
    """Read `train`, a seeded 70% of each seen species, or all the rest as `val` or `test`."""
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
            regions, parts = BinaryMasks(tuple(files)), frozenset(part for part, _ in files)
            samples.append(Sample(name, photo, species, regions, parts, origin=files[0][1].parent))
    source.note("Masks without a photo", [files[0][1] for files in masks.values()])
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
    """Find each photo's (part, file) pairs by its stem. The folders' numbers are not trusted."""
    matches = {file: _MASK_NAME.fullmatch(file.stem) for file in find_files(folder, [".png"])}
    strays = [file for file, match in matches.items() if not match]
    source.note("Skipped, as not named <photo>_<part>.png", strays)
    return group_by((m[1].lower(), (PARTS.index(m[2].lower()), f)) for f, m in matches.items() if m)
