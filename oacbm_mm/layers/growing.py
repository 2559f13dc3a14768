"""Growing maps into the patches that a probe or a click says nothing of.

Axes: n photos, G features, R maps, h by w patches.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .state import Fitted

_KERNEL = (0.41, 0.8, 1.0, 0.8, 0.41)  # A Gaussian of 1.5 patches.
_PATCHES = 30_000  # About this many are enough to fit the principal components.
_KEPT = 0.25  # The share of the components that describe a familiar patch.
_NOVEL_FROM, _NOVEL_AT = 1.7, 2.3  # In multiples of the usual error.
_FILL_STEPS = 8
_TEMPERATURE = 0.12  # Of the softmax over patches' cosines.
_NO_SHARE = -30.0  # Of a map's peak, as a logarithm.


def along_affinities(values: Tensor, features: Tensor) -> Tensor:
    """Average (n, R, h, w) values over the patches of their photo with like (n, G, h, w) features.

    A probe peaks where its clicks lay, and this levels it over the rest of the part. Features
    are centred in their photo, or a surface's many like patches would drown a small mark.
    """
    with torch.autocast(values.device.type, enabled=False):
        patches = features.float().flatten(2)
        patches = F.normalize(patches - patches.mean(dim=2, keepdim=True), dim=1)
        weights = (patches.mT @ patches / _TEMPERATURE).softmax(dim=-1)
        return (values.float().flatten(2) @ weights.mT).reshape(values.shape)


def diffuse(sources: Tensor, free: Tensor, steps: int) -> Tensor:
    """Spread (n, R, h, w) sources over the grid, as the random walker does (Grady 2006).

    At each step a patch takes the mean of its neighbourhood, times `free`, plus its source.

    Args:
        free: (n, 1, h, w) in 0..1. A patch at 0 keeps its source, and nothing passes through it.
    """
    line = sources.new_tensor(_KERNEL)
    kernel, count = (line[:, None] * line)[None, None], sources.shape[1]
    free = free / F.conv2d(torch.ones_like(free), kernel, padding=2)
    values, kernel = sources, kernel.repeat(count, 1, 1, 1)
    for _ in range(steps):
        values = sources + free * F.conv2d(values, kernel, padding=2, groups=count)
    return values


def fill_in(values: Tensor, novelty: Tensor, sharpness: float) -> Tensor:
    """Raise (n, R, h, w) values, where patches are novel, to a soft maximum of those around them.

    Args:
        novelty: (n, 1, h, w) in 0..1. Where it is 0, a value stays as it is.
        sharpness: The soft maximum's inverse temperature. Near 0 it is a mean.
    """
    with torch.autocast(values.device.type, enabled=False):
        values, novelty = values.float(), novelty.float()
        peaks = values.amax(dim=(2, 3), keepdim=True)
        shares = (sharpness * (values - peaks)).clamp(min=_NO_SHARE).exp()
        grown = diffuse((1 - novelty) * shares, novelty, _FILL_STEPS)
        return values + (grown / shares).clamp(min=1).log() / sharpness


class Novelty(Fitted):
    """Finds patches unlike any of training, by their error under its principal components.

    The tower takes a stain or a sticker for a thing of its own, so a probe's value there says
    nothing of the part beneath. `meta` is the mean error on held-out photos.
    """

    mean: Tensor  # (G,)
    components: Tensor  # (G, G / 4)

    def __init__(self) -> None:
        super().__init__("mean", "components")

    def forward(self, features: Tensor) -> Tensor:
        """Turn (n, G, h, w) features into (n, 1, h, w) in 0..1.

        A patch must stand out in its own photo too, so a strange photo is not novel all over.
        """
        with torch.autocast(features.device.type, enabled=False):
            errors = _errors(features.float().movedim(1, -1) - self.mean, self.components)
        ratios = errors / errors.mean(dim=(1, 2), keepdim=True).clamp(min=self.meta.value)
        return ((ratios[:, None] - _NOVEL_FROM) / (_NOVEL_AT - _NOVEL_FROM)).clamp(0, 1)

    def fit(self, features: Tensor) -> None:
        """Learn from (n, G, h, w) features, on the CPU. Every fifth photo measures the error."""
        count, cells = len(features), features[0, 0].numel()
        taken = torch.arange(0, count * cells, count * cells // _PATCHES | 1)
        patches = features.flatten(2)[taken // cells, :, taken % cells].float()
        mean, held = patches.mean(dim=0), taken // cells % 5 == 0
        centred = (patches[~held] if count > 1 else patches) - mean
        components = torch.linalg.eigh((centred.T @ centred).double())[1].float()
        components = components[:, -round(_KEPT * len(mean)) :]
        usual = _errors(patches[held] - mean, components).mean().clamp(min=1e-3)
        self.store(usual.item(), mean=mean, components=components)


def _errors(centred: Tensor, components: Tensor) -> Tensor:
    return centred.square().sum(dim=-1) - (centred @ components).square().sum(dim=-1)
