"""Why a photo got its class: concept scores, where they were seen, and an exact sum.

Axes: C classes, K concepts, R parts, N maps, h/w map cells.
"""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.explain.reasons import (
    NO_REASON,
    PRESENT_FROM,
    WHERE,
    Reason,
    can_be_reason,
    concept_states,
    concept_text,
    visible_concepts,
    words_for,
)
from oacbm_mm.structures.crop import OBJECT_ABOVE, Box, Crop, as_box
from oacbm_mm.structures.rule import VISIBLE_FROM, DecisionRule, check_array, find_concept

THUMBNAIL_SIDE = 448
"""The longest side of `Explanation.thumbnail`."""
UNTRAINED = "The class weights are untrained: they are taken from the concept tree."
NO_OBJECT = "No object was found in this photo, so do not rely on the scores."
JSON_VERSION = 1
TOP_CLASSES = 5
TOP_REASONS = 5
MAX_NAMED = 12
"""A note lists this many names, and counts the rest."""


class Comparison(NamedTuple):
    """Why one class and not another: `differences.sum() + bias` is `gap`, up to rounding.

    Attributes:
        cls: The name of the class that a positive number speaks for.
        other: The name of the class that a negative number speaks for.
        differences: (K,) each concept's contribution to `cls` less that to `other`.
        bias: The bias of `cls` less that of `other`.
        gap: The logit of `cls` less that of `other`.
    """

    cls: str
    other: str
    differences: NDArray[np.float64]
    bias: float
    gap: float


