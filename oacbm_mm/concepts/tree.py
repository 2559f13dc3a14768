"""The concept tree: which object has which attribute on which part."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.errors import UserError

SPLITS = ("seen", "unseen", "unused")
WHOLE = "whole"
"""The part that stands for the whole object."""


class Concept(NamedTuple):
    """An attribute of a part. With an empty attribute, the part itself is the concept.

    Attributes:
        part: Such as "wing".
        attribute: Such as "black".
        facet: The kind of attribute, such as "colour", or "".
    """

    part: str
    attribute: str
    facet: str = ""

    @property
    def key(self) -> tuple[str, str]:
        """What tells a concept from any other, in any tree."""
        return self.part, self.attribute

    @property
    def name(self) -> str:
        return f"{self.part}: {self.attribute}" if self.attribute else self.part


@dataclass(frozen=True)
class Row:
    """One statement: `object` has `attribute` on `part`.

    Attributes:
        object: The class name. Empty for a concept that no object owns.
        part: The part, or `WHOLE`. Empty for a class that is defined by showing none of the parts.
        attribute: How the part looks. Empty where the part itself is the concept.
        facet: The kind of attribute, such as colour. Each facet is one label map.
        split: `seen`, `unseen`, or `unused` for an object outside the benchmark.
        id: Tells apart two objects of one name, and links an object to its files (a synset).
        weight: How typical the attribute is. Of several in one facet, pixels take the highest.
        exclusive: Whether a photo has at most one of the attributes of this part's facet.
        value: The concept is true of a photo whose table has this in the column named by `facet`.
            One row speaks for the concept. By default it is the attribute.
    """

    object: str
    part: str
    attribute: str = ""
    facet: str = ""
    split: str = "seen"
    id: str = ""
    weight: float = 1.0
    exclusive: bool = False
    value: str = ""

    @property
    def object_id(self) -> str:
        return self.id or self.object

    @property
    def concept(self) -> Concept:
        return Concept(self.part, self.attribute, self.facet)

    def to_record(self) -> dict[str, Any]:
        """The row as plain data. `exclusive` and `value` are there only if they are set."""
        return {k: one for k, one in asdict(self).items() if one or k not in ("exclusive", "value")}


def exclusive_scope(row: Row) -> tuple[str, str, str]:
    """What `exclusive` on a row speaks for: its part's facet or, with no facet, its concept."""
    return row.part, row.facet, "" if row.facet else row.attribute


