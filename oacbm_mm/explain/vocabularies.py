"""A vocabulary as a user gives it: a tree, its file, or concepts typed on the spot. No torch."""

import os
from collections.abc import Iterable

from oacbm_mm.concepts.edits import respelled
from oacbm_mm.concepts.files import parse_concept, read_tree
from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.records import check_size
from oacbm_mm.concepts.tree import Concept, ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

Concepts = ConceptTree | PathLike | Iterable[str]

_TYPED = "The list of typed concepts"


def as_tree(concepts: Concepts, known: ConceptTree | None = None) -> ConceptTree:
    """Take a tree, a tree's file or `part: attribute` strings, spelled as `known` spells them."""
    if isinstance(concepts, str | os.PathLike):
        concepts = read_tree(concepts)
    if not isinstance(concepts, ConceptTree):
        return typed_tree(concepts, known)
    return concepts if known is None else respelled(concepts, known)


def typed_tree(
    texts: Iterable[str], known: ConceptTree | None = None, base: ConceptTree | None = None
) -> ConceptTree:
    """The typed concepts, once each and owned by no object, after the rows of `base`.

    A name that `base` or `known` has in another case or spacing takes that spelling and facet, so
    that it meets what the model learned.

    >>> known = ConceptTree([Row("crow", "wing", "black", "colour")])
    >>> [one.name for one in typed_tree(["Wing:Black", "wing: black", "WING"], known).concepts]
    ['wing: black', 'wing']
    """
    spelled = [one for tree in (known, base) if tree for one in tree.concepts]
    parts = {name_key(one.part): one.part for one in spelled}
    concepts = {_key(one): one for one in spelled}
    typed: dict[Concept, None] = {}
    for text in texts:
        if not isinstance(text, str):
            raise UserError(f"The concept {text!r} is no string. Write it as 'head: rounded'.")
        one = parse_concept(text)
        one = one._replace(part=parts.setdefault(name_key(one.part), one.part))
        typed[concepts.setdefault(_key(one), one)] = None
    check_size(len(typed), len(typed), _TYPED)
    rows = [Row("", *one) for one in typed if not (base and one in base.concept_index)]
    return ConceptTree([*base.rows, *rows], base.source) if base else ConceptTree(rows, _TYPED)


def check_has_objects(tree: ConceptTree) -> None:
    if not tree.objects:
        raise UserError(
            f"{tree.source} names no objects, so there is no class to explain. Map its concepts "
            "with `oacbm ground` or `.ground()`, or give a tree whose rows name objects."
        )


def _key(concept: Concept) -> tuple[str, str]:
    return name_key(concept.part), name_key(concept.attribute)
