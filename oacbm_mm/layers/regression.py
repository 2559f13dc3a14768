"""Regressions that are solved at once, on the CPU. Axes: n examples, D features, K outputs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Ridge(NamedTuple):
    """`outputs = (inputs - mean) @ weight.T + bias`.

    Attributes:
        held_out: (n, K) each example's outputs, had it been left out of the fit.
    """

    weight: Tensor
    bias: Tensor
    mean: Tensor
    held_out: Tensor


def ridge(inputs: Tensor, targets: Tensor, weights: Tensor, penalty: float) -> Ridge:
    """Fit (n, K) targets. `penalty` is relative to the mean variance of the (n, D) inputs."""
    share, roots = weights / weights.sum(), weights.sqrt()[:, None]
    mean, bias = share @ inputs, share @ targets
    x, y = (inputs - mean) * roots, (targets - bias) * roots
    gram = x.T @ x
    gram.diagonal().add_(penalty * gram.diagonal().mean() + 1e-6)
    solved = torch.cholesky_solve(x.T, torch.linalg.cholesky(gram))  # (D, n)
    weight, leverage = (solved @ y).T, (x * solved.T).sum(dim=1, keepdim=True)
    held_out = (x @ weight.T - leverage * y) / (1 - leverage).clamp(min=1e-4) / roots + bias
    return Ridge(weight, bias, mean, held_out)


def scale_and_offset(
    cues: Tensor, targets: Tensor, weights: Tensor, prior: Tensor, strength: Tensor
) -> Tensor:
    """Fit `sigmoid(scale * cue + offset)` to each column of (n, K) targets, by Newton's method.

    Args:
        prior: (2,) the scale and offset that a column with no examples gets.
        strength: (2,) how strongly each is drawn towards that.

    Returns:
        (K, 2) scales and offsets.
    """
    inputs = torch.stack([cues, torch.ones_like(cues)], dim=-1)
    values = cues.new_zeros(cues.shape[1], 2)
    for _ in range(20):
        chance = (inputs * values).sum(dim=-1).sigmoid()
        slope = torch.einsum("nki,nk->ki", inputs, weights * (chance - targets))
        bend = torch.einsum("nki,nk,nkj->kij", inputs, weights * chance * (1 - chance), inputs)
        step = torch.linalg.solve(bend + strength.diag(), slope + strength * (values - prior))
        values = values - step / (step.abs().amax(dim=1, keepdim=True) / 2).clamp(min=1)
    return values


def platt(cues: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Fit a rising scale and an offset to each column of (n, K) cues, and then to all at once.

    Each column is drawn towards that last fit, so that one whose labels never vary still follows
    its cue. The last fit is for a cue whose mean is 0.

    Returns:
        (K + 1, 2) scales and offsets.
    """
    mean = cues.mean(dim=0)
    spread = (cues - mean).std(correction=0).clamp(min=1e-3)
    cues = (cues - mean) / spread
    columns = cues.reshape(-1, 1), targets.reshape(-1, 1), weights.reshape(-1, 1)
    pooled = scale_and_offset(*columns, cues.new_tensor([2, 0]), cues.new_tensor([1, 0.1]))
    pooled[:, 0].clamp_(min=0.5)
    own = scale_and_offset(cues, targets, weights, pooled[0], cues.new_tensor([0.3, 0.2]))
    # A cue that points the wrong way would read the concept where the towers do not see it.
    own[:, 0].clamp_(min=pooled[0, 0] / 4)
    scale, offset = torch.cat([own, pooled]).T
    return torch.stack([scale / spread, offset - scale * F.pad(mean, (0, 1)) / spread], dim=1)
