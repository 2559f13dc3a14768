"""A head's operating point: sensitivities, which move biases, and the share that is rejected."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError, listed
from oacbm_mm.models.heads.base import BaseHead
from oacbm_mm.models.heads.conformal import HeldOut, bias_shifts, promised
from oacbm_mm.models.heads.transfer import Weights, worst_margins
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.operating_point import (
    ClassPoint,
    OperatingPoint,
    Percent,
    Rates,
    checked_reject,
    checked_sensitivities,
)
from oacbm_mm.structures.rule import find_class


class OperatingHead(BaseHead):
    """A head that chooses its operating point on the training photos that it keeps.

    The layers stay as they were fitted. `sensitivities.meta` holds what was "asked", as pairs of a
    seen class's number and a percentage, and for each layer that has been used its "shifts": one
    for each pair, or None where it is not applied. An edit drops them, and they are chosen again.
    """

    _at_fitting: tuple[dict[str, float | None], float | None] = {}, None
    _refit: tuple[str, Any, Tensor] | None = None

    @property
    def _seen(self) -> ConceptTree:
        assert self.trained.tree is not None
        return self.trained.tree.seen()

    def _fit_layer(self, name: str, examples: Examples) -> tuple[Weights, Tensor]:
        raise NotImplementedError

    def ask_at_fitting(
        self, sensitivity: Mapping[str, Percent | None] | None, reject: Percent | None
    ) -> None:
        """Name the operating point that each fit will choose. A checkpoint brings its own."""
        self._at_fitting = checked_sensitivities(sensitivity), checked_reject(reject)

    def start_training(self, tree: ConceptTree) -> None:
        by_label(self._at_fitting[0], tree)  # A wrong name must fail before the work.
        self.sensitivities.clear()
        super().start_training(tree)

    def choose_after_fitting(self) -> None:
        """Choose what `ask_at_fitting` named. What cannot hold is no reason to lose the fit."""
        sensitivity, reject = self._at_fitting
        asked = _updated({}, by_label(sensitivity, self._seen))
        if dropped := [self._seen.objects[label] for label in self._asked if label not in asked]:
            _warn(f"The head is fitted anew, and has no sensitivity for {listed(dropped)} now.")
        self._ask(asked)
        if reject is not None and not self.familiarity.can_reject(reject):
            _warn("No photo could be held out, so the share to reject stays the default.")
        else:
            self.familiarity.set_reject(reject)

    def set_sensitivity(self, sensitivity: Mapping[str, Percent | None]) -> None:
        """Ask for these classes' sensitivities, or for none. Other classes keep theirs."""
        checked = checked_sensitivities(sensitivity)
        if self.trained.tree is None or not self.kept.is_fitted:
            raise UserError(NOT_CALIBRATED)
        changes = by_label(checked, self.trained.tree)
        asked, held = _updated(self._asked, changes), self._held_out()
        shifts = _granted(held, asked)
        for label in asked.keys() & changes.keys() - shifts.keys():
            raise UserError(self._refusal(held, label, asked, shifts))
        self._store(asked, {self.chosen: list(map(shifts.get, asked))})

    def kept_rates(self) -> dict[str, Rates]:
        """Give each class's out-of-fold rates at the operating point, by id, if photos are kept."""
        if self.trained.tree is None or not self.kept.is_fitted:
            return {}
        held = self._held_out()
        predicted = (held.logits + self.shifts().numpy()).argmax(axis=1)
        ids = enumerate(self._seen.object_ids)
        return {key: Rates.of(held.labels == label, predicted == label) for label, key in ids}

    def operating_point(self) -> OperatingPoint:
        """Describe what was asked for, and what it reaches out of fold."""
        points = []
        if self._asked:
            held, rates, tree = self._held_out(), self.kept_rates(), self._seen
            plain, shifts = held.logits.argmax(axis=1), self._layer_shifts()
            for label, percent in self._asked.items():
                key, groups = tree.object_ids[label], held.counts(label)[1]
                point = ClassPoint(
                    name=tree.objects[label],
                    id=key,
                    asked=percent,
                    promised=promised(percent, groups) if label in shifts else None,
                    shift=shifts.get(label, 0.0),
                    groups=groups,
                    reached=rates[key],
                    unshifted=Rates.of(held.labels == label, plain == label),
                )
                points.append(point)
        return OperatingPoint(tuple(points), self.familiarity.rejection())

    def shifts(self) -> Tensor:
        shifts = super().shifts()
        for label, shift in self._layer_shifts().items():
            shifts[label] = shift
        return shifts

    def switch(self, part: str, attribute: str, on: bool) -> None:
        super().switch(part, attribute, on)
        self._ask(self._asked)

    def adopt(self, tree: ConceptTree, photos: Examples | None = None) -> None:
        before, match = self.trained.tree, self._match(tree.seen())
        super().adopt(tree, photos)
        assert before is not None and match is not None
        moved, asked = dict(zip(match.rows.tolist(), match.labels, strict=True)), self._asked
        self._ask({moved[label]: percent for label, percent in asked.items() if label in moved})
        for label in asked.keys() - moved.keys():
            name = before.seen().objects[label]
            _warn(f"{name} is gone, and so is its sensitivity of {asked[label]:g}%.")

    @property
    def _asked(self) -> dict[int, float]:
        return dict(self.sensitivities.meta.value["asked"]) if self.sensitivities.is_fitted else {}

    def _store(self, asked: Mapping[int, float], shifts: Mapping[str, Any]) -> None:
        meta = {"asked": list(asked.items()), "shifts": shifts}
        self.sensitivities.store(meta if asked else None)

    def _ask(self, asked: Mapping[int, float]) -> None:
        """Drop every layer's shifts, and choose this layer's now, so that a checkpoint has them."""
        self._store(asked, {})
        self._layer_shifts()

    def _layer_shifts(self) -> dict[int, float]:
        """Give the shift of each class whose sensitivity is applied, choosing them if need be."""
        if not (asked := self._asked):
            return {}
        stored = self.sensitivities.meta.value["shifts"]
        if self.chosen not in stored:
            held = self._held_out()
            shifts = _granted(held, asked)
            self._store(asked, stored := stored | {self.chosen: list(map(shifts.get, asked))})
            for label in asked.keys() - shifts.keys():
                _warn(f"{self._refusal(held, label, asked, shifts)} Until then it is not applied.")
        pairs = zip(asked, stored[self.chosen], strict=True)
        return {label: shift for label, shift in pairs if shift is not None}

    @torch.no_grad()
    def _held_out(self) -> HeldOut:
        """Score the kept photos with the layer as edited, but as if it had not been fitted on them.

        A concept that training never measured is taken to do its worst.
        """
        kept, tree = self.kept.examples, self._seen
        if kept is None or kept.groups is None:
            nothing = np.zeros(0, dtype=np.int64)
            return HeldOut(np.zeros((0, len(tree.objects))), nothing, nothing)
        weights = self.layer.weights()
        weights = replace(weights, weight=weights.weight * self.allowed(tree) * self.readable(tree))
        margins = worst_margins(weights, kept.scores.under(self.readout), kept.labels)
        logits = -margins.scatter(1, kept.labels[:, None], 0) - self._optimism(kept)
        return HeldOut(logits.double().numpy(), kept.labels.numpy(), kept.groups.numpy())

    def _optimism(self, kept: Examples) -> Tensor:
        """(n, C) a fresh fit's logits on the kept photos, less its out-of-fold ones.

        Taken from an unedited layer that was fitted on just these photos, it leaves the latter.
        """
        meta = self.kept.meta.value
        if not (self._refit and self._refit[0] == self.chosen and self._refit[1] is meta):
            gaps = torch.zeros(len(kept.labels), 1)
            if len(kept.labels.unique()) > 1:
                weights, held_out = self._fit_layer(self.chosen, kept)
                centred = kept.scores.under(self.readout) * self.readable(self._seen) - weights.mean
                gaps = F.linear(centred, weights.weight, weights.bias) - held_out
            self._refit = self.chosen, meta, gaps.where(gaps.isfinite(), 0)
        return self._refit[2]

    def _refusal(
        self, held: HeldOut, label: int, asked: Mapping[int, float], granted: Mapping[int, float]
    ) -> str:
        """Say why this class's sensitivity is not among the granted, and what would be."""
        names, others = self._seen.objects, {other: asked[other] for other in granted}
        start = f"A sensitivity of {asked[label]:g}% for {names[label]}"
        if not _has_photos(held, label):
            return (
                f"{start} is chosen on training photos of that class and of another, and the model "
                "keeps none. Give it photos, and fit again."
            )
        low, high = 0, int(np.ceil(asked[label]))
        while high - low > 1:
            middle = (low + high) // 2
            holds = bias_shifts(held, others | {label: middle}) is not None
            low, high = (middle, high) if holds else (low, middle)
        rivals = listed([f"{percent:g}% for {names[other]}" for other, percent in others.items()])
        lower = f"Ask for {low}% or less, or lower" if low > 1 else "Lower"
        return (
            f"{start} cannot hold together with {rivals}: the model confuses their photos. "
            f"{lower} another class's."
        )


