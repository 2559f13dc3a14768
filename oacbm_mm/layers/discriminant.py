"""Class weights whose signs are given, fitted at once on the CPU.

Axes: n photos, C classes, K concepts. Scores are centred on those of an ordinary photo. A sign is
1 where a weight may not be negative, -1 where it may not be positive, and 0 where it is free.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.io.progress import progress

from .classifiers import Linear, folds
from .sparse import stepwise_logistic

_LEAST_VARIANCE = 1e-3
_SHRINKAGE = 0.3
_FLOOR = 0.15
# Scores err together and with heavy tails, so a discriminant's own logits are far too sure.
_DAMPING = 0.15
_PRIOR_PHOTOS = 4.0
STEPS = 200


def class_means(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(C, D) of (n, D) values. A class with no photo gets zeros."""
    totals = values.new_zeros(classes, values.shape[1]).index_add(0, labels, values)
    return totals / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def covariance(residuals: Tensor, floor: Tensor | float = 0.0) -> Tensor:
    """(K, K) of (n, K) residuals, drawn towards its diagonal, and with `floor` added to that."""
    full = residuals.T @ residuals / len(residuals)
    diagonal = _SHRINKAGE * full.diagonal() + _LEAST_VARIANCE + floor
    return (1 - _SHRINKAGE) * full + diagonal.diag()


def score_noise(scores: Tensor, means: Tensor, labels: Tensor) -> Tensor:
    """(K, K) the covariance within classes that weights are fitted under.

    A person may set any score to 0 or 1, so none may weigh much for having varied little.
    """
    return covariance(scores - means[labels], _FLOOR * scores.square().mean())


def _largest_eigenvalue(matrix: Tensor) -> Tensor:
    vector = matrix.abs().sum(dim=1)
    for _ in range(20):
        vector = matrix @ F.normalize(vector, dim=0)
    return vector.norm().clamp(min=matrix.diagonal().max())


def _fista(
    step: Callable[[Tensor], Tensor], start: Tensor, signs: Tensor, used: Tensor | bool
) -> Tensor:
    """Minimise under the sign constraints by FISTA with restarts."""
    weight, extrapolated, run = start * used, start * used, 0
    for _ in range(STEPS):
        moved = extrapolated - step(extrapolated)
        moved = moved.masked_fill(moved * signs < 0, 0) * used
        run = 0 if ((extrapolated - moved) * (moved - weight)).sum() > 0 else run + 1
        weight, extrapolated = moved, moved + run / (run + 3) * (moved - weight)
    return weight


def discriminant(means: Tensor, noise: Tensor, signs: Tensor, used: Tensor | bool = True) -> Linear:
    """Weigh each of (C, K) class means against an ordinary photo, under a (K, K) covariance.

    No class's row depends on another's, so a class can be added later.
    """
    spread = noise.diagonal().sqrt()
    correlation, wanted = noise / spread / spread[:, None], means / spread
    rate = 1 / _largest_eigenvalue(correlation)
    weight = _fista(lambda w: rate * (w @ correlation - wanted), 0 * wanted, signs, used)
    return Linear(_DAMPING * weight / spread, -_DAMPING / 2 * (weight * wanted).sum(dim=1))


def signed_logistic(
    scores: Tensor, labels: Tensor, signs: Tensor, keep: int | None = None
) -> Linear:
    """Fit a logistic regression: on `keep` concepts a class, or drawn towards the discriminant."""
    means = class_means(scores, labels, len(signs))
    noise = score_noise(scores, means, labels)
    if keep and keep < scores.shape[1]:
        return stepwise_logistic(scores, labels, signs, noise, keep)
    prior, spread = discriminant(means, noise, signs), noise.diagonal().sqrt()
    start = torch.cat([prior.weight * spread, prior.bias[:, None]], dim=1)
    inputs, targets = F.pad(scores / spread, (0, 1), value=1.0), F.one_hot(labels, len(signs))
    prior_precision = _PRIOR_PHOTOS * torch.block_diag(
        noise / spread / spread[:, None], torch.ones(1)
    )
    # Only the photos that are in doubt curve the loss, and each between few classes.
    hessian = min(0.5, 2.5 / len(signs)) * inputs.T @ inputs
    rate = 1 / _largest_eigenvalue(hessian + prior_precision)

    def step(weight: Tensor) -> Tensor:
        errors = (inputs @ weight.T).softmax(dim=1) - targets
        return rate * (errors.T @ inputs + (weight - start) @ prior_precision)

    weight = _fista(step, start, F.pad(signs, (0, 1)), True)
    return Linear(weight[:, :-1] / spread, weight[:, -1])


def strongest_concepts(effects: Tensor, count: int) -> Tensor:
    """Mark the `count` largest of each class's (C, K) effects, the positive ones first."""
    sizes = torch.maximum(effects, -0.01 * effects)
    return torch.zeros_like(effects, dtype=torch.bool).scatter(1, sizes.topk(count)[1], True)


def temperature(logits: Tensor, labels: Tensor, distinct: int | None = None) -> float:
    """Find the divisor under which (n, C) logits best predict the labels.

    As in Platt's scaling, n right answers are no proof of more than n + 1 in n + 2. With copies
    among the photos, n is the number of `distinct` ones.
    """
    from scipy.optimize import minimize_scalar  # It is slow to import.

    targets = F.one_hot(labels, logits.shape[1]).float()
    others = logits.masked_fill(targets > 0, -torch.inf).argmax(dim=1)
    targets = targets.lerp(
        F.one_hot(others, logits.shape[1]).float(), 1 / ((distinct or len(labels)) + 2)
    )

    def loss(exponent: float) -> float:
        return F.cross_entropy(logits / 2**exponent, targets).item()

    return float(2 ** minimize_scalar(loss, bounds=(-4, 6), method="bounded").x)


def calibrated_head(
    scores: Tensor,
    labels: Tensor,
    signs: Tensor,
    keep: int | None,
    groups: Tensor | None = None,
    corrected: Tensor | None = None,
) -> tuple[Linear, Tensor]:
    """Fit `signed_logistic`, and scale it by a cross-validated temperature.

    Args:
        groups: (n,) as `folds` takes them.
        corrected: (n, K) the scores with true values in their place, where those are known. The
            rows that differ are further examples.

    Returns:
        The head, and the photos' (n, C) out-of-fold logits.
    """
    inputs, photos = scores, torch.arange(len(labels))
    if corrected is not None:
        differ = (corrected != scores).any(dim=1)
        inputs, photos = torch.cat([scores, corrected[differ]]), torch.cat([photos, photos[differ]])
    linear = signed_logistic(inputs, labels[photos], signs, keep)
    logits = F.linear(scores, *linear)
    for held in progress(folds(labels, groups), "Fitting the head", " folds"):
        rest = signed_logistic(inputs[~held[photos]], labels[photos][~held[photos]], signs, keep)
        logits[held] = F.linear(scores[held], *rest)
    divisor = temperature(logits, labels, None if groups is None else len(groups.unique()))
    return Linear(linear.weight / divisor, linear.bias / divisor), logits / divisor
