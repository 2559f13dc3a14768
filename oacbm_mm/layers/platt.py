"""Platt scaling, on the CPU. Axes: n examples, K outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor

_NONE = 0.01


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
        probability = (inputs * values).sum(dim=-1).sigmoid()
        gradient = torch.einsum("nki,nk->ki", inputs, weights * (probability - targets))
        hessian = torch.einsum(
            "nki,nk,nkj->kij", inputs, weights * probability * (1 - probability), inputs
        )
        step = torch.linalg.solve(hessian + strength.diag(), gradient + strength * (values - prior))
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
    scales = scale_and_offset(cues, targets, weights, pooled[0], cues.new_tensor([0.3, 0.2]))
    # A cue that points the wrong way would read the concept where the towers do not see it.
    scales[:, 0].clamp_(min=pooled[0, 0] / 4)
    scale, offset = torch.cat([scales, pooled]).T
    return torch.stack([scale / spread, offset - scale * F.pad(mean, (0, 1)) / spread], dim=1)


@torch.enable_grad()
def stacked_logistic(cues: Tensor, answers: Tensor, facets: Tensor | None) -> Tensor:
    """Fit `sigmoid(a * first + b * second + c)` to (n, K) answers of 1 and 0, where -1 is none.

    Args:
        cues: (n, K, 2) a centred regression of the answers, and a probability.
        facets: (K,) the same number for exclusive columns, or -1. Their logits are those of a
            softmax in which "none of them" has the logit 0.

    Returns:
        (K, 3) a > 0, b ≥ 0 and c.
    """
    known, alone = answers >= 0, torch.eye(answers.shape[1], dtype=torch.bool)
    rivals = (
        alone if facets is None else alone | (facets == facets[:, None]) & (facets >= 0)
    ).float()
    truth, sizes = answers.relu(), rivals.sum(dim=0)
    # A facet's last outcome keeps a small share, so that its logits stay finite.
    truth = truth * (1 - _NONE * (sizes > 1))
    start = cues.new_tensor([2.0, 0.0, 0.0])
    values = start.repeat(len(rivals), 1).requires_grad_()

    def link() -> Tensor:
        return torch.cat([values[:, :1].exp(), F.softplus(values[:, 1:2]), values[:, 2:]], dim=1)

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = ((cues * link()[:, :2]).sum(dim=-1) + link()[:, 2]).clamp(max=30)
        totals = (logits.exp() * known @ rivals).log1p() / (known.float() @ rivals).clamp(min=1)
        penalty = ((values - start).square() * cues.new_tensor([0.5, 0.1, 0.01])).sum()
        total = (((totals - truth * logits) * known).sum() + penalty) / len(cues)
        total.backward()
        return total

    optimizer = torch.optim.LBFGS([values], max_iter=200, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    return link().detach()
