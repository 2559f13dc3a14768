"""The linear probe: of objects and parts on patches, and of concepts on pooled features."""

from collections.abc import Hashable, Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import positions
from .classifiers import Linear
from .state import Fitted


class LinearProbe(Fitted):
    """One linear function of frozen features for each name. It gives 0 for any other name.

    A name is a string or a tuple of strings.
    """

    weight: Tensor  # (T, D)
    bias: Tensor  # (T,)

    def __init__(self) -> None:
        super().__init__("weight", "bias")

    @property
    def names(self) -> list[Hashable]:
        return [name if isinstance(name, str) else tuple(name) for name in self.meta.value or ()]

    def knows(self, names: Iterable[Hashable]) -> Tensor:
        """(Q,) true for each of the names that has a function."""
        return (positions(names, self.names) >= 0).to(self.bias.device)

    def select(self, names: Iterable[Hashable], channels: int) -> Linear:
        """Give the (Q, channels) weight and (Q,) bias of the names."""
        rows = positions(names, self.names).to(self.bias.device)
        weight = self.weight.view(len(self.bias), channels)
        return Linear(F.pad(weight, (0, 0, 0, 1))[rows], F.pad(self.bias, (0, 1))[rows])

    def forward(self, features: Tensor, names: Iterable[Hashable] | None = None) -> Tensor:
        """Turn (N, D, h, w) features into (N, Q, h, w) values for the names, by default all."""
        weight, bias = self.select(self.names if names is None else names, features.shape[1])
        return F.conv2d(features, weight[..., None, None], bias)

    def assign(self, names: Sequence[Hashable], linear: Linear) -> None:
        """Hold just these Q names, with a (Q, D) weight and a (Q,) bias."""
        self.store(list(names) or None, weight=linear.weight, bias=linear.bias)

    def update(self, names: Sequence[Hashable], linear: Linear) -> None:
        """Add or replace these names, and keep the others."""
        kept = [name for name in self.names if name not in names]
        pairs = zip(self.select(kept, linear.weight.shape[1]), linear, strict=True)
        self.assign([*kept, *names], Linear(*(torch.cat([old.cpu(), new]) for old, new in pairs)))

    def discard(self, name: Hashable) -> None:
        kept = [other for other in self.names if other != name]
        self.assign(kept, self.select(kept, self.weight.shape[-1]))
