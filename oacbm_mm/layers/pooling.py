"""From maps to scores and to labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import resize

LABEL_SIDE = 1024


def softmax_pool(maps: Tensor) -> Tensor:
    """(B, N, H, W) in 0..1 to (B, N): the mean under weights `softmax(4 * log map)`.

    A part counts as present however small it is, and a map of zeros gives 0.

    >>> maps = torch.zeros(1, 2, 8, 8)
    >>> maps[0, 0, 3, 3] = 0.5
    >>> softmax_pool(maps)
    tensor([[0.5000, 0.0000]])
    """
    maps = maps.flatten(2).float()
    weights = maps.clamp(min=1e-6).square().square()  # Tinier numbers are slow on a CPU.
    return (weights * maps).sum(dim=-1) / weights.sum(dim=-1)


def pool_features(features: Tensor, maps: Tensor) -> Tensor:
    """The mean of (B, D, h, w) features under each of (B, N, H, W) maps, as (B, N, D)."""
    weights = F.adaptive_avg_pool2d(maps.float(), (features.shape[2], features.shape[3])).flatten(2)
    # The ONNX optimiser takes a tiny term for 0 and drops it, so bounds are clamps.
    weights = weights / weights.sum(dim=-1, keepdim=True).clamp(min=1e-12)
    return weights @ features.flatten(2).mT


def fit_within(size: tuple[int, int], side: int = LABEL_SIDE) -> tuple[int, int]:
    """(H, W) shrunk, if need be, so that neither is over `side`."""
    scale = min(1.0, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _enlarge(labels: Tensor, size: tuple[int, int]) -> Tensor:
    for axis, new in enumerate(size):
        if (old := labels.shape[axis]) != new:
            centres = (2 * torch.arange(new, device=labels.device) + 1) * old // (2 * new)
            labels = labels.index_select(axis, centres)
    return labels


def winners(logits: Tensor) -> Tensor:
    """The numbers of those (K, h, w) maps that are highest somewhere, in order."""
    highest = (logits - logits.amax(dim=0)).amax(dim=(1, 2)) == 0  # Far faster than an argmax.
    return highest.nonzero()[:, 0]


def best_labels(logits: Tensor, size: tuple[int, int]) -> Tensor:
    """The argmax of (K, h, w) logits once upsampled to `size`, as (H, W) int32.

    Memory does not grow with K: only maps that win somewhere at (h, w) are upsampled, a few at a
    time and to at most `LABEL_SIDE` pixels; the labels are then enlarged.
    """
    work = fit_within(size)
    best = logits.new_full(work, -torch.inf)
    labels = torch.zeros(work, dtype=torch.int32, device=logits.device)
    for chunk in winners(logits).split(16):
        value, index = resize(logits[chunk][None], work)[0].max(dim=0)
        labels = torch.where(value > best, chunk.int()[index], labels)
        best = torch.maximum(best, value)
    return _enlarge(labels, size)


def above(values: Tensor, threshold: float, size: tuple[int, int]) -> Tensor:
    """Where (h, w) values, upsampled to `size`, exceed the threshold."""
    return _enlarge(resize(values[None, None], fit_within(size))[0, 0] > threshold, size)


def peak_points(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """(N, 2) x, y of each (N, h, w) map's peak in a photo of `size`; 0 is a pixel's centre."""
    height, width = maps.shape[-2:]
    index = maps.flatten(1).argmax(dim=1)
    cells = torch.stack([index % width, index // width], dim=1) + 0.5
    return cells * cells.new_tensor([size[1] / width, size[0] / height]) - 0.5


def paired_products(features: Tensor, vectors: Tensor, map_of: Tensor) -> Tensor:
    """Multiply each of (K, D) vectors with its own map's (N, M, D) features.

    Args:
        map_of: (K,) the map of each vector.

    Returns:
        (N, K) dot products.
    """
    return (features @ vectors.T)[:, map_of, torch.arange(len(vectors), device=vectors.device)]
