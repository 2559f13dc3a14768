"""A head's weights under an edited tree. All is on the CPU.

Axes: C classes, K concepts, n photos. A bias here goes with scores less their means.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.edits import match_classes
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.layers.discriminant import class_means, discriminant, score_noise, strongest_concepts

MAX_NEW_WEIGHT = 1.5
"""The most that a concept weighs for a class that has just been given it."""
MAX_TAKEN = 0.002
"""A new class, or one with a new concept, takes at most this share of the training photos."""
_DESCRIBED = 0.6  # A new class's scores stand out this much as far as a trained one's.
_SYNTHETIC_PHOTOS = 2000


@dataclass(frozen=True, eq=False)
class TreeMatch:
    """Where the concepts and classes of `tree` stand in `trained`, whose rows are all seen."""

    trained: ConceptTree
    tree: ConceptTree

    @cached_property
    def columns(self) -> Tensor:
        """(K,) each concept's number in `trained`, or -1."""
        return positions(*([c.key for c in t.concepts] for t in (self.tree, self.trained)))

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        pairs = enumerate(match_classes(self.trained, self.tree))
        kept = [(label, r) for label, r in pairs if r >= 0 or not self.tree.unseen_objects[label]]
        return sorted(kept, key=lambda pair: (pair[1] < 0, pair[1]))

    @property
    def labels(self) -> list[int]:
        """The C classes that get weights, by their numbers in `tree`: the kept, then the new."""
        return [label for label, _ in self._pairs]

    @property
    def rows(self) -> Tensor:
        """(C,) their numbers in `trained`, or -1."""
        return torch.tensor([row for _, row in self._pairs], dtype=torch.int64)

    def carried(self, values: Tensor, fill: float | bool) -> Tensor:
        """Move (..., K) values from the columns of `trained` to those of `tree`."""
        return values[..., self.columns].masked_fill(self.columns < 0, fill)

    def returned(self, values: Tensor) -> Tensor:
        """Move them the other way, with zeros for the concepts that `tree` lacks."""
        known = self.columns >= 0
        back = values.new_zeros(*values.shape[:-1], len(self.trained.concepts))
        return back.index_copy(-1, self.columns[known], values[..., known])


@dataclass(frozen=True, eq=False)
class Weights:
    """One layer of a head.

    Attributes:
        weight: (C, K).
        bias: (C,).
        mean: (K,) the mean score of training.
        variance: (K,) of those scores, and 0 for a concept that training never measured.
    """

    weight: Tensor
    bias: Tensor
    mean: Tensor
    variance: Tensor


def edited_weights(
    layer: Weights,
    match: TreeMatch,
    examples: tuple[Tensor, Tensor] | None,
    keep: int | None = None,
    photos: Mapping[int, Tensor] | None = None,
) -> Weights:
    """Keep each weight whose row of the tree has not changed, and work out the others.

    Args:
        examples: The (n, K) scores and (n,) classes of training photos, if the head kept any.
        keep: The most concepts that a new class may use.
        photos: The (n, K) scores of a few photos, for some new classes by their labels.
    """
    rows, new = match.rows, match.rows < 0
    owned = torch.as_tensor(match.tree.ownership)[match.labels]
    was_owned = match.carried(torch.as_tensor(match.trained.ownership)[rows], False)
    weight, bias = match.carried(layer.weight[rows], 0), layer.bias[rows]
    variance = match.carried(layer.variance, 0)
    scores, labels = examples or _synthetic(layer, match.trained)
    if new.any():
        added = _new_classes(layer, match, (scores, labels), keep, photos)
        weight[new], bias[new] = match.carried(added.weight, 0), added.bias
        was_owned[new] = owned[new] & (variance > 0)
    weight = torch.where(was_owned & ~owned, weight.clamp(max=0), weight)
    typical = weight.masked_fill(weight <= 0, torch.nan).nanmedian(dim=1, keepdim=True)[0]
    typical = typical.nan_to_num(MAX_NEW_WEIGHT).clamp(max=MAX_NEW_WEIGHT)
    gains = (typical - weight).relu() * (owned & ~was_owned)
    edited = Weights(weight, bias, match.carried(layer.mean, 0), variance)
    labels = positions(labels.tolist(), rows.tolist())
    return _held_back(
        edited, gains, new, match.carried(scores, 0)[labels >= 0], labels[labels >= 0]
    )


def worst_margins(layer: Weights, scores: Tensor, labels: Tensor) -> Tensor:
    """Give how far each photo's class leads each other, or inf for itself, as (n, C).

    A concept that training never measured may have any score from 0 to 1, and takes the worst.
    """
    unmeasured = layer.weight * (layer.variance == 0)
    logits = F.linear(scores * (layer.variance > 0) - layer.mean, layer.weight, layer.bias)
    swing = torch.zeros_like(logits)
    for weights in unmeasured[:, unmeasured.any(dim=0)].T:
        swing += (weights - weights[labels, None]).relu()
    margins = logits.gather(1, labels[:, None]) - logits - swing
    return margins.scatter(1, labels[:, None], torch.inf)


