"""The report of `fit` and `demo`: the scored photos beside their true classes, mistakes first."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from oacbm_mm.datasets.base import Record
from oacbm_mm.datasets.geometry import window_size
from oacbm_mm.datasets.transforms import LoadPhoto
from oacbm_mm.explain.explanation import THUMBNAIL_SIDE, Explanation
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.report import SCORECARD, write_scored
from oacbm_mm.explain.scorecard import Scorecard, summary_lines
from oacbm_mm.io.photos import read_frame, read_photo, read_window
from oacbm_mm.io.storage import PathLike

PHOTOS_WITHOUT_A_HEAD = 12
"""A model with no classes makes no mistakes to show, so its report takes an even sample."""


def report_scored(cfg: Config, model: Path, scored: Any, out: Path) -> None:
    """Explain the photos of the data set `scored`, from the features that scoring cached."""
    cache = cfg.model.grounder.backbone.get("cache", False)
    inferencer = ConceptInferencer(model, cache=cache, crop=False)
    head = inferencer.model.head
    count = len(scored) if head else min(PHOTOS_WITHOUT_A_HEAD, len(scored))
    records = [scored.get_data_info(n * len(scored) // count) for n in range(count)]
    records.sort(key=scored.is_unseen)
    what = "objects" if any("window" in record for record in records) else "photos"
    print(f"Explaining {count} of the {len(scored)} scored {what}.", flush=True)
    loaders = (step for step in scored.pipeline.transforms if isinstance(step, LoadPhoto))
    max_side = next((step.max_side for step in loaders), None)
    explanations = _explain(inferencer, records, max_side, classify=head is not None)
    truths = (record.get("gt_label") for record in records)
    scorecard = Scorecard(getattr(head, "findings", []))
    write_scored(zip(explanations, truths, strict=True), out, scorecard)


def _explain(
    inferencer: ConceptInferencer, records: list[Record], max_side: int | None, classify: bool
) -> Iterator[Explanation]:
    """Decode each photo as the test pipeline did: the cache knows a photo by its exact pixels."""
    value_range = inferencer.value_range
    images = (
        read_window(one["img_path"], one.get("window"), max_side, value_range).image
        for one in records
    )
    for record, one in zip(records, inferencer.stream(images, classify=classify), strict=True):
        path = record["img_path"]
        frame = read_frame(path)
        one = replace(one, image=path, size=window_size(record, frame.size))
        if "window" in record:
            thumbnail = read_photo(path, THUMBNAIL_SIDE, value_range).image
            one = one.placed(
                record["window"], frame.size, thumbnail, record["sample"].upright_box(frame)
            )
        yield one


def scorecard_lines(out: PathLike) -> list[str]:
    """Format the scorecard that a run left in `out`."""
    file = Path(out, SCORECARD).expanduser()
    return summary_lines(json.loads(file.read_bytes())) if file.exists() else []
