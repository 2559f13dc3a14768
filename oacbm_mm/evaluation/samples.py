"""Reading data samples in the form that mmengine's Evaluator hands over: nested dicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from oacbm_mm.evaluation.iou import PROTOCOLS

Sample = Mapping[str, Any]


def field(sample: Sample, key: str) -> NDArray | None:
    """A tensor, or a PixelData's `data`, as an array. None if the sample lacks it."""
    value = sample.get(key)
    if value is None:
        return None
    tensor = torch.as_tensor(value["data"] if isinstance(value, Mapping) else value).detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def true_maps(sample: Sample) -> NDArray | None:
    """(F, H, W) labels with -1 where ignored, whichever packer made the sample."""
    labels = field(sample, "gt_sem_seg")
    if labels is None or (ignored := sample.get("ignore_index", -1)) == -1:
        return labels
    return np.where(labels == ignored, -1, labels)


def predicted_maps(sample: Sample) -> dict[str, NDArray]:
    """(F, H, W) labels by protocol. A stock mmseg model's one prediction counts as `pred_all`."""
    maps = sample.get("pred_concepts") or {"pred_all": sample.get("pred_sem_seg")}
    return {name: labels for name in PROTOCOLS if (labels := field(maps, name)) is not None}
