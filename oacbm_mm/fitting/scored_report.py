"""The scores and the report of `fit` and `demo`, from the answers that `oacbm explain` gives."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oacbm_mm.datasets.base import Record
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.evaluation.figures import Truth
from oacbm_mm.explain.explanation import THUMBNAIL_SIDE, Explanation
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.report import write_scored
from oacbm_mm.explain.scorecard import Scorecard
from oacbm_mm.fitting.misfiled import Doubt, doubts_of
from oacbm_mm.io.photos import read_frame, read_photo, read_window
from oacbm_mm.io.storage import absolute, relative_path

PHOTOS_WITHOUT_A_HEAD = 12
"""With no classes and no concept labels there is no mistake to show, so a report takes a sample."""

ScoredPhoto = list[Record]
"""The records of one photo: one for each of its labelled objects, or else just one."""


def scored_photos(scored: Any) -> list[ScoredPhoto]:
    records = map(scored.get_data_info, range(len(scored)))
    return list(group_by((record["sample"].photo_name, record) for record in records).values())


def report_scored(
    model: Path,
    scored: Any,
    out: Path,
    cache: bool,
    notes: Sequence[str] = (),
    doubts: Sequence[Doubt] = (),
) -> dict[str, float]:
    """Explain the photos of the data set `scored`, and write the report of those explanations.

    Args:
        cache: Use the feature cache.
        notes: Sentences on how the model was scored, for the summary.
        doubts: The training photos that may be misfiled. The scored ones are ranked among them.

    Returns:
        The scores by class and by concept that these photos can show, as in `metrics.json`.
    """
    inferencer, photos = ConceptInferencer(model, cache=cache), scored_photos(scored)
    head, total = inferencer.model.head, len(photos)
    labelled = any("answers" in record for photo in photos for record in photo)
    count = total if head or labelled else min(PHOTOS_WITHOUT_A_HEAD, total)
    photos = [photos[n * total // count] for n in range(count)]
    print(f"Explaining {count} of the {total} scored photos.", flush=True)
    whole = [photo[0] for photo in photos if len(photo) == 1]
    crops = [record for photo in photos if len(photo) > 1 for record in photo]
    if crops:
        notes = [
            *notes,
            f"Photos with several labelled objects ({count - len(whole):,} of {count:,}) were "
            f"scored in the true crops of their {len(crops):,} objects. `oacbm explain` must find "
            "those itself, and may do worse.",
        ]

    def explained() -> Iterator[tuple[Record, Explanation]]:
        files = [record["img_path"] for record in whole]
        yield from zip(whole, inferencer.stream(files, classify=bool(head)), strict=True)
        if crops and inferencer.model.proposer:
            yield from _in_crops(ConceptInferencer(model, cache=cache, crop=False), crops)
        else:
            yield from _in_crops(inferencer, crops)

    scorecard = Scorecard(getattr(head, "findings", []), inferencer.operating_point())
    doubted = list(doubts)

    def counted() -> Iterable[tuple[Explanation, Truth]]:
        for record, one in explained():
            if one.rule is not None and (truth := record.get("gt_label")) in one.rule.labels:
                label = np.array([one.rule.labels.index(truth)])
                doubted.extend(
                    doubts_of([record], one.probabilities[None], label, one.rule.classes)
                )
            name = _public_name(record["img_path"], scored.root)
            yield replace(one, image=name), _truth(record)
        for doubt in sorted(doubted, key=lambda doubt: doubt.probability):
            scorecard.doubt(doubt._replace(photo=_public_name(doubt.photo, scored.root))._asdict())

    write_scored(counted(), out, scorecard, notes)
    return scorecard.metrics()


def _truth(record: Record) -> Truth:
    return Truth(record.get("gt_label", -1), record.get("answers"), record["group"], record["name"])


def _in_crops(
    inferencer: ConceptInferencer, records: list[Record]
) -> Iterator[tuple[Record, Explanation]]:
    """Explain each labelled object in its crop, and place that in the whole photo."""
    value_range = inferencer.value_range
    images = (
        read_window(one["img_path"], one["window"], None, value_range).image for one in records
    )
    explanations = inferencer.stream(images, classify=bool(inferencer.model.head))
    for record, one in zip(records, explanations, strict=True):
        frame = read_frame(path := record["img_path"])
        thumbnail = read_photo(path, THUMBNAIL_SIDE, value_range).image
        box = record["sample"].upright_box(frame)
        yield record, one.placed(record["window"], frame.size, thumbnail, box)


def _public_name(file: str, data: Path) -> str:
    """Name a photo from the data's folder, unless the way there would spell out a home folder."""
    photo, root = absolute(file), absolute(data if data.is_dir() else data.parent)
    with suppress(ValueError):  # They are on two drives.
        shared = Path(os.path.commonpath([photo, root]))
        if shared == root or len(shared.parts) > 2:
            return relative_path(photo, root)
    return photo.name
