"""How like a known class a photo is. Axes: n photos, C classes, K concepts, D features."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.classifiers import folds
from oacbm_mm.layers.discriminant import class_means, covariance
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.heads.conformal import conformal_rank, promised
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import Grounding
from oacbm_mm.structures.operating_point import Rejection

REJECTED = 0.03
"""At most this share of the training photos, out of fold, lies under the default threshold."""
_FAR, _FAR_MARGIN = 0.01, 0.75  # The quantile of the Euclidean ratios, and the share of it.
_FOLDS, _PRIOR_PHOTOS = 8, 3
_MAX_WIDTH = 256  # More concepts are projected to this many, so that size grows only with K.
_TINY = 1e-4


def _local(features: Tensor) -> Tensor:
    """(n, D) those of `Familiarity.features` that lie under the maps."""
    return features[:, 0] if features.ndim == 3 else features


def _overall(features: Tensor) -> Tensor:
    """(n, D) those that tell the domain."""
    return features[:, 1] if features.ndim == 3 else features


class _Space(NamedTuple):
    """Where the classes lie.

    Attributes:
        centre: (K + D,) the mean scores and features.
        whitening: (K, W) of the scores' covariance within classes.
        means: (C, W + D) of `directions`. Zeros for a class with no photos.
        anchors: (C, D) the mean features. Zeros likewise.
    """

    centre: Tensor
    whitening: Tensor
    means: Tensor
    anchors: Tensor

    @classmethod
    def fit(cls, scores: Tensor, features: Tensor, labels: Tensor, classes: int) -> "_Space":
        centre, axes = torch.cat([scores, _local(features)], dim=1).mean(dim=0), None
        residuals = scores - class_means(scores, labels, classes)[labels]
        if scores.shape[1] > _MAX_WIDTH:
            axes = torch.linalg.svd(scores - scores.mean(dim=0), full_matrices=False)[2]
            residuals = residuals @ (axes := axes[:_MAX_WIDTH].T)
        whitening = torch.linalg.inv(torch.linalg.cholesky(covariance(residuals))).T
        anchors = class_means(_overall(features), labels, classes)
        space = cls(centre, whitening if axes is None else axes @ whitening, anchors, anchors)
        return space._replace(
            means=class_means(space.directions(scores, features), labels, classes)
        )

    def directions(self, scores: Tensor, features: Tensor) -> Tensor:
        """(n, W + D) unit vectors: half the whitened scores and half the features, both centred."""
        features = _local(features)
        centres = self.centre.split([scores.shape[1], features.shape[1]])
        halves = (scores - centres[0]) @ self.whitening, features - centres[1]
        return torch.cat([F.normalize(half) for half in halves], dim=1) / 2**0.5

    def distances(self, scores: Tensor, features: Tensor) -> Tensor:
        """(2, n, C) the cosine distances of the directions, and the features' squared distances."""
        cosine = 1 - self.directions(scores, features) @ F.normalize(self.means).T
        overall, anchors = _overall(features), self.anchors  # ONNX has no `cdist`.
        squared = overall.square().sum(1, True) - 2 * overall @ anchors.T + anchors.square().sum(1)
        both = torch.stack([cosine.clamp(min=1e-3), squared.clamp(min=_TINY)])
        return both.masked_fill(~self.anchors.any(dim=1), torch.inf)


