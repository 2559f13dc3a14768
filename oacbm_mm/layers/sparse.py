"""A logistic regression in which each class uses a few concepts, fitted on the CPU.

Axes: n photos, C classes, K concepts, m of them in use. Scores and signs are as in `discriminant`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .classifiers import Linear

_PRIOR_PHOTOS = 3.0
_SWAPS = 5
_STEPS = 6
_DAMPING = 0.7  # All classes step at once, each as if the others stood still.
_LONGEST_STEP = 3.0  # In logits.


class _Path:
    """Each class's concepts in use, and their weights. Column 0 is the bias."""

    def __init__(self, inputs: Tensor, labels: Tensor, signs: Tensor, precision: Tensor) -> None:
        self.inputs, self.signs = F.pad(inputs, (1, 0), value=1.0), F.pad(signs, (1, 0))
        self.targets = F.one_hot(labels, len(signs)).T.float()
        self.precision = _PRIOR_PHOTOS * torch.block_diag(torch.full((1, 1), 0.01), precision)
        self.refit(torch.zeros(len(signs), 1, dtype=torch.int64), torch.zeros(len(signs), 1))

    def refit(self, used: Tensor, weight: Tensor) -> None:
        """Take projected Newton steps on these (C, m) concepts, from these weights."""
        chosen, signs = self.inputs.T[used], self.signs.gather(1, used)
        precision = self.precision[used[:, :, None], used[:, None]]
        for step in range(_STEPS + 1):
            probabilities = (weight[:, None] @ chosen)[:, 0].softmax(dim=0)
            self.errors = probabilities - self.targets
            self.variances = probabilities * (1 - probabilities) + 1e-4
            self.weighted = chosen * self.variances[:, None]
            self.hessian = self.weighted @ chosen.mT + precision
            if step == _STEPS:
                break
            gradient = (chosen @ self.errors[..., None] + precision @ weight[..., None])[..., 0]
            free = (weight != 0) | (gradient * signs <= 0)
            hessian = self.hessian * free[:, None] * free[..., None] + (~free).diag_embed()
            move = torch.linalg.solve(hessian, gradient * free)
            length = (move[:, None] @ chosen).abs().amax(dim=2) / _LONGEST_STEP
            weight = weight - _DAMPING * move / length.clamp(min=1)
            weight = weight.masked_fill(weight * signs < 0, 0)
        self.used, self.weight = used, weight

    def add(self) -> None:
        """Give each class the concept that lowers the loss most, beside those that it has.

        A class with no positive weight takes one if it can, so that it has a reason to state.
        """
        precision = self.precision[self.used]
        gradient = self.errors @ self.inputs + (self.weight[:, None] @ precision)[:, 0]
        shared = self.weighted @ self.inputs + precision
        curvature = self.variances @ self.inputs.square() + self.precision.diagonal()
        curvature = curvature - (shared * torch.linalg.solve(self.hessian, shared)).sum(dim=1)
        gains = gradient.square() / curvature.clamp(min=1e-3) * (gradient * self.signs <= 0)
        gains = gains.scatter(1, self.used, -1)
        reasons = gains.masked_fill(gradient >= 0, -1)
        lacks = (self.weight[:, 1:] <= 0).all(dim=1) & (reasons > 0).any(dim=1)
        best = reasons.where(lacks[:, None], gains).argmax(dim=1, keepdim=True)
        self.refit(torch.cat([self.used, best], dim=1), F.pad(self.weight, (0, 1)))

    def drop(self) -> None:
        """Take from each class the concept that the others best make up for, but no last reason."""
        costs = self.weight.square() / self.hessian.inverse().diagonal(dim1=1, dim2=2)
        positive = F.pad(self.weight[:, 1:] > 0, (1, 0))
        costs[positive & (positive.sum(dim=1, keepdim=True) == 1)] = 1e30
        costs[:, 0] = torch.inf
        kept = costs.argsort(dim=1, descending=True, stable=True)[:, :-1]
        self.refit(self.used.gather(1, kept), self.weight.gather(1, kept))


def stepwise_logistic(
    scores: Tensor, labels: Tensor, signs: Tensor, noise: Tensor, keep: int
) -> Linear:
    """Choose `keep` of the K concepts for each class by forward selection, then try swapping some.

    Args:
        noise: (K, K) from `score_noise`. Weights are penalised by the variance that it gives them.
        keep: Under K.
    """
    spread = noise.diagonal().sqrt()
    path = _Path(scores / spread, labels, signs, noise / spread / spread[:, None])
    for _ in range(keep):
        path.add()
    for _ in range(_SWAPS):
        path.add()
        path.drop()
    path.refit(path.used, path.weight)
    weight = torch.zeros_like(path.signs, dtype=scores.dtype).scatter(1, path.used, path.weight)
    return Linear(weight[:, 1:] / spread, weight[:, 0])
