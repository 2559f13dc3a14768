"""How like a known class a photo is."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.discriminant import class_means, covariance
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.layers.state import Fitted
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import Grounding

REJECTED = 0.03
"""The share of the training photos that lie under the threshold, each left out in turn."""
_PRIOR_PHOTOS = 3


class Familiarity(Fitted):
    """A class's usual distance from its mean photo, over this photo's. At 1 a photo is typical.

    The distance is a cosine's, half in the whitened scores and half in the features that they were
    read from. Both are on the CPU, as are the results.
    """

    centre: Tensor  # (K + D,)
    whitening: Tensor  # (K, K)
    means: Tensor  # (C, K + D), zeros for a class with no photos.
    distances: Tensor  # (C,)

    def __init__(self) -> None:
        super().__init__("centre", "whitening", "means", "distances")
        self._latest: tuple[ConceptTree, Any, Tensor] | None = None

    def _columns(self, tree: ConceptTree) -> Tensor:
        if not (self._latest and self._latest[0] is tree and self._latest[1] is self.meta.value):
            keys, meta = (concept.key for concept in tree.concepts), self.meta.value
            self._latest = tree, meta, positions(map(tuple, meta["concepts"]), keys)
        return self._latest[2]

    def threshold(self, tree: ConceptTree) -> float | None:
        """None before fitting, and for a tree that lacks half of the concepts that it knows."""
        if not self.is_fitted or (self._columns(tree) >= 0).float().mean() < 0.5:
            return None
        return self.meta.value["threshold"]

    def features(self, grounding: Grounding) -> Tensor:
        """(N, D) the mean of the features under the maps of the concepts that it knows."""
        parts = grounding.parts
        among = parts.concept_to_map
        if self.is_fitted:
            columns = self._columns(grounding.vocabulary.tree)
            among = among[columns[columns >= 0].to(among.device)]
        maps, presence = (values[:, among.unique()] for values in (parts.maps, parts.presence))
        weights = maps * (presence / (maps.sum(dim=(2, 3)) + 1e-12))[..., None, None]
        pooled = pool_features(grounding.features.frozen, weights.sum(dim=1, keepdim=True))
        return F.normalize(pooled[:, 0].float(), dim=1).cpu()

    def _vectors(self, scores: Tensor, features: Tensor, tree: ConceptTree) -> Tensor:
        columns = self._columns(tree)
        centred = torch.cat([scores[:, columns], features], dim=1) - self.centre.cpu()
        scores, features = centred.split([len(columns), features.shape[1]], dim=1)
        halves = (scores * (columns >= 0)) @ self.whitening.cpu(), features
        return torch.cat([F.normalize(half) for half in halves], dim=1) / 2**0.5

    def forward(self, grounding: Grounding, rows: Tensor) -> Tensor:
        """(N,) for each object's class: its row here, or -1 for one that was never shown."""
        scores, tree = grounding.scores.patch.float().cpu(), grounding.vocabulary.tree
        vectors, means = self._vectors(scores, self.features(grounding), tree), self.means.cpu()
        distances = (1 - vectors @ F.normalize(means).T).clamp(min=1e-3)
        own = self.distances.cpu()[rows] / distances[torch.arange(len(rows)), rows]
        # With no photo of its class, it need only be as near as one known class is to the next.
        stranger = self.meta.value["between"] / distances.amin(dim=1)
        return torch.where((rows >= 0) & means[rows].any(dim=1), own, stranger)

    def fit(self, scores: Tensor, features: Tensor, labels: Tensor, tree: ConceptTree) -> None:
        """Learn from n photos' (n, K) patch scores, (n, D) `features` and classes."""
        noise = covariance(scores - class_means(scores, labels, len(tree.objects))[labels])
        meta: dict[str, Any] = {"concepts": [concept.key for concept in tree.concepts]}
        whitening = torch.linalg.inv(torch.linalg.cholesky(noise)).T
        centre = torch.cat([scores, features], dim=1).mean(dim=0)
        self.store(meta, centre=centre, whitening=whitening)
        vectors = self._vectors(scores, features, tree)
        means = class_means(vectors, labels, len(tree.objects))
        own = _left_out(vectors, means[labels], labels.bincount()[labels])
        meta["usual"] = own.mean().item()
        usual = [_usual(own[labels == label], meta["usual"]) for label in range(len(means))]
        others = (1 - vectors @ F.normalize(means).T).scatter(1, labels[:, None], 2)
        meta["between"] = others.amin(dim=1).mean().item()
        meta["threshold"] = (torch.stack(usual)[labels] / own).quantile(REJECTED).item()
        self.store(meta, means=means, distances=torch.stack(usual))

    def adopt(self, rows: Tensor, photos: Examples | None, tree: ConceptTree) -> None:
        """Keep the classes of these rows, where -1 is a new one, and learn those of `photos`."""
        means, distances = self.means.cpu()[rows] * (rows >= 0)[:, None], self.distances.cpu()[rows]
        if photos is not None:
            vectors = self._vectors(photos.scores.patch, photos.features, tree)
            for label, count in zip(*photos.labels.unique(return_counts=True), strict=True):
                own = vectors[photos.labels == label]
                means[label] = own.mean(dim=0)
                # The fewer photos a mean has, the farther the next one will lie from it.
                prior = self.meta.value["usual"] * (1 + 1 / len(own))
                apart = _left_out(own, means[label], count[None]) if count > 1 else torch.empty(0)
                distances[label] = _usual(apart, prior)
        self.store(self.meta.value, means=means, distances=distances)


def _left_out(vectors: Tensor, means: Tensor, counts: Tensor) -> Tensor:
    """(n,) each vector's distance from the mean of the others of its class."""
    others = F.normalize(means * counts[:, None] - vectors, eps=1e-4)
    return (1 - (vectors * others).sum(dim=1)).clamp(min=1e-3)


def _usual(distances: Tensor, prior: float) -> Tensor:
    return (distances.sum() + _PRIOR_PHOTOS * prior) / (len(distances) + _PRIOR_PHOTOS)