class Familiarity(Fitted):
    """A class's usual distance from its mean photo, over this photo's. At 1 a photo is typical.

    There are two distances, and the worse one counts. A cosine's tells close kinds apart, such as a
    new species from the known ones, but it sees only a direction. The Euclidean distance of the
    features from the nearest class tells a photo of another domain. `_Space` describes the buffers.
    It is fitted on the CPU, and measures on the device of its inputs.

    `meta` holds the "concepts", the two ratios' "threshold" and "far" limit, the "usual" cosine
    distance, and that "between" a photo and the next class. A percentage under "reject" replaces
    that threshold by one of `held_out`, whose photos are of so many "groups".
    """

    centre: Tensor
    whitening: Tensor
    means: Tensor
    anchors: Tensor
    distances: Tensor  # (C,) each class's usual cosine distance.
    radii: Tensor  # (C,) its usual squared distance.
    held_out: Tensor  # (n,) the training photos' out-of-fold familiarity, in rising order.

    def __init__(self) -> None:
        super().__init__(*_Space._fields, "distances", "radii", "held_out")
        self._latest: tuple[ConceptTree, Any, Tensor] | None = None

    @property
    def _space(self) -> _Space:
        return _Space(*(getattr(self, name) for name in _Space._fields))

    def _columns(self, tree: ConceptTree) -> Tensor:
        if not (self._latest and self._latest[0] is tree and self._latest[1] is self.meta.value):
            keys, meta = (concept.key for concept in tree.concepts), self.meta.value
            self._latest = tree, meta, positions(map(tuple, meta["concepts"]), keys)
        return self._latest[2]

    def _known_scores(self, scores: Tensor, tree: ConceptTree) -> Tensor:
        """Put (n, K) scores in the order of fitting. A concept that the tree lacks has its mean."""
        columns = self._columns(tree).to(scores.device)
        return scores[:, columns].where(columns >= 0, self.centre[: len(columns)].to(scores))

    def threshold(self, tree: ConceptTree) -> float | None:
        """None before fitting, with rejection off, and for a tree that lacks half its concepts."""
        if not self.is_fitted or (self._columns(tree) >= 0).float().mean() < 0.5:
            return None
        return self._threshold()

    def _threshold(self) -> float | None:
        meta, photos = self.meta.value, len(self.held_out)
        if not meta["reject"]:
            return meta["threshold"] if meta["reject"] is None else None
        passing = conformal_rank(100 - meta["reject"], photos, meta["groups"])
        if passing > photos:  # Too few to promise it, so it stays well under them all.
            return min(meta["threshold"], self.held_out[0].item())
        return self.held_out[photos - passing].item()

    def can_reject(self, percent: float | None) -> bool:
        """Tell whether `set_reject` has what it needs for this percentage."""
        return not percent or len(self.held_out) > 0

    def set_reject(self, percent: float | None) -> None:
        """Let this share of known photos lie under the threshold. None is the default."""
        if not self.can_reject(percent):
            raise UserError(
                "This model keeps no out-of-fold familiarity to choose a share on. Fit it again "
                "with `oacbm fit`, or give 0 to turn rejection off."
            )
        if self.is_fitted:
            self.store(self.meta.value | {"reject": percent})

    def rejection(self) -> Rejection | None:
        """Describe the threshold, once it is fitted."""
        if not self.is_fitted:
            return None
        asked, groups, photos = (
            self.meta.value["reject"],
            self.meta.value["groups"],
            len(self.held_out),
        )
        threshold, most = self._threshold(), asked
        if asked and (passing := promised(100 - asked, groups)) < 100 - asked:
            most = 100 - passing
        reached = 100 * int((self.held_out < (threshold or 0)).sum()) / photos if photos else None
        return Rejection(asked, most, threshold, reached, photos, groups)

    def features(self, grounding: Grounding) -> Tensor:
        """(N, D) the mean of the features under the maps of the concepts that it knows.

        A defect's map covers a few patches, which say little of the domain. So where a class is
        defined by absence it is (N, 2, D), with the mean over the object as the second.
        """
        parts, surface = grounding.parts, grounding.vocabulary.tree.by_absence.any()
        maps_of = parts.concept_to_map
        known = torch.ones_like(maps_of, dtype=parts.presence.dtype)
        if self.is_fitted:
            surface = self.meta.value.get("surface", False)
            columns = self._columns(grounding.vocabulary.tree).to(known.device)
            maps_of, known = maps_of[columns], (columns >= 0).to(known)
        used = torch.zeros_like(parts.presence[0]).scatter_add(0, maps_of, known) > 0
        maps, presence = parts.maps, parts.presence * used
        weights = maps * (presence / maps.sum(dim=(2, 3)).clamp(min=1e-12))[..., None, None]
        weights = weights.sum(dim=1, keepdim=True)
        weights = torch.cat([weights, grounding.objects.masks], dim=1) if surface else weights
        pooled = pool_features(grounding.features.frozen, weights).float()
        return F.normalize(pooled if surface else pooled[:, 0], dim=-1)

    def forward(self, scores: Tensor, features: Tensor, rows: Tensor, tree: ConceptTree) -> Tensor:
        """Give the (N,) familiarity of (N, K) patch scores and (N, D) `features`.

        Args:
            rows: (N,) each object's class here, or -1 for one that was never shown.
        """
        distances = self._space.distances(self._known_scores(scores, tree), features)
        return self._worse(*self._ratios(distances, rows))

    def _worse(self, near: Tensor, far: Tensor) -> Tensor:
        return near.minimum(far * self.meta.value["threshold"] / self.meta.value["far"])

    def _ratios(self, distances: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        (cosine, squared), rows = distances, rows.to(distances.device)
        objects = torch.arange(rows.shape[0], device=rows.device)
        shown = (rows >= 0) & cosine[objects, rows].isfinite()
        # With no photo of its class, it need only be as near as one known class is to the next.
        nearest = self.meta.value["between"] / cosine.amin(dim=1)
        near = (self.distances.to(cosine)[rows] / cosine[objects, rows]).where(shown, nearest)
        return near, (self.radii.to(squared) / squared).amax(dim=1)

    def fit(self, examples: Examples, predicted: Tensor, tree: ConceptTree) -> None:
        """Learn from n photos, whose (n,) out-of-fold classes are `predicted`."""
        data, classes = (examples.scores.patch, examples.features), len(tree.objects)
        labels, groups = examples.labels, examples.groups
        space = _Space.fit(*data, labels, classes)
        distances, held_out = space.distances(*data), torch.zeros_like(labels, dtype=torch.bool)
        for held in folds(labels, groups, _FOLDS):
            scores, features = (x[~held] for x in data)
            rest = _Space.fit(scores, features, labels[~held], classes)
            distances[:, held], held_out[held] = rest.distances(*(x[held] for x in data)), True
        to_own = distances[:, torch.arange(len(labels)), labels]
        between = distances.scatter(2, labels.expand(2, -1)[..., None], torch.inf).amin(dim=2)
        usual = (to_own[:, held_out] if held_out.any() else between).mean(dim=1)
        each = [_usual(to_own[:, held_out & (labels == c)], usual) for c in range(classes)]
        meta: dict[str, Any] = {"concepts": [concept.key for concept in tree.concepts]}
        meta |= {"surface": examples.features.ndim == 3}
        meta |= {"usual": usual[0].item(), "between": between[0].mean().item()}
        cosine, radii = torch.stack(each).T
        self.store(meta, **space._asdict(), distances=cosine, radii=radii)
        near, far = (x[held_out] for x in self._ratios(distances, predicted))
        # The fewer distinct photos there are, the less of their class's range they show.
        margin = 1 - (len(labels) if groups is None else len(groups.unique())) ** -0.5
        meta["threshold"] = margin * _low_quantile(near, REJECTED)
        self.store(meta | {"far": margin * _FAR_MARGIN * _low_quantile(far, _FAR)})
        distinct = len(near) if groups is None else len(groups[held_out].unique())
        meta = self.meta.value | {"reject": None, "groups": distinct}
        self.store(meta, held_out=self._worse(near, far).sort()[0])

    def adopt(self, rows: Tensor, photos: Examples | None, tree: ConceptTree) -> None:
        """Keep the classes of these rows, where -1 is a new one, and learn those of `photos`."""
        space = _Space(*(values.cpu() for values in self._space))
        usual = torch.stack([self.distances, self.radii]).cpu()
        means, anchors = (x[rows] * (rows >= 0)[:, None] for x in (space.means, space.anchors))
        prior, usual = torch.tensor([self.meta.value["usual"], usual[1].mean()]), usual[:, rows]
        for label in () if photos is None else photos.labels.unique():
            assert photos is not None
            shown = photos[photos.labels == label]
            data = self._known_scores(shown.scores.patch, tree), shown.features
            both, count = (space.directions(*data), _overall(shown.features)), len(shown.labels)
            means[label], anchors[label] = (x.mean(dim=0) for x in both)
            others = [(x.sum(dim=0) - x) / max(count - 1, 1) for x in both]
            left_out = _Space(space.centre, space.whitening, *others).distances(*data)
            apart = left_out.diagonal(dim1=1, dim2=2)[:, : count * (count > 1)]
            # The fewer photos a mean has, the farther the next one will lie from it.
            usual[:, label] = _usual(apart, prior * (1 + 1 / count))
        if not anchors.any():  # No class that is left has a photo to compare with.
            return self.clear()
        self.store(
            self.meta.value, means=means, anchors=anchors, distances=usual[0], radii=usual[1]
        )


def _usual(distances: Tensor, prior: Tensor) -> Tensor:
    """Draw the means of (2, n) distances towards a (2,) prior."""
    return (distances.sum(dim=1) + _PRIOR_PHOTOS * prior) / (distances.shape[1] + _PRIOR_PHOTOS)


def _low_quantile(ratios: Tensor, share: float) -> float:
    """Give the ratio that a fresh photo falls under with about this chance (split conformal)."""
    return ratios.kthvalue(max(int(share * (len(ratios) + 1)), 1))[0].item() if len(ratios) else 1.0
