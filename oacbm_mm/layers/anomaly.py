"""How far a patch lies from those of good photos. Axes: n photos, G features, h by w patches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .classifiers import folds
from .state import Fitted

_SHRINKAGE = 0.3  # Of the covariance, towards its mean variance.
_FOLDS = 5
_CHUNK = 32


class PatchGaussian(Fitted):
    """The Mahalanobis distance from one Gaussian of all good patches (PaDiM, with no positions).

    `meta` holds the "parts" that are mapped by it, and the "usual" highest distance in a good photo
    with its "spread", both out of fold.
    """

    mean: Tensor  # (G,)
    whitening: Tensor  # (G, G)

    def __init__(self) -> None:
        super().__init__("mean", "whitening")

    @property
    def parts(self) -> list[str]:
        return self.meta.value["parts"] if self.is_fitted else []

    def forward(self, features: Tensor) -> Tensor:
        """Turn (N, G, h, w) features into (N, 1, h, w) distances."""
        return _distances(features, self.mean, self.whitening)

    def surprise(self, distances: Tensor) -> Tensor:
        """(N, 1, 1, 1) by how many spreads each photo's highest distance exceeds a good photo's."""
        highest = distances.amax(dim=(2, 3), keepdim=True)
        return (highest - self.meta.value["usual"]) / self.meta.value["spread"]

    def fit(self, features: Tensor, groups: Tensor, parts: Sequence[str]) -> Tensor:
        """Learn from the (n, G, h, w) features of good photos, on the CPU.

        Returns:
            Their (n, 1, h, w) distances, each from a Gaussian that saw none of its (n,) group.
        """
        mean, whitening = _gaussian(features)
        distances = _distances(features, mean, whitening)
        for held in folds(torch.zeros_like(groups), groups, _FOLDS):
            distances[held] = _distances(features[held], *_gaussian(features[~held]))
        spread, usual = map(float, torch.std_mean(distances.amax(dim=(1, 2, 3)), correction=0))
        meta = {"parts": list(parts), "usual": usual, "spread": max(spread, 0.02 * usual, 1e-6)}
        self.store(meta, mean=mean, whitening=whitening)
        return distances


def _gaussian(features: Tensor) -> tuple[Tensor, Tensor]:
    mean, covariance = features.mean(dim=(0, 2, 3), dtype=torch.float32), torch.zeros(())
    for chunk in features.split(_CHUNK):
        centred = chunk.movedim(1, -1).flatten(0, 2) - mean
        covariance = covariance + centred.T @ centred / features[:, 0].numel()
    covariance.diagonal().add_(_SHRINKAGE * covariance.diagonal().mean() + 1e-6)
    return mean, torch.linalg.inv(torch.linalg.cholesky(covariance)).T


def _distances(features: Tensor, mean: Tensor, whitening: Tensor) -> Tensor:
    whitened = (features.movedim(1, -1) - mean) @ whitening
    return whitened.square().mean(dim=-1)[:, None].clamp(min=1e-12).sqrt()
