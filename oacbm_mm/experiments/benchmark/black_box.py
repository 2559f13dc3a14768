"""What a user would pick instead: torchvision's ResNet-50, with random weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import resnet50

from oacbm_mm.towers import graphs
from oacbm_mm.towers.int8 import quantise_convolutions
from oacbm_mm.towers.runtimes import Graph

SIDE = 224


def ways(example: Tensor, folder: Path) -> dict[str, Callable[[Tensor], Any]]:
    """Give each way of running it on a batch of preprocessed photos, such as the one `example`."""
    model = resnet50().eval().requires_grad_(False)
    floats, integers = folder / "resnet50.onnx", folder / "resnet50-int8.onnx"
    floats.write_bytes(graphs.to_onnx(model, example).SerializeToString())
    quantise_convolutions(floats, integers, example.numpy())
    runtime, int8 = Graph(floats), Graph(integers)
    return {
        "eager": model,
        "gradcam": partial(grad_cam, model),
        "runtime": lambda batch: runtime(batch.split(1)),
        "runtime_int8": lambda batch: int8(batch.split(1)),
    }


def grad_cam(model: nn.Module, inputs: Tensor) -> Tensor:
    """Map each photo's top class on a ResNet's last stage (Selvaraju et al. 2017), as (B, H, W).

    Gradients go back only as far as that stage, which is the cheapest way to do it.
    """
    *stages, pool, linear = model.children()
    features = nn.Sequential(*stages)(inputs).requires_grad_()
    with torch.enable_grad():
        top = linear(pool(features).flatten(1)).amax(dim=1).sum()
    (slopes,) = torch.autograd.grad(top, features)
    heat = (slopes.mean(dim=(2, 3), keepdim=True) * features.detach()).sum(dim=1, keepdim=True)
    return F.interpolate(heat.relu(), inputs.shape[-2:], mode="bilinear")[:, 0]
