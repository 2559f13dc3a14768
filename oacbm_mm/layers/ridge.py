"""Ridge regression, on the CPU. Axes: n examples, D features, K outputs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .classifiers import Linear

_CHUNK = 8192


class Ridge:
    """Weighted ridge regression on fixed inputs, which are factorised once for any targets.

    Args:
        inputs: (n, D).
        penalty: Added to the diagonal of the inputs' weighted covariance.
        weights: (n,) not negative. By default equal.
        relative: Multiply `penalty` by the inputs' mean variance.
        intercept: False for a regression through the origin.
    """

    def __init__(
        self,
        inputs: Tensor,
        penalty: float,
        weights: Tensor | None = None,
        relative: bool = False,
        intercept: bool = True,
    ) -> None:
        weights = torch.ones(len(inputs)) if weights is None else weights
        self.inputs, self.weights, self.intercept = inputs, weights / weights.sum(), intercept
        self.mean = self.weights @ inputs * intercept
        gram = torch.zeros(inputs.shape[1], inputs.shape[1])
        for rows, shares in zip(inputs.split(_CHUNK), self.weights.split(_CHUNK), strict=True):
            centred = (rows - self.mean) * shares.sqrt()[:, None]
            gram += centred.T @ centred
        gram.diagonal().add_(penalty * gram.diagonal().mean() + 1e-9 if relative else penalty)
        self.cholesky = torch.linalg.cholesky(gram)

    def fit(self, targets: Tensor) -> Linear:
        """Fit (n, K) targets.

        Returns:
            The (K, D) weight and (K,) bias.
        """
        level = self.weights @ targets * self.intercept
        residuals = (targets - level) * self.weights[:, None]
        moments = self.inputs.T @ residuals - self.mean[:, None] * residuals.sum(dim=0)
        weight = torch.cholesky_solve(moments, self.cholesky).T
        return Linear(weight, level - weight @ self.mean)

    def leave_one_out(self, targets: Tensor, groups: Tensor | None = None) -> Tensor:
        """Predict each of (n, K) targets from all the other examples, in closed form.

        Args:
            groups: (n,) the examples of one group are left out together.
        """
        centred = (self.inputs - self.mean).T
        whitened = torch.linalg.solve_triangular(self.cholesky, centred, upper=False)
        whitened = F.pad(whitened, (0, 0, 0, 1), value=float(self.intercept))
        leverage = (self.weights * whitened.square().sum(dim=0))[:, None]
        residuals = targets - F.linear(self.inputs, *self.fit(targets))
        errors = residuals / (1 - leverage).clamp(min=1e-4)
        if groups is not None:
            numbers, counts = groups.unique(return_counts=True)
            for rows in (groups == number for number in numbers[counts > 1]):
                hat = whitened[:, rows].T @ whitened[:, rows] * self.weights[rows]
                errors[rows] = torch.linalg.solve(
                    1.0001 * torch.eye(len(hat)) - hat, residuals[rows]
                )
        return targets - errors
