"""The tree that a module was trained on, kept in its state dict."""

from typing import Any

import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.state import JsonBuffer


class TrainedTree(JsonBuffer):
    """A tree, or None before training, and any other `fields` that a checkpoint must keep.

    The field `edited` may hold the records of a second tree: the first, as a user has changed it.
    The field `background` holds a third only in a checkpoint that 0.1.0 edited.
    """

    def __init__(self, **fields: Any) -> None:
        super().__init__({"tree": None, **fields})

    def update(self, tree: ConceptTree | None = None, **fields: Any) -> None:
        self.set({**self.value, **fields, **({"tree": tree.to_records()} if tree else {})})

    def _decode(self) -> None:
        super()._decode()
        self.tree, self.edited, self.background = (
            ConceptTree.from_records(records, "the model's tree") if records else None
            for records in map(self.value.get, ("tree", "edited", "background"))
        )
        self._untrained: dict[ConceptTree, Tensor] = {}

    def untrained(self, tree: ConceptTree) -> Tensor:
        """(K,) true for each of the tree's concepts that training did not see."""
        if tree not in self._untrained:
            seen = {concept.key for concept in self.tree.seen().concepts} if self.tree else ()
            self._untrained = {tree: torch.tensor([c.key not in seen for c in tree.concepts])}
        return self._untrained[tree].to(self.data.device)