NOT_CALIBRATED = (
    "This model keeps no scores of training photos to choose an operating point on. "
    "Fit it again with `oacbm fit`, and leave it calibrated."
)


def by_label(asked: Mapping[str, float | None], tree: ConceptTree) -> dict[int, float | None]:
    """Number each class among the seen ones, by its name or id, or refuse it."""
    seen, found = tree.seen(), {}
    for name, percent in asked.items():
        if (key := match_objects([name], tree)[0]) not in tree.object_index:
            twins = [
                key for key, own in zip(tree.object_ids, tree.objects, strict=True) if own == name
            ]
            if twins:
                raise UserError(f"Several classes are named {name!r}. Give an id: {listed(twins)}.")
            if not tree.objects:
                raise UserError(f"{tree.source} has no classes. Leave out the sensitivity.")
            key = tree.object_ids[find_class(tree.objects, name)]
        if key not in seen.object_index:
            raise UserError(
                f"{tree.source} marks {name!r} as unseen. Name a class that is trained."
            )
        if (label := seen.object_index[key]) in found:
            raise UserError(f"{seen.objects[label]} is given two sensitivities. Give it one.")
        found[label] = percent
    return found


def _updated(asked: Mapping[int, float], changes: Mapping[int, float | None]) -> dict[int, float]:
    """Put the changed classes last, so that they give way to those that were asked for before."""
    kept = {label: percent for label, percent in asked.items() if label not in changes}
    return kept | {label: percent for label, percent in changes.items() if percent is not None}


def _has_photos(held: HeldOut, label: int) -> bool:
    return 0 < held.counts(label)[0] < len(held.labels)


def _granted(held: HeldOut, asked: Mapping[int, float]) -> dict[int, float]:
    """Give the shifts of all classes, or else of each that can hold with those before it."""
    granted = {label: percent for label, percent in asked.items() if _has_photos(held, label)}
    shifts: NDArray[np.float64] | None = bias_shifts(held, granted)
    if shifts is None:
        wanted, granted = granted, {}
        for label, percent in wanted.items():
            if (more := bias_shifts(held, granted | {label: percent})) is not None:
                granted[label], shifts = percent, more
    return {} if shifts is None else {label: float(shifts[label]) for label in granted}


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
