"""Finding objects and their parts across many photos, with no label on any pixel.

Weak hints are regressed on features that know what is alike, which keeps what the hints agree on
from photo to photo and drops the rest. Axes: n photos, P patches, G features, R parts.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .classifiers import Linear
from .pooling import pool_features
from .ridge import Ridge

_PENALTY = 2e-3
_SHARPNESS = 5.0
_ON_OBJECT = 0.5
_NAME_BESIDE_ANSWERS = 0.4
_ANSWERED_WIDTH = 1.5  # A detector does better on more of its part than the peak.


class PatchRegression:
    """Regresses on (n, P, G) features of unit variance, weighted by (n, P, 1) in 0..1."""

    def __init__(self, features: Tensor, weights: Tensor) -> None:
        self.features, self.weights = features, weights / weights.sum()
        self.ridge = Ridge(features.flatten(0, 1), _PENALTY * features.shape[-1], weights.flatten())

    def fit(self, targets: Tensor) -> Linear:
        return self.ridge.fit(targets.flatten(0, 1))

    def denoised(self, targets: Tensor) -> Tensor:
        return F.linear(self.features, *self.fit(targets))

    def moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted (R,) means and standard deviations of (n, P, R) values."""
        mean = (values * self.weights).sum(dim=(0, 1))
        return mean, ((values - mean).square() * self.weights).sum(dim=(0, 1)).sqrt() + 1e-6

    def standard(self, values: Tensor) -> Tensor:
        mean, spread = self.moments(values)
        return (values - mean) / spread

    def contrast(self, hints: Tensor, between_parts: bool = True) -> Tensor:
        """Keep how (n, P, R) hints vary within a photo, and from part to part.

        A photo's own level tells its class, and what all parts share tells the object.
        """
        total = self.weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
        hints = self.standard(hints - (hints * self.weights).sum(dim=1, keepdim=True) / total)
        return self.standard(hints - between_parts * hints.mean(dim=-1, keepdim=True))


def find_foreground(features: Tensor) -> Linear:
    """Fit the logit of what tends to lie in the middle of (n, h, w, G) photos."""
    y, x = ((torch.arange(side) + 0.5) / side - 0.5 for side in features.shape[1:3])
    central = -(y[:, None].square() + x.square()).flatten().expand(len(features), -1)[..., None]
    ridge = PatchRegression(features.flatten(1, 2), torch.ones_like(central))
    targets = central
    for _ in range(3):
        values = ridge.denoised(targets)
        targets = torch.where(values > _two_means(values), _SHARPNESS, -_SHARPNESS)
    return ridge.fit(targets)


def _two_means(values: Tensor) -> Tensor:
    """Find the threshold that lies half way between the means of its two sides."""
    threshold = values.mean()
    for _ in range(10):
        sides = torch.stack([values[values > threshold].mean(), values[values <= threshold].mean()])
        threshold = sides.nanmean()
    return threshold


def stands_out(features: Tensor, masks: Tensor) -> float:
    """Give the median cosine distance between (n, D, h, w) features in and out of their masks."""
    pairs = zip(features.split(32), torch.cat([masks, 1 - masks], dim=1).split(32), strict=True)
    inner, outer = torch.cat([pool_features(x.float(), m) for x, m in pairs]).unbind(dim=1)
    return 1 - F.cosine_similarity(inner, outer).median().item()


def standard_answers(answers: Tensor) -> Tensor:
    """Centre and scale each column of (n, K) answers of 1 and 0. A -1, for none, becomes 0."""
    known = answers >= 0
    centred = (answers - answers.relu().sum(dim=0) / known.sum(dim=0).clamp(min=1)) * known
    return centred / (centred.std(dim=0) + 0.05)


def answer_hints(ridge: PatchRegression, answers: Tensor, part_of: Tensor, bare: Tensor) -> Tensor:
    """Find, for each part, the patches from which its answers are best predicted.

    Args:
        answers: (n, K) 1 and 0, or -1 for none.
        part_of: (K, R) one-hot.
        bare: (K,) true for a part's name alone. That lies where patches speak for its presence.

    Returns:
        (n, P, R) hints in standard deviations.
    """
    centred = standard_answers(answers)[:, None]
    predicted = ridge.denoised(centred.expand(-1, ridge.features.shape[1], -1))
    gains = predicted.where(bare, predicted * (2 * centred - predicted)) @ part_of
    return ridge.standard(ridge.denoised(ridge.contrast(gains, gains.shape[-1] > 1)))


def find_parts(
    ridge: PatchRegression,
    masks: Tensor,
    by_name: Tensor,
    by_looks: list[Tensor],
    by_answers: Tensor,
) -> tuple[Linear, Tensor]:
    """Fit each part's map, in standard deviations over the objects.

    Args:
        ridge: On the patches of the (n, P, 1) `masks`.
        by_name: (n, P, R) how well each patch fits each part's name.
        by_looks: Each (n, P, R): how well it fits the way that part looks in the photo's class.
        by_answers: (n, P, R) from `answer_hints`, which replace a part's looks. Zeros for none.

    Returns:
        The probe, and (R,) trust: the correlation between the two kinds of hint, once denoised.
        It is 0 for a part whose hints mostly peak off the object, where no map can lie.
    """
    whole, answered = (
        PatchRegression(ridge.features, torch.ones_like(masks)),
        by_answers.any(0).any(0),
    )
    anywhere = whole.denoised(torch.stack([*map(whole.contrast, [by_name, *by_looks])]).sum(0))
    on_object = masks[..., 0].gather(1, anywhere.argmax(dim=1)).mean(dim=0) >= _ON_OBJECT
    named = ridge.standard(ridge.denoised(ridge.contrast(by_name)))
    looks = ridge.standard(ridge.denoised(torch.stack([*map(ridge.contrast, by_looks)]).sum(0)))
    looks = by_answers.where(answered, looks)
    hints = ridge.standard(torch.where(answered, _NAME_BESIDE_ANSWERS, 0.7) * named + looks)
    # One round of competition parts the neighbours. More rounds let a few parts take all.
    probe = ridge.fit(hints.where(answered, ridge.standard((2 * hints).softmax(dim=-1))))
    mean, spread = ridge.moments(F.linear(ridge.features, *probe))
    trust = (named * looks * ridge.weights).sum(dim=(0, 1)) * (on_object | answered)
    spread = spread * torch.where(answered, _ANSWERED_WIDTH, 1)
    return Linear(probe.weight / spread[:, None], (probe.bias - mean) / spread), trust