@dataclass(frozen=True, eq=False)
class Explanation:
    """One photo's concepts and, given a rule, the class that follows from them.

    Attributes:
        image: The photo's path as given.
        size: (width, height) of the upright photo.
        thumbnail: The upright photo in RGB, at most `THUMBNAIL_SIDE` pixels long.
        tree: The vocabulary, with K concepts and R parts.
        scores: (K,) in the tree's order; 0 is absent and 1 is present.
        maps: (N, h, w) in 0..1, over the whole photo, with the object mask multiplied in.
        map_of: (K,) the number of the map that shows each concept.
        object_mask: (h, w) in 0..1.
        visibility: (R,) in 0..1, each part's factor in the model's scores. See `visible`.
        rule: None when concepts were only grounded, with no classes.
        readout: How scores were pooled. Only under `patch` do they come from the maps alone.
        corrections: The scores that a user set, by concept name. `scores` already holds them.
        readable: (K,) false for a concept that the model cannot read. By default all true.
        extra_notes: Sentences about this photo, to add to `notes`.
        model_notes: Likewise, but true of every photo.
        doubtful_parts: The parts whose maps cannot be trusted.
        measured_familiarity: From a model that measures it. See `familiarity`.
        given_box: The object's box, if a proposer or the user gave one. See `box`.
        crop: The window in which the object was read, if that was not the whole photo.
        objects: Every object of the photo, this one included, if all were asked for.
        empty: No object was found, so the scores are those of the whole photo.
        kind_mask: Over `view`, all objects of its kind, if the mask head marked all and kept one.
    """

    image: str
    size: tuple[int, int]
    thumbnail: Image.Image = field(repr=False)
    tree: ConceptTree
    scores: NDArray[np.float64] = field(repr=False)
    maps: NDArray[np.floating[Any]] = field(repr=False)
    map_of: NDArray[np.int64] = field(repr=False)
    object_mask: NDArray[np.floating[Any]] = field(repr=False)
    visibility: NDArray[np.floating[Any]] = field(repr=False)
    rule: DecisionRule | None = field(default=None, repr=False)
    readout: str = "patch"
    corrections: Mapping[str, float] = field(default_factory=dict)
    extra_notes: tuple[str, ...] = ()
    doubtful_parts: tuple[str, ...] = ()
    measured_familiarity: float | None = None
    given_box: Box | None = None
    crop: Crop | None = field(default=None, repr=False)
    objects: tuple["Explanation", ...] | None = field(default=None, repr=False)
    empty: bool = False
    readable: NDArray[np.bool_] = field(default_factory=lambda: np.ones((), bool), repr=False)
    model_notes: tuple[str, ...] = ()
    kind_mask: NDArray[np.floating[Any]] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        count = len(self.tree.concepts)
        object.__setattr__(self, "scores", np.array(self.scores, dtype=np.float64))
        self.scores.flags.writeable = False
        if not np.ndim(self.readable):
            object.__setattr__(self, "readable", np.full(count, self.readable))
        object.__setattr__(self, "readable", np.array(self.readable, dtype=bool))
        for name, shape in (
            ("scores", (count,)),
            ("maps", (None, None, None)),
            ("map_of", (count,)),
            ("readable", (count,)),
            ("object_mask", (None, None)),
            ("visibility", (len(self.tree.parts),)),
        ):
            check_array(f"{self.image}: {name}", getattr(self, name), shape)
        if self.rule is not None and self.rule.weight.shape[1] != count:
            raise ValueError(f"The rule has {self.rule.weight.shape[1]} concepts, not {count}.")

    @property
    def _rule(self) -> DecisionRule:
        if self.rule is None:
            raise UserError(
                f"{self.image} was only grounded, so it has no class. Explain it with a model "
                "or a concept tree that has objects."
            )
        return self.rule

    @cached_property
    def logits(self) -> NDArray[np.float64]:
        """(C,) in the order of `rule.classes`."""
        return self._rule.logits(self.scores)

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """(C,) the softmax of `logits`."""
        return self._rule.probabilities(self.scores)

    @cached_property
    def label(self) -> int:
        """The number of the predicted class."""
        return int(self.logits.argmax())

    @property
    def prediction(self) -> str:
        return self._rule.classes[self.label]

    @property
    def logit(self) -> float:
        return float(self.logits[self.label])

    @property
    def bias(self) -> float:
        return float(self._rule.bias[self.label])

    @property
    def familiarity(self) -> float:
        """A number that is higher the more the photo is like a known class.

        It is 1 for a typical photo, and no correction moves it. A model that was not calibrated
        gives its largest logit instead.
        """
        return self.logit if self.measured_familiarity is None else self.measured_familiarity

    @property
    def unknown(self) -> bool:
        """Whether it is none of the classes. `prediction` still names the nearest."""
        if self.empty:
            return True
        return self._rule.threshold is not None and self.familiarity < self._rule.threshold

    def _label_of(self, cls: str | int | None) -> int:
        return self.label if cls is None else self._rule.index(cls)

    def contributions(self, cls: str | int | None = None) -> NDArray[np.float64]:
        """Weight times score. Their sum plus the class's bias is exactly its logit.

        Args:
            cls: A class name or number; by default the predicted class.

        Returns:
            (K,) in the tree's order.
        """
        return self._rule.weight[self._label_of(cls)] * self.scores

    def evidence(self, cls: str | int | None = None) -> NDArray[np.float64]:
        """What each concept adds to a class, over an average photo and the other classes.

        Their sum plus `baseline(cls)` is the class's logit.

        Args:
            cls: A class name or number; by default the predicted class.

        Returns:
            (K,) in the tree's order, in units of the logit.
        """
        return self._rule.evidence(self.scores, self._label_of(cls))

    def baseline(self, cls: str | int | None = None) -> float:
        """The rest of a logit: that of an average photo, and what counts for every class alike.

        Args:
            cls: A class name or number; by default the predicted class.

        Returns:
            The class's logit less the sum of `evidence(cls)`.
        """
        return float(self.logits[self._label_of(cls)] - self.evidence(cls).sum())

    def reasons(self, cls: str | int | None = None) -> list[Reason]:
        """The concepts that speak for a class by being there or not, the strongest first.

        Args:
            cls: A class name or number; by default the predicted class.

        Returns:
            A `Reason` for each readable concept whose positive evidence fits its state. An unknown
            photo has none, unless `cls` is given.
        """
        return list(self._reasons(cls))

    def _reasons(self, cls: str | int | None = None) -> Iterator[Reason]:
        if cls is None and self.unknown:
            return
        evidence, scores, states = self.evidence(cls), self.scores.tolist(), self.states
        for k in np.argsort(-evidence, kind="stable").tolist():
            if evidence[k] > 0 and can_be_reason(states[k], scores[k], self._rule.ordinary[k]):
                yield Reason(
                    k, self.text(k), float(evidence[k]), scores[k] < PRESENT_FROM, states[k]
                )

    @cached_property
    def top_reasons(self) -> tuple[Reason, ...]:
        """The first five of `reasons()`, which are those that files and the terminal give."""
        return tuple(islice(self._reasons(), TOP_REASONS))

    @property
    def no_reason(self) -> str | None:
        """Why `reasons()` is empty, as a sentence. None if it is not."""
        if self.unknown:
            return NO_REASON["unknown"]
        if not self.readable.any():
            return NO_REASON["unreadable"]
        return None if self.top_reasons else NO_REASON["none"]

    def versus(self, other: str | int, cls: str | int | None = None) -> Comparison:
        """Why `cls`, by default the predicted class, and not `other`.

        Args:
            other: A class name or number.
            cls: Likewise.

        Returns:
            The gap between their logits, split into (K,) `differences` and a bias.
        """
        rule, first, second = self._rule, self._label_of(cls), self._label_of(other)
        return Comparison(
            cls=rule.classes[first],
            other=rule.classes[second],
            differences=self.contributions(first) - self.contributions(second),
            bias=float(rule.bias[first] - rule.bias[second]),
            gap=float(self.logits[first] - self.logits[second]),
        )

    @cached_property
    def peaks(self) -> NDArray[np.float64]:
        """(K, 2) x, y of each concept's map's peak. (0, 0) is the first pixel's centre."""
        return self.view.peaks()[self.map_of]

    @property
    def view(self) -> Crop:
        """What the object was read in: its crop, or else the whole photo."""
        return self.crop or Crop((0, 0, *self.size), self.thumbnail, self.maps, self.object_mask)

    @cached_property
    def box(self) -> Box:
        """The object's x0, y0, x1, y1 in pixels of the upright photo.

        It is `given_box`, or else the extent of the object mask, or else the whole photo. On
        a surface that has a defect, known or not, it is the place of that.
        """
        if self.given_box is not None:
            return as_box(self.given_box)
        if self.tree.by_absence.any() and (self.object_mask > OBJECT_ABOVE).all():
            unknown = self.rule is not None and self.unknown
            maps = self.map_of if unknown else self.map_of[self.located]
            if len(maps) and (spot := self.view.spot(self.view.maps[maps].max(axis=0))):
                return spot
        extent = self.view.object_box() if self.object_found else None
        return extent or as_box((0, 0, *self.size))

    @property
    def main_number(self) -> int | None:
        """The place in `objects` of the one that this explains."""
        for number, other in enumerate(self.objects or ()):
            if other.box == self.box and np.array_equal(other.scores, self.scores):
                return number
        return None

    def placed(
        self,
        window: Sequence[int],
        size: tuple[int, int],
        thumbnail: Image.Image,
        box: Sequence[float] | None = None,
    ) -> "Explanation":
        """Turn the explanation of a crop into that of the same object in the whole photo.

        Args:
            window: The crop's x0, y0, x1, y1 in pixels of the upright photo.
            size: The photo's (width, height).
            thumbnail: The whole photo's.
            box: The object's box in the photo. By default `given_box`, moved with the crop.
        """
        x0, y0, x1, y1 = map(int, window)
        if not (0 <= x0 < x1 <= size[0] and 0 <= y0 < y1 <= size[1]):
            raise ValueError(f"{self.image}: the window {x0, y0, x1, y1} is not within {size}.")
        if self.crop is not None:
            raise ValueError(f"{self.image} is already placed in its photo.")
        crop = replace(self.view, window=(x0, y0, x1, y1))
        corners: Any = box
        if box is None and self.given_box is not None:
            corners = crop.to_photo(np.reshape(self.given_box, (2, 2)), self.size)
        given = None if corners is None else as_box(corners)
        whole = replace(self, size=size, thumbnail=thumbnail, given_box=given)
        if crop.size == tuple(size):
            return whole
        maps, mask = crop.pasted(crop.maps, size), crop.pasted(crop.object_mask, size)
        return replace(whole, maps=maps, object_mask=mask, crop=crop)

    @cached_property
    def visible(self) -> NDArray[np.bool_]:
        """(K,) true where the concept's part was found: always, if it scores a half or more."""
        return visible_concepts(self.tree, self.scores, self.visibility, self.readable)

    @cached_property
    def located(self) -> NDArray[np.bool_]:
        """(K,) true where the part is visible and its map shows where. A correction gives none."""
        mapped = (self.visibility >= VISIBLE_FROM)[self.tree.part_of]
        return self.visible & mapped & (self.readable | ~self.tree.is_part_only)

    @cached_property
    def states(self) -> tuple[str, ...]:
        """Each concept's: "present", "unsure", "absent", "not found" (its part) or "unreadable"."""
        return concept_states(self.scores, self.visible, self.readable)

    def text(self, concept: int) -> str:
        """Word a concept by its state.

        Args:
            concept: Its number in the tree.

        Returns:
            Such as "petal: purple", or "no yellow petal".
        """
        where = WHERE if self.rule is None else ""
        table = words_for(self.tree)
        return concept_text(self.tree.concepts[concept], self.states[concept], where, table)

    @cached_property
    def object_found(self) -> bool:
        return not self.empty and bool((self.view.object_mask > OBJECT_ABOVE).any())

    @property
    def grounded(self) -> bool:
        """Whether the maps are the only source of the scores."""
        return self.readout == "patch"

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know before trusting this explanation."""
        return (*self.photo_notes, *self.shared_notes)

    @property
    def photo_notes(self) -> tuple[str, ...]:
        """The `notes` that are about this photo."""
        notes = [NO_OBJECT] * (not self.object_found) + list(self.extra_notes)
        missing = np.unique(self.tree.part_of[~self.visible & self.readable])
        if len(missing):
            notes.append(f"Not found{WHERE}: {some_of([self.tree.parts[r] for r in missing])}.")
        return tuple(notes)

    @property
    def shared_notes(self) -> tuple[str, ...]:
        """The `notes` that are about the model, which a run says once for all its photos."""
        notes = []
        if names := [self.tree.concepts[k].name for k in np.flatnonzero(~self.readable)]:
            which = "These" if self.readable.any() else "All the"
            notes.append(
                f"{which} concepts cannot be read, as held-out photos showed: "
                f"{some_of(names, '; ')}."
            )
        if self.doubtful_parts:
            notes.append(
                f"Do not trust the maps of: {some_of(self.doubtful_parts)}. They were found "
                "without part labels, and the training photos gave little to go by."
            )
        if not self.grounded:
            notes.append(
                f"The {self.readout} readout is not grounded: "
                "a map does not show where a score came from."
            )
        if self.rule is not None and not self.rule.trained:
            notes.append(UNTRAINED)
        return (*notes, *self.model_notes)

    def set_concept(self, name: str, value: float) -> "Explanation":
        """A copy with one score set, from 0 (absent) to 1 (present), and the class that follows.

        The score is set on each of `objects` too.

        Args:
            name: `part: attribute`, in any case and spacing.
            value: The new score.

        Returns:
            The copy, whose `corrections` records the change.
        """
        index = find_concept(self.tree, name)
        name = self.tree.concepts[index].name
        if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
            raise UserError(
                f"{name!r} cannot be {value!r}. Give a number from 0 (absent) to 1 (present)."
            )
        scores = self.scores.copy()
        scores[index] = value
        corrections = {**self.corrections, name: float(value)}
        objects = self.objects and tuple(other.set_concept(name, value) for other in self.objects)
        return replace(self, scores=scores, corrections=corrections, objects=objects)

    def to_json(self) -> dict[str, Any]:
        """This photo's entry in `explanations.json`, with every concept in the tree's order."""
        verdict = {"unknown": True} if self.empty else {}
        entry = {
            "format_version": JSON_VERSION,
            "image": self.image,
            "width": int(self.size[0]),
            "height": int(self.size[1]),
            "box": [round(side, 2) for side in self.box],
            **(verdict if self.rule is None else self._class_json()),
            "readout": self.readout,
            "grounded": self.grounded,
            "object_found": self.object_found,
            "notes": list(self.notes),
            "doubtful_parts": list(self.doubtful_parts),
            "corrections": dict(self.corrections),
            "concepts": self._concepts_json(),
        }
        if self.objects is not None:
            entry["objects"] = [explanation.to_json() for explanation in self.objects]
        return entry

    def _concepts_json(self) -> list[dict[str, Any]]:
        # Literals, since this is most of what follows the model, and they are the fastest.
        columns = self.scores, *self.peaks.round(2).T, self.visible, self.readable
        rows = zip(self.tree.concepts, self.states, *(x.tolist() for x in columns), strict=True)
        entries = [
            {
                "part": part,
                "attribute": attribute,
                "facet": facet,
                "score": score,
                "x": x,
                "y": y,
                "visible": visible,
                "readable": readable,
                "state": state,
            }
            for (part, attribute, facet), state, score, x, y, visible, readable in rows
        ]
        if self.rule is not None:
            terms = zip(
                entries, self.contributions().tolist(), self.evidence().tolist(), strict=True
            )
            for entry, contribution, evidence in terms:
                entry["contribution"], entry["evidence"] = contribution, evidence
        return entries

    def _class_json(self) -> dict[str, Any]:
        probabilities = self.probabilities
        top = [
            {
                "class": self._rule.classes[label],
                "label": label,
                "logit": float(self.logits[label]),
                "probability": float(probabilities[label]),
            }
            for label in np.argsort(-self.logits, kind="stable")[:TOP_CLASSES].tolist()
        ]
        return {
            "prediction": self.prediction,
            "label": self.label,
            "logit": self.logit,
            "bias": self.bias,
            "top_classes": top,
            "familiarity": self.familiarity,
            "unknown": self.unknown,
            "baseline": self.baseline(),
            "reasons": [reason._asdict() for reason in self.top_reasons],
            "no_reason": self.no_reason,
        }


def some_of(names: Sequence[str], separator: str = ", ") -> str:
    """The first few names, and a count of the rest, for a note."""
    rest = f" and {len(names) - MAX_NAMED} more" if names[MAX_NAMED:] else ""
    return separator.join(names[:MAX_NAMED]) + rest
