"""The linear rule from concept scores to classes, and finding either by name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.names import name_key, nearest_names
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError

VISIBLE_FROM = 0.5
"""A part whose visibility is below this is reported as not visible."""


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """From concept scores to classes: `logits = weight @ scores + bias`, in float64.

    Attributes:
        classes: The C names. Two classes may have one name.
        weight: (C, K).
        bias: (C,).
        trained: False when the weights were taken from a concept tree.
        labels: (C,) each class's number among its tree's objects. By default 0 to C - 1.
        ordinary: (K,) the scores of an ordinary photo: their mean in training. By default 0.
        shared: (K,) the weight that all classes have in common, so tells none apart. By default 0.
        threshold: A photo of lower familiarity is none of the classes. None if no photo is.
        shift: (C,) the part of `bias` that sensitivities put there. By default 0.
    """

    classes: tuple[str, ...]
    weight: NDArray[np.float64]
    bias: NDArray[np.float64]
    trained: bool = True
    labels: Sequence[int] = ()
    ordinary: NDArray[np.float64] = field(default_factory=lambda: np.zeros(()))
    shared: NDArray[np.float64] = field(default_factory=lambda: np.zeros(()))
    threshold: float | None = None
    shift: NDArray[np.float64] = field(default_factory=lambda: np.zeros(()))

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))
        object.__setattr__(self, "labels", list(self.labels or range(len(self.classes))))
        object.__setattr__(self, "weight", np.ascontiguousarray(self.weight, dtype=np.float64))
        object.__setattr__(self, "bias", np.ascontiguousarray(self.bias, dtype=np.float64))
        check_array("weight", self.weight, (len(self.classes), None))
        check_array("bias", self.bias, (len(self.classes),))
        for name in ("ordinary", "shared"):
            object.__setattr__(self, name, np.zeros(self.weight.shape[1]) + getattr(self, name))
        object.__setattr__(self, "shift", np.zeros(len(self.classes)) + self.shift)

    def logits(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """(C,) from one object's (K,) scores, or (N, C) from (N, K)."""
        if scores.ndim > 1:
            return scores @ self.weight.T + self.bias
        # A matrix product rounds in another order, and contributions must sum to the last bit.
        return (self.weight * scores).sum(axis=1) + self.bias

    def probabilities(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """The softmax of `logits(scores)`."""
        logits = self.logits(scores)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def evidence(self, scores: NDArray[np.float64], label: int) -> NDArray[np.float64]:
        """(K,) what each score adds to a class, over an ordinary photo and the other classes."""
        return (self.weight[label] - self.shared) * (scores - self.ordinary)

    def index(self, cls: str | int) -> int:
        """The number of a class, given by name or by number."""
        if not isinstance(cls, str):
            if not 0 <= cls < len(self.classes):
                raise UserError(f"There is no class {cls}. Use 0 to {len(self.classes) - 1}.")
            return int(cls)
        return find_class(self.classes, cls)


def find_class(classes: Sequence[str], name: str) -> int:
    """The number of the class of this name, in any case and spacing."""
    found = _matches(name, classes, "class")
    if len(found) > 1:
        raise UserError(
            f"{len(found)} classes are named {name!r}. "
            f"Give one by its number: {', '.join(map(str, found))}."
        )
    return found[0]


def shared_weight(weight: NDArray[np.float64], owned: NDArray[np.bool_]) -> NDArray[np.float64]:
    """(K,) the mean of (C, K) weights, kept between those of a concept's owners and the others'.

    So where the weights keep the tree's signs, the evidence does too.
    """
    low, high = np.where(owned, -np.inf, weight).max(0), np.where(owned, weight, np.inf).min(0)
    return np.where(low <= high, weight.mean(axis=0).clip(low, high), weight.mean(axis=0))


def find_concept(tree: ConceptTree, name: str) -> int:
    """The number of the concept named `part: attribute`, in any case and spacing.

    >>> from oacbm_mm.concepts.tree import Row
    >>> find_concept(ConceptTree([Row("van", "door"), Row("van", "wheel", "black")]), "Wheel:black")
    1
    """
    names = [concept.name for concept in tree.concepts]
    found = _matches(name, names, "concept")
    if len(found) > 1:
        raise UserError(
            f"{name!r} could be {' or '.join(repr(names[i]) for i in found)}. "
            f"Write it exactly as in {tree.source}."
        )
    return found[0]


def _matches(name: str, choices: Sequence[str], kind: str) -> list[int]:
    """Where `name` stands in `choices`: as typed if it does, or else in any case and spacing."""
    found = [index for index, choice in enumerate(choices) if choice == name]
    if not found:
        key = _key(name)
        found = [index for index, choice in enumerate(choices) if _key(choice) == key]
    if not found:
        nearest = ", ".join(map(repr, nearest_names(name, choices)))
        raise UserError(f"There is no {kind} named {name!r}. The nearest names are {nearest}.")
    return found


def _key(name: str) -> str:
    return name_key(name.replace(":", " : "))


def check_array(name: str, array: NDArray[Any], shape: tuple[int | None, ...]) -> None:
    """`None` in `shape` stands for any length."""
    if array.ndim != len(shape) or any(
        want not in (None, found) for want, found in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} has the shape {array.shape}, not {shape}.")
    if not np.isfinite(array).all():
        raise UserError(f"{name} holds NaN or infinity. Check that the model's training converged.")
