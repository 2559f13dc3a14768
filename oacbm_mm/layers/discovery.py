"""Finding objects and their parts across many photos, with no label on any pixel.

Weak hints are regressed on features that know what is alike, which keeps what the hints agree on
from photo to photo and drops the rest. Axes: n photos, P patches, G features, R parts.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .classifiers import Linear
from .ridge import Ridge

_PENALTY = 2e-3
_SHARPNESS = 5.0
_ON_OBJECT = 0.5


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

    def contrast(self, hints: Tensor) -> Tensor:
        """Keep how (n, P, R) hints vary within a photo, and from part to part.

        A photo's own level tells its class, and what all parts share tells the object.
        """
        total = self.weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
        hints = self.standard(hints - (hints * self.weights).sum(dim=1, keepdim=True) / total)
        return self.standard(hints - hints.mean(dim=-1, keepdim=True))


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


def find_parts(
    features: Tensor, masks: Tensor, by_name: Tensor, by_looks: list[Tensor]
) -> tuple[Linear, Tensor]:
    """Fit each part's map, in standard deviations over the objects.

    Args:
        features: (n, P, G).
        masks: (n, P, 1) the objects.
        by_name: (n, P, R) how well each patch fits each part's name.
        by_looks: Each (n, P, R): how well it fits the way that part looks in the photo's class.

    Returns:
        The probe, and (R,) trust: the correlation between the two kinds of hint, once denoised.
        It is 0 for a part whose hints mostly peak off the object, where no map can lie.
    """
    whole = PatchRegression(features, torch.ones_like(masks))
    anywhere = whole.denoised(torch.stack([*map(whole.contrast, [by_name, *by_looks])]).sum(0))
    on_object = masks[..., 0].gather(1, anywhere.argmax(dim=1)).mean(dim=0) >= _ON_OBJECT
    ridge = PatchRegression(features, masks + 1e-6)
    named = ridge.standard(ridge.denoised(ridge.contrast(by_name)))
    looks = ridge.standard(ridge.denoised(torch.stack([*map(ridge.contrast, by_looks)]).sum(0)))
    # One round of competition parts the neighbours. More rounds let a few parts take all.
    claims = (2 * ridge.standard(0.7 * named + looks)).softmax(dim=-1)
    probe = ridge.fit(ridge.standard(claims))
    mean, spread = ridge.moments(F.linear(features, *probe))
    trust = (named * looks * ridge.weights).sum(dim=(0, 1)) * on_object
    return Linear(probe.weight / spread[:, None], (probe.bias - mean) / spread), trust