def _spread_exclusive(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """Mark all rows of an exclusive facet. A part's name alone excludes nothing."""
    if not (marked := {exclusive_scope(row) for row in rows if row.exclusive}):
        return rows
    return tuple(
        replace(row, exclusive=bool(row.attribute) and exclusive_scope(row) in marked)
        for row in rows
    )


def _spread_values(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """Give all rows of a concept its value, so that removing one of them does not lose it."""
    if not (values := {row.concept: row.value for row in rows if row.value}):
        return rows
    return tuple(replace(row, value=row.value or values.get(row.concept, "")) for row in rows)


class ConceptTree:
    """An immutable list of rows, and the vocabulary that follows from it.

    Concepts, parts, facets and objects are numbered in order of first appearance.
    Rows whose split is `unused` stay in `rows` and add nothing to the vocabulary.
    One `exclusive` row makes all rows of its part's facet so.
    A row with no part adds its class, and no concept.

    Args:
        rows: The statements. A contradiction among them raises `UserError`.
        source: What messages call the tree, such as its file.

    Attributes:
        concepts: The K concepts, in the order of every (K,) array.
        parts: The R part names.
        facets: The F facet names.
        objects: The O class names, which may repeat, and `object_ids` their distinct ids.
        concept_rows: The rows in use that have a part, and so state one of `concepts`.

    >>> tree = ConceptTree([Row("van", "wheel", "black"), Row("car", "wheel", "black")])
    >>> [concept.name for concept in tree.concepts], tree.objects
    (['wheel: black'], ('van', 'car'))
    """

    def __init__(self, rows: Iterable[Row], source: str = "the concept tree") -> None:
        self.rows = _spread_values(_spread_exclusive(tuple(rows)))
        self.source = source
        self._check()
        self._used = [row for row in self.rows if row.split != "unused"]
        self.concept_rows = tuple(row for row in self._used if row.part)
        if not self.concept_rows:
            raise UserError(f"{source} has no concept in use. Add a row with a part.")
        self.concepts = tuple(dict.fromkeys(row.concept for row in self.concept_rows))
        self.parts = tuple(dict.fromkeys(concept.part for concept in self.concepts))
        self.facets = tuple(dict.fromkeys(concept.facet for concept in self.concepts))
        names = {row.object_id: row.object for row in self._used if row.object}
        self.object_ids = tuple(names)
        self.objects = tuple(names.values())

    def _check(self) -> None:
        splits: dict[str, str] = {}
        facets: dict[tuple[str, str], str] = {}
        values: dict[Concept, str] = {}
        for row in self.rows:
            if not row.part and (not row.object or row.attribute or row.facet or row.value):
                raise UserError(f"{self.source}: a row of {row.object!r} has no part. Name one.")
            if row.split not in SPLITS:
                raise UserError(
                    f"{self.source}: {row.object!r} has the split {row.split!r}. "
                    f"Use one of {', '.join(SPLITS)}."
                )
            if row.object and splits.setdefault(row.object_id, row.split) != row.split:
                raise UserError(
                    f"{self.source}: {row.object!r} is both {splits[row.object_id]} and "
                    f"{row.split}. Give all rows of one object the same split."
                )
            first = facets.setdefault((row.part, row.attribute), row.facet)
            if first != row.facet:
                raise UserError(
                    f"{self.source}: {row.concept.name!r} is in the facets {first!r} and "
                    f"{row.facet!r}. Keep it in one, or word the two apart."
                )
            if row.value and values.setdefault(row.concept, row.value) != row.value:
                raise UserError(
                    f"{self.source}: {row.concept.name!r} has the values {values[row.concept]!r} "
                    f"and {row.value!r}. Keep one, or word the two apart."
                )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConceptTree) and self.rows == other.rows

    def __hash__(self) -> int:
        return hash((len(self.rows), self.rows[0], self.rows[-1]))

    def __getstate__(self) -> dict[str, Any]:
        return {"records": self.to_records(), "source": self.source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_records(**state)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "ConceptTree":
        return self

    def __repr__(self) -> str:
        return f"ConceptTree({len(self.objects)} objects, {len(self.concepts)} concepts)"

    @cached_property
    def concept_index(self) -> dict[Concept, int]:
        return {concept: index for index, concept in enumerate(self.concepts)}

    @cached_property
    def object_index(self) -> dict[str, int]:
        """The number of each object, by its id."""
        return {key: index for index, key in enumerate(self.object_ids)}

    @cached_property
    def part_of(self) -> NDArray[np.int64]:
        """(K,) the number of each concept's part."""
        index = {part: number for number, part in enumerate(self.parts)}
        return np.array([index[concept.part] for concept in self.concepts], dtype=np.int64)

    @cached_property
    def facet_of(self) -> NDArray[np.int64]:
        """(K,) the number of each concept's facet."""
        index = {facet: number for number, facet in enumerate(self.facets)}
        return np.array([index[concept.facet] for concept in self.concepts], dtype=np.int64)

    @cached_property
    def exclusive_groups(self) -> NDArray[np.int64]:
        """(K,) the same number, from 0, for the concepts of one exclusive (part, facet), or -1."""
        marked = {row.concept for row in self._used if row.exclusive}
        keys = [(one.part, one.facet) if one in marked else None for one in self.concepts]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(filter(None, keys)))}
        return np.array([numbers[key] if key else -1 for key in keys], dtype=np.int64)

    def unowned_row(self, concept: Concept) -> Row:
        """A row that keeps one of the tree's concepts in a tree, for no object."""
        group = self.exclusive_groups[self.concept_index[concept]]
        return Row("", *concept, exclusive=bool(group >= 0), value=self._values.get(concept, ""))

    @cached_property
    def _values(self) -> dict[Concept, str]:
        return {row.concept: row.value for row in self.concept_rows if row.value}

    @cached_property
    def values(self) -> tuple[str, ...]:
        """For each concept, the cell that makes it true in a table's column of its facet."""
        return tuple(self._values.get(one, one.attribute) for one in self.concepts)

    @cached_property
    def is_part_only(self) -> NDArray[np.bool_]:
        """(K,) true for a concept that is a part's name alone."""
        return np.array([not concept.attribute for concept in self.concepts], dtype=bool)

    @cached_property
    def unseen(self) -> NDArray[np.bool_]:
        """(K,) true for a concept that stands in no seen row."""
        seen = {row.concept for row in self._used if row.split == "seen"}
        return np.array([concept not in seen for concept in self.concepts])

    @cached_property
    def unseen_objects(self) -> NDArray[np.bool_]:
        """(O,) true for an object that training must skip."""
        unseen = {row.object_id for row in self._used if row.split == "unseen"}
        return np.array([key in unseen for key in self.object_ids], dtype=bool)

    @cached_property
    def ownership(self) -> NDArray[np.bool_]:
        """(O, K) true where the object has the concept."""
        owned = np.zeros((len(self.objects), len(self.concepts)), dtype=bool)
        for row in self.concept_rows:
            if row.object:
                owned[self.object_index[row.object_id], self.concept_index[row.concept]] = True
        return owned

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """(O, K) the weight of each class's rows, and 0 elsewhere."""
        table = np.zeros(self.ownership.shape)
        for row in self.concept_rows:
            if row.object:
                owner = self.object_index[row.object_id]
                table[owner, self.concept_index[row.concept]] = row.weight
        return table

    @cached_property
    def has_part(self) -> NDArray[np.bool_]:
        """(O, R) true where the object has some concept of the part."""
        owners, concepts = self.ownership.nonzero()
        table = np.zeros((len(self.objects), len(self.parts)), dtype=bool)
        table[owners, self.part_of[concepts]] = True
        return table

    @cached_property
    def by_absence(self) -> NDArray[np.bool_]:
        """(O,) true for a class with no concept, which is defined by showing none of the parts."""
        return np.logical_not(self.ownership.any(axis=1))

    @cached_property
    def _alignment(self) -> dict[tuple[str, str], dict[str, int]]:
        table: dict[tuple[str, str], dict[str, int]] = {}
        for row in sorted(self.concept_rows, key=lambda row: -row.weight):
            facets = table.setdefault((row.object_id, row.part), {})
            facets.setdefault(row.facet, self.concept_index[row.concept])
        return table

    def lookup(self, object_id: str, part: str) -> Mapping[str, int]:
        """The concept that labels this part's pixels, by facet. Empty if the tree has none."""
        return self._alignment.get((object_id, part), {})

    def seen(self) -> "ConceptTree":
        """The tree that training may use: no unseen object, concept or part."""
        return self._seen

    @cached_property
    def _seen(self) -> "ConceptTree":
        return ConceptTree((row for row in self.rows if row.split == "seen"), self.source)

    def to_records(self) -> list[dict[str, Any]]:
        """The rows as plain data, as a checkpoint stores them."""
        return [row.to_record() for row in self.rows]

    @classmethod
    def from_records(
        cls, records: Iterable[Mapping[str, Any]], source: str = "the concept tree"
    ) -> "ConceptTree":
        return cls((Row(**record) for record in records), source)
