"""Small nets that tell a part's attributes from its features. Axes: H hidden units."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from .blocks import columns

STEPS = 300
_WIDTH, _BATCH, _DROPOUT = 256, 64, 0.2
_GAIN = 0.1  # Outputs are probabilities, so they must move slowly.


class Detectors(NamedTuple):
    """One hidden layer that all parts share, and one output a concept.

    Attributes:
        hidden: (H, D).
        offsets: (R, H) each part's bias in the hidden layer.
        weight: (K, H), with `bias` (K,).
    """

    hidden: Tensor
    offsets: Tensor
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor, part_of: ArrayLike, dropout: float = 0.0) -> Tensor:
        """Turn (N, R, D) centred features into (N, K), each from its own part's alone."""
        inputs = F.dropout(F.rms_norm(features, features.shape[-1:], eps=1e-6), dropout)
        units = F.gelu(F.linear(inputs, self.hidden) + self.offsets)
        return _GAIN * (columns(units, part_of) * self.weight).sum(dim=-1) + self.bias

    @classmethod
    def mean(cls, nets: Sequence["Detectors"]) -> "Detectors":
        """Join nets into a wider one, whose output is the mean of theirs."""
        hidden, offsets, weight, bias = zip(*nets, strict=True)
        outputs = torch.cat(weight, dim=1) / len(nets), torch.stack(bias).mean(dim=0)
        return cls(torch.cat(hidden), torch.cat(offsets, dim=1), *outputs)


@torch.enable_grad()
def train_detectors(
    features: Tensor,
    part_of: ArrayLike,
    rows: Tensor,
    start: Tensor,
    loss: Callable[[Tensor, Tensor], Tensor],
) -> Detectors:
    """Train on some `rows` of (n, R, D) centred features, on the CPU.

    Args:
        start: (K,) the outputs before training.
        loss: Takes a batch's outputs and its rows.
    """
    _, parts, channels = features.shape
    hidden = torch.randn(_WIDTH, channels) / (3 * channels) ** 0.5
    offsets, weight = torch.zeros(parts, _WIDTH), torch.zeros(len(start), _WIDTH)
    net = Detectors(hidden, offsets, weight, start.clone())
    groups = [
        {"params": [net.hidden.requires_grad_(), net.weight.requires_grad_()], "weight_decay": 0.1},
        {"params": [net.offsets.requires_grad_(), net.bias.requires_grad_()], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, STEPS, pct_start=0.1)
    for _ in range(STEPS):
        batch = rows[torch.randperm(len(rows))[:_BATCH]]
        optimizer.zero_grad()
        loss(net(features[batch], part_of, _DROPOUT), batch).backward()
        optimizer.step()
        schedule.step()
    return Detectors(*(one.detach() for one in net))
