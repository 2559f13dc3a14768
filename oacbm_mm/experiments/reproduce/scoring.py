"""Scoring a model under several settings in one pass."""

from collections import defaultdict
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.engine.building import batches
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.tally import Figures, Tally, share
from oacbm_mm.layers.classifiers import cross_validated, logistic
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.heads.base import BaseHead, layer_settings
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.models.segmentors.oacbm import OACBMSegmentor, set_pred_masks
from oacbm_mm.structures.grounding import Objects

_LAYERS = ("patch", "patch-10", "patch-5", "patch_guided", "cls")
PAPERS_HEAD = "paper/"
"""Starts the name of a layer of the paper's head."""


@torch.no_grad()
def score_classes(model: Any, data: Any) -> dict[str, Figures]:
    """Top-1 and pointing under each head that the model has or can fit, by its name."""
    heads = _heads(model.head)
    tallies = {name: Tally(data.tree) for name in heads}
    for inputs, samples in batches(model, data):
        grounding = model.extract_feat(inputs)
        model.add_class_and_points(grounding, samples)
        for name, head in heads.items():
            for sample in samples:
                sample.pop("pred_unknown", None)  # The paper's head would leave another's.
            tallies[name].add(head.predict(grounding, samples))
    return {name: tally.figures() for name, tally in tallies.items()}


def _heads(head: BaseHead) -> dict[str, BaseHead]:
    """Give a head for each layer, and the paper's too if there are scores to fit it on."""
    heads = {}
    for name in dict.fromkeys([*_LAYERS, *head.layers]):
        with suppress(UserError):  # The paper's head and the baselines' have only their own.
            (other := copy(head)).choose("", **layer_settings(name))
            heads[name] = other
    if (kept := head.kept.examples) is not None and (tree := head.trained.tree) is not None:
        for readout in ("patch", "cls"):
            heads[PAPERS_HEAD + readout] = papers = ConceptBottleneckHead(readout).eval()
            papers.start_training(tree)
            papers.fit(kept)
    return heads


@torch.no_grad()
def score_maps(model: OACBMSegmentor, data: Any, threshold: bool) -> dict[str, Figures]:
    """Every metric, under "mask" if the model has an object mask, and under "threshold"."""
    tallies: dict[str, Tally] = defaultdict(lambda: Tally(data.tree))
    for inputs, samples in batches(model, data):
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
    for inputs, samples in batches(model, data):
        pooled = [backbone(inputs).pooled]
        pooled += [backbone.guidance(inputs / 255)["pooled"]] if backbone.guidance else []
        rows.append(torch.cat([F.normalize(one) for one in pooled], dim=1).cpu())
        labels += [int(sample.gt_label) for sample in samples]
    return torch.cat(rows), torch.tensor(labels)
