"""Whether `fit`'s model keeps its proposer: only where that helps on the scored photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from scipy.stats import binom
from torch import Tensor

from oacbm_mm.errors import DownloadError
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.fitting.scored_report import ScoredPhoto, scored_photos
from oacbm_mm.io.photos import read_frame
from oacbm_mm.layers.classifiers import even_sample
from oacbm_mm.structures.boxes import iou
from oacbm_mm.structures.crop import as_box

MAX_PHOTOS = 100
_LEVEL = 0.05  # Of the one-sided sign test.
_SAME_OBJECT = 0.5  # The IoU from which an answer is about a labelled object.


class Choice(NamedTuple):
    keep: bool
    reason: str

    def __str__(self) -> str:
        if self.keep:
            return f"The model finds a photo's objects and reads them in crops: {self.reason}."
        return (
            f"The model has no proposer, and reads photos whole: {self.reason}. "
            "--crop and --all-objects add one."
        )


_NO_WEIGHTS = Choice(False, "the proposer's weights could not be downloaded")


def choose_by_framing(model: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Choice | None:
    """Choose for a model whose mask head found no object to crop, or crops it by itself."""
    if (model["grounder"].get("mask_head") or {}).get("type") != "ProbeMaskHead":
        return None
    if len(weights["grounder.mask_head.finder.bias"]):
        return Choice(False, "its objects are small, so it looks closer at each by itself")
    if not len(weights["grounder.mask_head.probe.bias"]):
        return Choice(False, "the whole frame is its object, as on a surface")
    return None


def choose_by_training(model: Path, scored: Any, training: Any, cache: bool) -> Choice:
    """Choose for a model with no classes, which has no accuracy to compare."""
    if not any("window" in training.get_data_info(n) for n in range(len(training))):
        return Choice(False, "it has no classes to compare by, and was trained on whole photos")
    try:
        inferencer = ConceptInferencer(model, cache=cache, crop=True)
        next(inferencer.stream(scored.get_data_info(0)["img_path"], classify=False))
    except DownloadError:
        return _NO_WEIGHTS
    return Choice(True, "it was trained on objects that were cropped out of scenes")


def choose_by_answers(model: Path, scored: Any, cache: bool) -> Choice:
    """Answer an even sample of the photos both ways, and compare by a sign test (McNemar's).

    The proposer is slow, so it is run only while it can still win.
    """
    photos = _sample(scored)
    right = _right(ConceptInferencer(model, cache=cache, crop=False), photos)
    hits, misses = (
        [p for p, r in zip(photos, right, strict=True) if r is x] for x in (True, False)
    )
    whole = f"{len(hits)} of {len(photos)} scored photos were answered rightly when read whole"
    if not _is_clear(len(misses), 0):
        return Choice(False, f"{whole}, so no gain could be told from chance")
    try:
        cropping = ConceptInferencer(model, cache=cache, crop=True)
        gained = sum(_right(cropping, misses))
        if not _is_clear(gained, 0):
            return Choice(False, f"{whole}, and a proposer mended {gained} of the others")
        lost = len(hits) - sum(_right(cropping, hits))
    except DownloadError:
        return _NO_WEIGHTS
    keep, both = (
        _is_clear(gained, lost),
        f"{whole}, and with a proposer {len(hits) + gained - lost}",
    )
    return Choice(keep, both + ", a gain within chance" * (gained > lost and not keep))


def _is_clear(gained: int, lost: int) -> bool:
    return bool(binom.sf(gained - 1, gained + lost, 0.5) <= _LEVEL)


def _sample(scored: Any) -> list[ScoredPhoto]:
    """Take photos of the seen classes, as evenly as their numbers allow."""
    photos, labels = [], []
    for photo in scored_photos(scored):
        if seen := [one for one in photo if "gt_label" in one and not scored.is_unseen(one)]:
            photos.append(photo)
            labels.append(seen[0]["gt_label"])
    if len(photos) <= MAX_PHOTOS:
        return photos
    order = torch.randperm(len(photos), generator=torch.Generator().manual_seed(0))
    taken = order[even_sample(torch.tensor(labels)[order], len(photos))[:MAX_PHOTOS]]
    return [photos[number] for number in taken.sort()[0]]


def _right(inferencer: ConceptInferencer, photos: Sequence[ScoredPhoto]) -> list[bool]:
    explanations = inferencer.stream([photo[0]["img_path"] for photo in photos])
    return [_is_right(one, photo) for one, photo in zip(explanations, photos, strict=True)]


def _is_right(one: Explanation, photo: ScoredPhoto) -> bool:
    """Tell whether it names the class. Among several objects, its box must be of that object."""
    if one.rule is None or one.unknown:
        return False
    named = [record for record in photo if record.get("gt_label") == one.rule.labels[one.label]]
    if len(photo) == 1:
        return bool(named)
    frame = read_frame(photo[0]["img_path"])
    boxes = (as_box(record["sample"].upright_box(frame)) for record in named)
    return any(iou(box, one.box) >= _SAME_OBJECT for box in boxes)