def _held_back(
    layer: Weights, gains: Tensor, new: Tensor, scores: Tensor, labels: Tensor
) -> Weights:
    """Add the (C, K) `gains` of weight, such that no class takes over `MAX_TAKEN` of the photos.

    An old class gets as much of its gains as that allows. A (C,) `new` one has its bias lowered.
    """
    margins = worst_margins(layer, scores, labels)
    right = margins.masked_fill(new, torch.inf).amin(dim=1) > 0
    if not right.any():
        return replace(layer, weight=layer.weight + gains)
    scores, labels, margins, rank = scores[right], labels[right], margins[right], _rank(right)
    lift = (scores - layer.mean).where(layer.variance > 0, 1 - layer.mean) @ gains.T
    allowed = (margins / lift.clamp(min=1e-9)).kthvalue(rank, dim=0)[0]
    share = (0.99 * allowed).clamp(max=1).masked_fill(new, 1)
    layer = replace(layer, weight=layer.weight + share[:, None] * gains)
    excess = worst_margins(layer, scores, labels).kthvalue(rank, dim=0)[0] - 1e-2
    return replace(layer, bias=layer.bias + excess.clamp(max=0).where(new, 0))


def _rank(photos: Tensor) -> int:
    """Which margin, counted from the lowest, must stay positive."""
    return min(int(MAX_TAKEN * len(photos)) + 1, int(photos.sum()))


def _synthetic(layer: Weights, trained: ConceptTree) -> tuple[Tensor, Tensor]:
    """Stand in for the photos of a head that kept none, from the concepts that each class owns."""
    owned, generator = torch.as_tensor(trained.ownership).float(), torch.Generator().manual_seed(0)
    owned = (owned - owned.mean(dim=0)) / (owned.std(dim=0, correction=0) + 1e-6)
    labels = torch.arange(max(_SYNTHETIC_PHOTOS, len(owned))) % len(owned)
    noise = torch.randn(len(labels), owned.shape[1], generator=generator)
    return layer.mean + layer.variance.sqrt() * (0.8 * owned[labels] + 0.6 * noise), labels


def _new_classes(
    layer: Weights,
    match: TreeMatch,
    examples: tuple[Tensor, Tensor],
    keep: int | None,
    photos: Mapping[int, Tensor] | None,
) -> Linear:
    """Weigh each new class by a discriminant, on the trained concepts and at the trained scale."""
    measured, labels = layer.variance > 0, examples[1]
    scores = (examples[0] - layer.mean) * measured
    means, shown = class_means(scores, labels, len(layer.bias)), labels.unique()
    noise, trained = score_noise(scores, means, labels), _typicality(match.trained)
    new = [label for label, row in zip(match.labels, match.rows, strict=True) if row < 0]
    wanted = match.returned(_typicality(match.tree)[new])
    used = measured & match.returned(torch.ones_like(match.columns, dtype=torch.bool))
    expected, doubt = _described(means[shown], trained[shown], wanted)
    linear = _pruned(expected, (noise.diagonal() + doubt).diag(), wanted, used, keep)
    for row, label in enumerate(new):
        if photos and label in photos:
            mean = (match.returned(photos[label]).mean(dim=0, keepdim=True) - layer.mean) * used
            seen = _pruned(mean, noise, wanted[row : row + 1], used, keep)
            linear.weight[row], linear.bias[row] = seen.weight[0], seen.bias[0]
    # The same recipe, on the trained classes, shows how its logits compare with the head's.
    theirs = F.linear(means[shown], layer.weight[shown], layer.bias[shown])
    ours = F.linear(means[shown], *_pruned(means[shown], noise, trained[shown], measured, keep))
    scale = (_lead(theirs) / _lead(ours)).item()
    level = theirs.diagonal().mean() - scale * ours.diagonal().mean()
    return Linear(scale * linear.weight, scale * linear.bias + level)


def _typicality(tree: ConceptTree) -> Tensor:
    """(O, K) each row's weight, over the mean of all. 0 where a class does not own the concept."""
    table, owned = torch.as_tensor(tree.weights).float(), torch.as_tensor(tree.ownership)
    return owned * (table / table[owned].mean().clamp(min=1e-6)).clamp(1e-3, 2)


def _described(means: Tensor, trained: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Predict the mean scores of classes from their rows, as the trained ones' follow from theirs.

    Returns:
        (C, K) means, and the (K,) variance of their error.
    """
    centred = trained - trained.mean(dim=0)
    products, squares = (centred * means).sum(dim=0), centred.square().sum(dim=0)
    slope = ((products + products.sum() / (squares.sum() + 1e-6)) / (squares + 1)).clamp(min=0)
    doubt = (means - slope * centred).square().mean(dim=0)
    return _DESCRIBED * slope * (wanted - trained.mean(dim=0)), doubt


def _pruned(means: Tensor, noise: Tensor, owned: Tensor, used: Tensor, keep: int | None) -> Linear:
    signs = torch.where(owned > 0, 1, -1)
    linear = discriminant(means, noise, signs, used)
    if keep is None or keep >= len(noise):
        return linear
    strongest = strongest_concepts(linear.weight * means.abs(), keep)
    return discriminant(means, noise, signs, used & strongest)


def _lead(logits: Tensor) -> Tensor:
    """How far the diagonal of (C, C) logits lies above the mean."""
    return (logits.diagonal().mean() - logits.mean()).clamp(min=1e-6)
