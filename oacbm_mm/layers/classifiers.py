"""Linear classifiers that are fitted at once on (N, K) scores and (N,) labels, on the CPU."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.io.progress import progress

Setting = TypeVar("Setting")

_FOLDS = 3
_NEVER = -1e4  # The bias of a class with no photo.


class Linear(NamedTuple):
    """(C, K) and (C,)."""

    weight: Tensor
    bias: Tensor

    def predict(self, scores: Tensor) -> Tensor:
        return F.linear(scores, *self).argmax(dim=1)

    def before(self, shift: Tensor, scale: Tensor) -> "Linear":
        """The same rule for inputs x, where this one takes `(x - shift) / scale`."""
        return Linear(self.weight / scale, self.bias - (self.weight / scale) @ shift)


def _rank_in_class(labels: Tensor) -> Tensor:
    """(N,) how many photos of its class come before each photo."""
    order = labels.argsort(stable=True)
    return order.argsort() - torch.searchsorted(labels[order], labels)


def even_sample(labels: Tensor, count: int) -> Tensor:
    """Give the numbers of at most `count` photos, taken from the classes in turn."""
    return _rank_in_class(labels).argsort(stable=True)[:count]


def folds(labels: Tensor, groups: Tensor | None = None, count: int = _FOLDS) -> list[Tensor]:
    """Give (N,) masks that each hold a share of every class, and never all of one.

    Args:
        groups: (N,) photos of one group, such as copies, stay together. By default none share one.
    """
    groups = torch.arange(len(labels)) if groups is None else groups.unique(return_inverse=True)[1]
    first = torch.zeros(int(groups.max()) + 1, dtype=torch.int64)
    first = first.scatter_reduce(0, groups, labels, "amin", include_self=False)
    fold_of, counts, masks = (_rank_in_class(first) % count)[groups], labels.bincount(), []
    for fold in range(count):
        held = fold_of == fold
        whole_class = labels[held].bincount(minlength=len(counts)) == counts
        masks.append(held & ~torch.isin(groups, groups[whole_class[labels]]))
    return [held for held in masks if held.any()]


def cross_validated(
    settings: Sequence[Setting], labels: Tensor, right: Callable[[Setting, Tensor], Tensor]
) -> Setting:
    """The setting that gets the most held photos right, or the first if none can be held.

    Args:
        right: Fits on the photos that an (N,) mask does not hold, and marks those that it does.
    """
    every = folds(labels)
    tried = progress(settings, "Cross-validating", " settings")
    return max(tried, key=lambda one: sum(int(right(one, held).sum()) for held in every))


def _standard(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    spread, mean = torch.std_mean(scores, dim=0, correction=0)
    return (scores - mean) / (spread + 1e-8), mean, spread + 1e-8


def logistic(scores: Tensor, labels: Tensor, classes: int, C: float) -> Linear:
    """Logistic regression on standardised scores. `C` is scikit-learn's."""
    from sklearn.exceptions import ConvergenceWarning  # It is slow to import.
    from sklearn.linear_model import LogisticRegression

    inputs, mean, spread = _standard(scores)
    weight, bias = torch.zeros(classes, scores.shape[1]), torch.full((classes,), _NEVER)
    present = labels.unique()
    bias[present] = 0
    if len(present) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(C=C, max_iter=200).fit(inputs.numpy(), labels.numpy())
        rows = present[-len(model.coef_) :]  # For two classes there is only the second's row.
        weight[rows], bias[rows] = weight.new_tensor(model.coef_), bias.new_tensor(model.intercept_)
    return Linear(weight, bias).before(mean, spread)


def sparse_logistic(
    scores: Tensor, labels: Tensor, classes: int, penalty: float, steps: int = 1500
) -> Linear:
    """The same under an elastic net that is 99% lasso, by accelerated proximal gradient."""
    inputs, mean, spread = _standard(scores)
    inputs, targets = F.pad(inputs, (0, 1), value=1.0), F.one_hot(labels, classes)
    penalties = F.pad(torch.full_like(mean, penalty), (0, 1))
    rate = 2 * len(inputs) / torch.linalg.matrix_norm(inputs, 2) ** 2
    weight = extrapolated = inputs.new_zeros(classes, inputs.shape[1])
    for step in range(steps):
        gradient = ((inputs @ extrapolated.T).softmax(dim=1) - targets).T @ inputs / len(inputs)
        moved = extrapolated - rate * (gradient + 0.01 * penalties * extrapolated)
        moved = moved.sign() * (moved.abs() - 0.99 * rate * penalties).relu()
        weight, extrapolated = moved, moved + step / (step + 3) * (moved - weight)
    return Linear(weight[:, :-1], weight[:, -1]).before(mean, spread)


def discriminability(scores: Tensor, labels: Tensor) -> Tensor:
    """(K,) LaBo's measure: how far each concept's mean score differs between classes, in 0..1."""
    means = F.normalize(F.one_hot(labels.unique(return_inverse=True)[1]).T.float(), 1) @ scores
    # LaBo divides by sums of cosines, which SigLIP's can make negative.
    likely = F.normalize(F.normalize(means - scores.min() + 1e-6, 1, dim=1), 1, dim=0)
    information = (likely * (likely * len(means)).log()).sum(dim=0)
    return information / information.max().clamp(min=1e-12)


def submodular_choice(merit: Tensor, cosines: Tensor, count: int, coverage: float) -> list[int]:
    """Greedily, the candidates with the most summed merit plus mean likeness to all the others."""
    chosen: list[int] = []
    covered = cosines.new_full(merit.shape, -1)
    for _ in range(min(count, len(merit))):
        gain = merit + coverage * (cosines - covered).relu().mean(dim=1)
        gain[chosen] = -torch.inf
        chosen.append(int(gain.argmax()))
        covered = covered.maximum(cosines[chosen[-1]])
    return chosen


@torch.enable_grad()
def softmaxed(
    scores: Tensor, labels: Tensor, start: Tensor, scale: float, steps: int = 400
) -> Linear:
    """LaBo's head: each class's weights are a softmax, from a (C, K) matrix of ones and zeros.

    A concept that no class starts with stays out.
    """
    matrix = start.clone().float().requires_grad_()
    optimizer = torch.optim.Adam([matrix], 0.03)
    centred, unused = scores - scores.mean(dim=0), ~start.any(dim=0)

    def weight() -> Tensor:
        return scale * matrix.masked_fill(unused, -torch.inf).softmax(dim=1)

    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(centred @ weight().T, labels).backward()
        optimizer.step()
    return Linear(weight().detach(), -weight().detach() @ scores.mean(dim=0))
