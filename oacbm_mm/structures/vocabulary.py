"""A concept tree as embeddings, and the questions that a neck is asked about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.mirror import mirror_concepts, mirror_parts
from oacbm_mm.concepts.tree import ConceptTree


@dataclass(frozen=True, eq=False)
class Queries:
    """The Q texts that each get a map.

    Attributes:
        embeddings: (Q, D) of unit length.
        parts: (R, D) the embeddings of the parts' names.
        concept_to_query: (K,) the query whose map shows each concept.
        part_of: (Q,) the number of each query's part.
        group_of: (Q,) queries compete for a pixel only within a group.
        twins: Gives the (Q,) query that each becomes in a mirror, or -1.
    """

    names: Sequence[str]
    embeddings: Tensor
    parts: Tensor
    concept_to_query: NDArray[np.int64]
    part_of: NDArray[np.int64]
    group_of: NDArray[np.int64]
    twins: Callable[[], NDArray[np.int64]]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A tree with its (K, D) concept, (R, D) part and (O, D) object embeddings, of unit length."""

    tree: ConceptTree
    concepts: Tensor
    parts: Tensor
    objects: Tensor

    def part_queries(self) -> Queries:
        """Ask for one map a part."""
        tree, own = self.tree, np.arange(len(self.tree.parts))
        twins = partial(mirror_parts, tree)
        groups = np.zeros_like(own)
        return Queries(tree.parts, self.parts, self.parts, tree.part_of, own, groups, twins)

    def concept_queries(self) -> Queries:
        """Ask for one map a concept. Each facet is a group."""
        tree, own = self.tree, np.arange(len(self.tree.concepts))
        names, twins = [concept.name for concept in tree.concepts], partial(mirror_concepts, tree)
        return Queries(names, self.concepts, self.parts, own, tree.part_of, tree.facet_of, twins)
