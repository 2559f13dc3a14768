"""The report of `fit` and `demo`: the scored photos beside their true classes, mistakes first."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from PIL import Image

from oacbm_mm.datasets.transforms import LoadPhoto
from oacbm_mm.inference.inferencer import ConceptInferencer
from oacbm_mm.io.photos import read_photo
from oacbm_mm.io.storage import PathLike
from oacbm_mm.structures.explanation import Explanation
from oacbm_mm.visualization.report import SCORECARD, write_scored
from oacbm_mm.visualization.scorecard import Scorecard, summary_lines

PHOTOS_WITHOUT_A_HEAD = 12
"""A model with no classes makes no mistakes to show, so its report takes an even sample."""


def report_scored(cfg: Config, model: Path, scored: Any, out: Path) -> None:
    """Explain the photos of the data set `scored`, from the features that scoring cached."""
    inferencer = ConceptInferencer(model, cache=cfg.model.grounder.backbone.get("cache", False))
    head = inferencer.model.head
    count = len(scored) if head else min(PHOTOS_WITHOUT_A_HEAD, len(scored))
    records = [scored.get_data_info(n * len(scored) // count) for n in range(count)]
    records.sort(key=scored.is_unseen)
    print(f"Explaining {count} of the {len(scored)} scored photos.", flush=True)
    loaders = (step for step in scored.pipeline.transforms if isinstance(step, LoadPhoto))
    max_side = next((step.max_side for step in loaders), None)
    paths = [record["img_path"] for record in records]
    explanations = _explain(inferencer, paths, max_side, classify=head is not None)
    truths = (record.get("gt_label") for record in records)
    scorecard = Scorecard(getattr(head, "findings", []))
    write_scored(zip(explanations, truths, strict=True), out, scorecard)


def _explain(
    inferencer: ConceptInferencer, paths: list[str], max_side: int | None, classify: bool
) -> Iterator[Explanation]:
    """Decode each photo as the test pipeline did: the cache knows a photo by its exact pixels."""
    sizes = {}

    def images() -> Iterator[Image.Image]:
        for path in paths:
            photo = read_photo(path, max_side)
            sizes[path] = photo.size
            yield photo.image

    for path, one in zip(paths, inferencer.stream(images(), classify=classify), strict=True):
        yield replace(one, image=path, size=sizes[path])


def scorecard_lines(out: PathLike) -> list[str]:
    """Format the scorecard that a run left in `out`. A first-release run left none."""
    file = Path(out, SCORECARD).expanduser()
    return summary_lines(json.loads(file.read_bytes())) if file.exists() else []
