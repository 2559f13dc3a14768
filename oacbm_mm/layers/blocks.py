"""Pieces that several layers share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def feed_forward(width: int, ratio: int = 2) -> nn.Sequential:
    """A pre-norm MLP, to be added to its input."""
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, ratio * width),
        nn.GELU(),
        nn.Linear(ratio * width, width),
    )


def checkpointed(block: Callable[..., Tensor], *inputs: Tensor, enabled: bool) -> Tensor:
    """Run `block`. If enabled, the backward pass runs it again, so only its inputs are kept."""
    if enabled and torch.is_grad_enabled():
        return checkpoint(block, *inputs, use_reentrant=False)
    return block(*inputs)


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Fused multi-head attention on (B, tokens, D)."""
    q, k, v = (rearrange(x, "b n (m d) -> b m n d", m=heads) for x in (query, key, value))
    return rearrange(F.scaled_dot_product_attention(q, k, v), "b m n d -> b n (m d)")


class AttentionBlock(nn.Module):
    """Pre-norm attention from `tokens` to `context` (by default themselves), then an MLP."""

    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.mlp = feed_forward(width)

    def forward(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        normed = self.norm(tokens)
        key, value = self.key_value(normed if context is None else context).chunk(2, dim=-1)
        tokens = tokens + self.out(attend(self.query(normed), key, value, self.heads))
        return tokens + self.mlp(tokens)


def as_inputs(photos: Sequence[NDArray[np.uint8]], device: Any = "cpu") -> Tensor:
    """Stack (H, W, 3) photos of one size as a model takes them: (B, 3, H, W) float in 0..255."""
    return torch.from_numpy(np.stack(photos)).to(device).permute(0, 3, 1, 2).contiguous().float()


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resample (B, D, h, w) maps bilinearly, pixel centres aligned."""
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    return F.interpolate(maps, size=tuple(size), mode="bilinear", align_corners=False)


def columns(values: Tensor, numbers: ArrayLike) -> Tensor:
    """Return `values[:, numbers]`, whose own gradient varies on a CPU where a number repeats."""
    return values.index_select(1, torch.as_tensor(numbers, device=values.device))


def positions(items: Iterable[Hashable], among: Iterable[Hashable]) -> Tensor:
    """Return where each item stands in `among`, or -1.

    >>> positions("cat", "abc")
    tensor([ 2,  0, -1])
    """
    index = {item: position for position, item in enumerate(among)}
    return torch.tensor([index.get(item, -1) for item in items], dtype=torch.int64)
