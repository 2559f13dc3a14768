"""Scoring a model under several settings in one pass, and choosing its settings on `train`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dataset import pseudo_collate
from mmseg.structures import SegDataSample
from torch import Tensor

from oacbm_mm.datasets.holdout import few_of_each
from oacbm_mm.evaluation import iou
from oacbm_mm.evaluation.tally import Figures, Tally, share
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.classifiers import cross_validated, logistic
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.segmentors.oacbm import OACBMSegmentor, set_pred_masks
from oacbm_mm.structures.grounding import Objects

_BATCH = 4
_TUNING_PHOTOS, _TUNING_SIZE = 160, (56, 56)


def _batches(
    model: ConceptModel, data: Any, numbers: Sequence[int] | None = None
) -> Iterator[tuple[Tensor, list[Any]]]:
    model.set_vocabulary(data.tree)
    numbers = range(len(data)) if numbers is None else numbers
    for start in progress(range(0, len(numbers), _BATCH), "Scoring", " batches"):
        items = [data[number] for number in numbers[start : start + _BATCH]]
        batch = model.data_preprocessor(pseudo_collate(items))
        yield batch["inputs"], batch["data_samples"]


@torch.no_grad()
def score_classes(model: Any, data: Any) -> dict[str, Figures]:
    """Top-1 and pointing, by the name of each of the head's layers."""
    tallies = {name: Tally(data.tree) for name in model.head.layers}
    for inputs, samples in _batches(model, data):
        grounding = model.extract_feat(inputs)
        for name, tally in tallies.items():
            model.head.chosen = name
            model.add_class_and_points(grounding, samples)
            tally.add(samples)
    return {name: tally.figures() for name, tally in tallies.items()}


@torch.no_grad()
def score_maps(model: OACBMSegmentor, data: Any, threshold: bool) -> dict[str, Figures]:
    """Every metric, under "mask" if the model has an object mask, and under "threshold"."""
    tallies: dict[str, Tally] = defaultdict(lambda: Tally(data.tree))
    for inputs, samples in _batches(model, data):
        grounding = model.extract_feat(inputs)
        model.add_class_and_points(grounding, samples)
        labels = list(model.labels(grounding, samples))
        ways = (
            {"threshold": replace(grounding, objects=Objects(grounding.objects.masks))}
            if threshold
            else {}
        )
        ways |= {} if grounding.objects.mask_logits is None else {"mask": grounding}
        for name, way in ways.items():
            for one in zip(samples, labels, model.objectness(way), strict=True):
                set_pred_masks(*one, len(data.tree.concepts))
            tallies[name].add(samples)
    return {name: tally.figures() for name, tally in tallies.items()}


@torch.no_grad()
def tune(model: OACBMSegmentor, data: Any, search: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Set the grounder's attributes in `search`, one by one, and then the background threshold.

    The aim is the sum of `pred_all/seen` and `oracle_all/seen` on a sample of `data`.
    """
    encoded, truth = [], []
    for inputs, samples in _batches(model, data, few_of_each(data, _TUNING_PHOTOS)):
        encoded.append(model.grounder.encode(inputs))
        truth += [one.gt_sem_seg.data[None].float().cpu() for one in samples]
    small = torch.cat([F.interpolate(one, _TUNING_SIZE, mode="nearest-exact") for one in truth])
    chosen = {name: getattr(model.grounder, name) for name in search}
    best = _best_threshold(model, encoded, small.long().numpy())
    for name, values in progress(list(search.items()), "Tuning", " settings"):
        for value in [value for value in values if value != chosen[name]]:
            setattr(model.grounder, name, value)
            if (tried := _best_threshold(model, encoded, small.long().numpy()))[0] > best[0]:
                best, chosen[name] = tried, value
        setattr(model.grounder, name, chosen[name])
    model.background_threshold = best[1]
    return {**chosen, "background_threshold": best[1]}


def _best_threshold(model: Any, encoded: Sequence[Any], truth: Any) -> tuple[float, float]:
    """The aim's value, and the threshold that gives it."""
    tree, labels, levels = model.tree, [], []
    blanks = [SegDataSample(metainfo={"ori_shape": _TUNING_SIZE})] * _BATCH
    for batch in encoded:
        grounding = model.grounder.ground(batch, tree)
        labels += [
            one["pred_all"] for one in model.labels(grounding, blanks[: len(grounding.parts.maps)])
        ]
        levels.append(resize(grounding.parts.maps.amax(dim=1, keepdim=True), _TUNING_SIZE))
    best, level = torch.stack(labels).cpu().numpy(), torch.cat(levels).cpu().numpy()

    def seen(inside: Any) -> float:
        count = len(tree.concepts)
        counts = iou.count_pixels(truth, np.where(inside, best, count), count)
        return iou.summarise(counts, tree.unseen).get("seen", 0.0)

    thresholds = {float(f"{x:.3g}") for x in np.quantile(level, np.arange(0, 1, 0.1))}
    predicted, threshold = max((seen(level > one), one) for one in thresholds)
    return predicted + seen(truth < len(tree.concepts)), threshold


@torch.no_grad()
def linear_probe(model: ConceptModel, train: Any, test: Any) -> Figures:
    """Logistic regression on the frozen towers' global features: the black box."""
    (known, labels), (new, truth) = (_global_features(model, data) for data in (train, test))

    def fit(C: float, rows: Any = slice(None)) -> Any:
        return logistic(known[rows], labels[rows], len(test.tree.objects), C)

    def right(C: float, held: Tensor) -> Tensor:
        return fit(C, ~held).predict(known[held]) == labels[held]

    answers = fit(cross_validated((0.1, 0.01, 0.001, 1), labels, right)).predict(new) == truth
    seen = ~test.tree.unseen_objects[truth.numpy()]
    return share("accuracy/top1", [(one, 1) for one in answers[seen].tolist()])


def _global_features(model: ConceptModel, data: Any) -> tuple[Tensor, Tensor]:
    backbone, rows, labels = model.grounder.backbone, [], []
    for inputs, samples in _batches(model, data):
        pooled = [backbone(inputs).pooled]
        pooled += [backbone.guidance(inputs / 255)["pooled"]] if backbone.guidance else []
        rows.append(torch.cat([F.normalize(one) for one in pooled], dim=1).cpu())
        labels += [int(sample.gt_label) for sample in samples]
    return torch.cat(rows), torch.tensor(labels)
