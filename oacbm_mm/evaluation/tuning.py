"""Choosing, on training photos, the settings of a segmentor that has no object mask."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmseg.structures import SegDataSample

from oacbm_mm.datasets.geometry import resize_maps
from oacbm_mm.datasets.holdout import few_of_each
from oacbm_mm.engine.building import batches
from oacbm_mm.evaluation import iou
from oacbm_mm.evaluation.samples import true_maps
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.blocks import resize
from oacbm_mm.structures.features import ImageFeatures

_SIZE = (56, 56)


@torch.no_grad()
def tune(
    model: Any, data: Any, search: Mapping[str, Sequence[Any]], photos: int = 160
) -> dict[str, Any]:
    """Set the grounder's attributes in `search`, one by one, and then the background threshold.

    The aim is the sum of `pred_all/seen` and `oracle_all/seen` on some `photos` of `data`.
    """
    some = batches(model, data, few_of_each(data, photos))
    encoded: Any = ((model.grounder.encode(inputs), samples) for inputs, samples in some)
    encoded = list(encoded) if search else encoded
    chosen = {name: getattr(model.grounder, name) for name in search}
    best = _best_threshold(model, encoded)
    for name, values in progress(list(search.items()), "Tuning", " settings"):
        for value in [value for value in values if value != chosen[name]]:
            setattr(model.grounder, name, value)
            if (tried := _best_threshold(model, encoded))[0] > best[0]:
                best, chosen[name] = tried, value
        setattr(model.grounder, name, chosen[name])
    model.background_threshold = best[1]
    return {**chosen, "background_threshold": best[1]}


def _best_threshold(
    model: Any, encoded: Iterable[tuple[ImageFeatures, Sequence[Any]]]
) -> tuple[float, float]:
    """Return the aim's best value, and the decile of the maps' peaks that gives it."""
    rows, blank = [], SegDataSample(metainfo={"ori_shape": _SIZE})
    for features, samples in encoded:
        grounding = model.grounder.ground(features, model.tree)
        labels = model.labels(grounding, [blank] * len(grounding))
        peaks = resize(grounding.parts.maps.amax(dim=1, keepdim=True), _SIZE)
        for sample, own, peak in zip(samples, labels, peaks, strict=True):
            labelled = resize_maps(np.asarray(true_maps(sample.to_dict())), _SIZE)
            rows.append((labelled, own["pred_all"].cpu().numpy(), peak.cpu().numpy()))
    truth, best, level = map(np.stack, zip(*rows, strict=True))
    count = len(model.tree.concepts)

    def seen(inside: Any) -> float:
        counts = iou.count_pixels(truth, np.where(inside, best, count), count)
        return iou.summarise(counts, model.tree.unseen).get("seen", 0.0)

    thresholds = {float(f"{x:.3g}") for x in np.quantile(level, np.arange(0, 1, 0.1))}
    predicted, threshold = max((seen(level > one), one) for one in thresholds)
    return predicted + seen(truth < count), threshold
