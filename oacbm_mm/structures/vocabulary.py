"""A concept tree as embeddings, and the questions that a neck is asked about it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree, Row


@dataclass(frozen=True, eq=False)
class Queries:
    """The Q texts that each get a map.

    Attributes:
        embeddings: (Q, D) of unit length.
        parts: (R, D) the embeddings of the parts' names.
        concept_to_query: (K,) the query whose map shows each concept.
        part_of: (Q,) the number of each query's part.
        group_of: (Q,) queries compete for a pixel only within a group.
        is_part_only: (Q,) true for a query that is a part's name alone.
    """

    names: Sequence[str]
    embeddings: Tensor
    parts: Tensor
    concept_to_query: NDArray[np.int64]
    part_of: NDArray[np.int64]
    group_of: NDArray[np.int64]
    is_part_only: NDArray[np.bool_]

    def take(self, rows: list[int]) -> "Queries":
        """Keep these queries alone. They then show no concept."""
        return replace(
            self,
            names=[self.names[row] for row in rows],
            embeddings=self.embeddings[rows],
            concept_to_query=self.concept_to_query[:0],
            part_of=self.part_of[rows],
            group_of=self.group_of[rows],
            is_part_only=self.is_part_only[rows],
        )


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A tree with its (K, D) concept, (R, D) part and (O, D) object embeddings, of unit length.

    Attributes:
        background: For a reader, the vocabulary that this one was mapped against, if it is another.
    """

    tree: ConceptTree
    concepts: Tensor
    parts: Tensor
    objects: Tensor
    background: "Vocabulary | None" = None

    def part_queries(self) -> Queries:
        """Ask for one map a part."""
        tree, own = self.tree, np.arange(len(self.tree.parts))
        groups = np.zeros_like(own)
        return Queries(tree.parts, self.parts, self.parts, tree.part_of, own, groups, own >= 0)

    def concept_queries(self) -> Queries:
        """Ask for one map a concept. Each facet is a group."""
        tree, own = self.tree, np.arange(len(self.tree.concepts))
        names, kinds = [concept.name for concept in tree.concepts], tree.is_part_only
        return Queries(names, self.concepts, self.parts, own, tree.part_of, tree.facet_of, kinds)


@lru_cache(maxsize=4)
def joined(background: ConceptTree, tree: ConceptTree) -> ConceptTree:
    """Append the tree's other concepts to the background, whose own keep their numbers.

    >>> typed = ConceptTree([Row("", "eye"), Row("", "ear")])
    >>> joined(ConceptTree([Row("cat", "ear")]), typed).parts
    ('ear', 'eye')
    """
    keys = {concept.key for concept in background.concepts}
    rows = [Row("", *concept) for concept in tree.concepts if concept.key not in keys]
    return ConceptTree([*background.rows, *rows], tree.source) if rows else background
