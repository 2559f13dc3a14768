"""The training photos, as the stages that are fitted at once see them. All is on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.structures.grounding import ConceptScores

Batches = Callable[[str, int], Iterator[tuple[Tensor, list[Any]]]]
"""Given a progress bar's title and a limit, yields the inputs and samples of training photos."""


@dataclass(frozen=True, eq=False)
class PartReadings:
    """What a factorised reader takes from under the maps of N objects.

    Attributes:
        features: (N, R, D) the frozen features under each part's map.
        presence: (N, R).
        colours: (N, R, V) each colour's share of the pixels there.
    """

    features: Tensor
    presence: Tensor
    colours: Tensor

    def __getitem__(self, rows: slice) -> "PartReadings":
        return PartReadings(self.features[rows], self.presence[rows], self.colours[rows])

    @classmethod
    def cat(cls, batches: Sequence["PartReadings"]) -> "PartReadings":
        fields = zip(*(vars(one).values() for one in batches), strict=True)
        return cls(*(torch.cat([one.cpu() for one in field]) for field in fields))


@dataclass(frozen=True, eq=False)
class Targets:
    """What a reader should say of N objects.

    Attributes:
        values: (N, K) in 0..1.
        weights: (N, K) how far each can be believed: 0 where it is unknown.
        labels: (N,) each object's class, or -1.
    """

    values: Tensor
    weights: Tensor
    labels: Tensor


@dataclass(frozen=True, eq=False)
class Examples:
    """What a head learns from n photos.

    Attributes:
        features: (n, D) from `Familiarity.features`.
        labels: (n,) each one's class.
    """

    scores: ConceptScores
    features: Tensor
    labels: Tensor

    @classmethod
    def cat(cls, batches: Sequence["Examples"]) -> "Examples":
        rows = ((one.scores.patch, one.scores.cls, one.features, one.labels) for one in batches)
        patch, whole, features, labels = map(torch.cat, zip(*rows, strict=True))
        return cls(ConceptScores(patch, whole), features, labels)
