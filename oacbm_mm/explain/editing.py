"""Changing a trained model's classes, concepts and operating point, and saving it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from oacbm_mm.concepts import edits
from oacbm_mm.concepts.names import name_key, nearest_names
from oacbm_mm.concepts.tree import Concept, ConceptTree
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError
from oacbm_mm.explain.inputs import Inputs
from oacbm_mm.explain.reasons import PRESENT_FROM
from oacbm_mm.explain.vocabularies import Concepts, as_tree, check_has_objects, typed_tree
from oacbm_mm.io.storage import PathLike
from oacbm_mm.models.arguments import resolved
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import save_model
from oacbm_mm.models.heads.base import BaseHead, layer_settings
from oacbm_mm.models.heads.operating import NOT_CALIBRATED, OperatingHead
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import ConceptScores, Grounding
from oacbm_mm.structures.operating_point import OperatingPoint, Percent, Rates, checked_reject
from oacbm_mm.structures.rule import DecisionRule, find_class, find_concept


class Editing:
    """The methods of `ConceptInferencer` that change its model. `save` keeps what they do.

    Each leaves every weight that it is not about as it was. One that fails changes nothing.
    """

    _model: ConceptModel
    _about: dict[str, Any]
    _device: torch.device
    _rules: dict[ConceptTree, DecisionRule]
    head: BaseHead
    tree: ConceptTree

    def _groundings(self, inputs: Inputs, tree: ConceptTree) -> Iterator[Grounding]:
        raise NotImplementedError

    def edit(self, concepts: Concepts, photos: Mapping[str, Inputs] | None = None) -> None:
        """Make an edited tree the model's own.

        Args:
            photos: A few for some of the tree's new classes, by name. The others go by their rows.
        """
        tree = as_tree(concepts, self.tree)
        check_has_objects(tree)
        shown = [self._examples(one, tree, self._new(name, tree)) for name, one in _items(photos)]
        self._adopt(tree, Examples.cat(shown) if shown else None)

    def add_class(
        self, name: str, concepts: Iterable[str] = (), photos: Inputs | None = None
    ) -> None:
        """Add a class from its `part: attribute` concepts, from a few photos, or from both.

        From photos alone, it owns the concepts that they show.
        """
        texts = [concepts] if isinstance(concepts, str) else list(concepts)
        if texts:
            tree = edits.with_class(self.tree, name, typed_tree(texts, self.tree).concepts)
            label = len(tree.objects) - 1
            self._adopt(tree, None if photos is None else self._examples(photos, tree, label))
        elif photos is not None:
            edits.check_class_name(self.tree, name)
            examples = self._examples(photos, self.tree, len(self.tree.objects))
            mean, known = examples.scores.patch.mean(dim=0), self.tree.seen().concepts
            shown = (mean >= mean.max().clamp(max=PRESENT_FROM)).nonzero()[:, 0]
            self._adopt(edits.with_class(self.tree, name, (known[k] for k in shown)), examples)
        else:
            raise UserError(f"Nothing is known of {name!r}. Give its concepts, or some photos.")

    def remove(self, name: str) -> None:
        """Remove a class, or a concept `part: attribute` from every class."""
        found = self._find(name)
        if isinstance(found, Concept):
            self._adopt(edits.without_concept(self.tree, found))
        else:
            self._adopt(edits.without_class(self.tree, found))

    def rename(self, name: str, new_name: str) -> None:
        """Rename a class or a concept. A concept is read by its words, so it then starts afresh."""
        found = self._find(name)
        if isinstance(found, Concept):
            (new,) = typed_tree([new_name], self.tree).concepts
            self._adopt(edits.with_concept_renamed(self.tree, found, new))
            if list(found.key) in self.head.trained.value["off"]:
                self.head.switch(*new.key, on=False)
        else:
            self._adopt(edits.with_class_renamed(self.tree, found, new_name))

    def switch_off(self, name: str) -> None:
        """Let no class use the concept `part: attribute` from now on.

        Under trained weights it then counts as always having its mean score from training.
        """
        self._switch(name, on=False)

    def switch_on(self, name: str) -> None:
        """Undo `switch_off`."""
        self._switch(name, on=True)

    def set_sensitivity(self, sensitivity: Mapping[str, Percent | None]) -> None:
        """Move these classes' biases, so that this share of their photos gets them as top-1.

        The shifts are chosen out of fold, such that fresh photos reach the share in expectation,
        and are chosen again after any other edit. Classes that are not named keep their own.

        Args:
            sensitivity: Percentages by class name or id, like `{"melanoma": 95}`. None removes one.
        """
        if not isinstance(self.head, OperatingHead):
            raise UserError(NOT_CALIBRATED)
        self.head.set_sensitivity(sensitivity)
        self._rules = {}

    def set_reject(self, percent: Percent | None) -> None:
        """Move the threshold of familiarity under which a photo is "None of these".

        Args:
            percent: The share of known photos that may be rejected. 0 turns rejection off, and
                None restores the default.
        """
        self.head.familiarity.set_reject(checked_reject(percent))
        self._rules = {}

    def operating_point(self) -> OperatingPoint:
        """Describe the sensitivities and the share to reject, and what they reach out of fold.

        Returns:
            Plain data, with the methods `to_json` and `sentences`. It is empty if the model is not
            calibrated.
        """
        head = self.head
        return head.operating_point() if isinstance(head, OperatingHead) else OperatingPoint()

    def kept_rates(self) -> dict[str, Rates]:
        """Give each class's sensitivity and specificity, out of fold on the kept training photos.

        Returns:
            The rates by class id. It is empty if no photo is kept.
        """
        return self.head.kept_rates() if isinstance(self.head, OperatingHead) else {}

    def kept_accuracy(self, classes: ConceptTree | None = None) -> tuple[float, int] | None:
        """Score the training photos that a calibrated model keeps, without reading them again.

        A concept that training never measured is taken to do its worst, so this is a lower bound.

        Args:
            classes: Only the photos of this tree's classes, such as those before an edit.

        Returns:
            Top-1 in percent and the number of photos, or None if none is kept.
        """
        return self.head.kept_accuracy((classes or self.tree).object_ids)

    def save(self, path: PathLike) -> None:
        """Write a checkpoint with every edit, and the head that was chosen."""
        config = dict(self._about["model"])
        if self._model.head is not None:
            head = config["head"] or {"type": "ConceptBottleneckHead"}
            config["head"] = head | layer_settings(self.head.chosen)
        meta = {**self._about, "model": resolved(config)}
        try:
            save_model(self._model.state_dict(), meta, path)
        except OSError as error:
            cause = error.strerror
            raise UserError(f"{path} cannot be written: {cause}. Choose another file.") from None

    def _switch(self, name: str, on: bool) -> None:
        self.head.switch(*self.tree.concepts[find_concept(self.tree, name)].key, on=on)
        self._model.head, self._rules = self.head.to(self._device), {}

    def _adopt(self, tree: ConceptTree, photos: Examples | None = None) -> None:
        self._model.grounder.vocabulary(tree)  # A text that is too long must fail before a change.
        self.head.adopt(tree, photos)
        self._model.grounder.save_vocabulary(tree)
        self.tree, self._rules = tree, {}

    def _find(self, name: str) -> int | Concept:
        """Find a class's number, or else a concept."""
        tree = self.tree
        if name in tree.object_index:
            return tree.object_index[name]
        classes = zip(tree.object_ids, map(name_key, tree.objects), strict=True)
        ids = [key for key, own in classes if own == name_key(name)]
        if len(ids) > 1:
            raise UserError(f"{len(ids)} classes are named {name!r}. Give an id: {', '.join(ids)}.")
        if ids:
            return tree.object_index[ids[0]]
        if ":" in name or name_key(name) in map(name_key, tree.parts):
            return tree.concepts[find_concept(tree, name)]
        nearest = nearest_names(name, [*tree.objects, *(one.name for one in tree.concepts)])
        raise UserError(
            f"There is no class or concept named {name!r}. "
            f"The nearest names are {', '.join(map(repr, nearest))}."
        )

    def _new(self, name: str, tree: ConceptTree) -> int:
        """Find the number of a class that the head has no weights for yet."""
        (key,) = match_objects([name], tree)
        label = tree.object_index.get(key or "", -1)
        label = label if label >= 0 else find_class(tree.objects, name)
        own = self.head.trained.tree
        if tree.unseen_objects[label]:
            raise UserError(f"{tree.source} marks {name!r} as unseen. Make it seen to add photos.")
        if own and edits.match_classes(own.seen(), tree)[label] >= 0:
            raise UserError(
                f"The model knows {name!r} already, and photos only teach a new class. "
                "Remove it first, or train again with `oacbm fit`."
            )
        return label

    @torch.no_grad()
    def _examples(self, photos: Inputs, tree: ConceptTree, label: int) -> Examples:
        """Read photos of one class, on the tree's seen concepts."""
        rows = [
            (one.scores.patch, one.scores.cls, self.head.familiarity.features(one))
            for one in self._groundings(photos, tree.seen())
        ]
        if not rows:
            raise UserError("No photo was given for the new class. Give one or more.")
        patch, cls, features = (
            torch.cat(column).float().cpu() for column in zip(*rows, strict=True)
        )
        return Examples(ConceptScores(patch, cls), features, torch.full((len(patch),), label))


def _items(photos: Mapping[str, Inputs] | None) -> Iterable[tuple[str, Inputs]]:
    if photos is not None and not isinstance(photos, Mapping):
        raise UserError("`photos` must name each class, as in {'tulip': 'photos/tulip'}.")
    return (photos or {}).items()
