"""Adding and removing parts, classes and rows. photo_edits.py says what an edit is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.text import clean_name
from oacbm_mm.concepts.tree import Concept, Row
from oacbm_mm.datasets.layouts.answers import Answers
from oacbm_mm.datasets.layouts.files import Schema
from oacbm_mm.errors import UserError
from oacbm_mm.teaching.context import Context


def _name(text: str) -> str:
    if not name_key(name := clean_name(text, "The name")):
        raise UserError("A name needs a letter or a digit.")
    return name


Name = Annotated[str, AfterValidator(_name)]


class AddName(Schema):
    """Add a class or a part, which needs no row."""

    kind: Literal["add class", "add part"]
    name: Name

    def apply(self, to: Context) -> Answers:
        is_part = self.kind == "add part"
        taken = to.parts if is_part else [*to.classes, *to.classes.values()]
        if name_key(self.name) in map(name_key, taken):
            raise UserError(f"There is already a {self.kind[4:]} {self.name!r}.")
        if is_part:
            return replace(to.answers, parts=(*to.answers.parts, self.name))
        return replace(to.answers, classes=(*to.answers.classes, self.name))

    def describe(self, to: Context) -> str:
        return f"adding the {self.kind[4:]} “{self.name}”"


class RemovePart(Schema):
    """Remove a part with its rows, marks and answers."""

    kind: Literal["remove part"]
    part: str

    def apply(self, to: Context) -> Answers:
        to.check("part", self.part, to.parts)
        unmarked = to.saying_of_all(
            lambda one: replace(
                one,
                points=tuple(point for point in one.points if point[0] != self.part),
                absent=tuple(part for part in one.absent if part != self.part),
                concepts=tuple(said for said in one.concepts if said[0] != self.part),
            )
        )
        kept = _keeping_names(to, [row for row in to.answers.rows if row.part != self.part])
        parts = tuple(part for part in kept.parts if part != self.part)
        return replace(kept, photos=unmarked.photos, parts=parts)

    def describe(self, to: Context) -> str:
        return f"removing the part “{self.part}”"


class RemoveClass(Schema):
    """Remove a class that no photo has, with its rows."""

    kind: Literal["remove class"]
    object: str

    def apply(self, to: Context) -> Answers:
        to.check("class", self.object, to.classes)
        if self.object in to.classes_in_use:
            raise UserError(f"{to.classes[self.object]!r} has photos or a folder, so it stays.")
        kept = _keeping_names(to, [row for row in to.answers.rows if to.owner(row) != self.object])
        return replace(kept, classes=tuple(name for name in kept.classes if name != self.object))

    def describe(self, to: Context) -> str:
        return f"removing the class “{to.classes[self.object]}”"


class EditRow(Schema):
    """Say that a class has an attribute on a part, or take that back. "" is no class."""

    kind: Literal["add row", "remove row"]
    object: str
    part: Name
    attribute: str

    def apply(self, to: Context) -> Answers:
        to.check("class", self.object, {"", *to.classes})
        new, rows = self._row(to), to.answers.rows
        key = new.object_id, new.concept.key
        others = [row for row in rows if (row.object_id, row.concept.key) != key]
        if self.kind == "remove row":
            return _keeping_names(to, others)
        return to.answers if len(others) < len(rows) else replace(to.answers, rows=(*rows, new))

    def describe(self, to: Context) -> str:
        verb, word = ("adding", "to") if self.kind == "add row" else ("removing", "from")
        owner = f"“{to.classes[self.object]}”" if self.object else "the tree"
        return f"{verb} “{self._row(to).concept.name}” {word} {owner}"

    def _row(self, to: Context) -> Row:
        """Spell the names as the tree does, and take the class's split."""
        rows = to.tree.rows if to.tree else ()
        new = Row("", *spelled(rows, self.part, clean_name(self.attribute, "The attribute")))
        if not (self.object and rows):
            return replace(new, object=self.object)
        own = next(row for row in rows if to.owner(row) == self.object)
        return replace(new, object=own.object, id=own.id, split=own.split)


def spelled(rows: Sequence[Row], part: str, attribute: str) -> Concept:
    """Give the concept of these words, with the spelling and the facet that `rows` have for it."""
    concept = Concept(part, attribute)
    for row in rows:
        if name_key(row.part) == name_key(part):
            if name_key(row.attribute) == name_key(attribute):
                return row.concept
            concept = Concept(row.part, attribute)
    return concept


def _keeping_names(to: Context, rows: Sequence[Row]) -> Answers:
    """Take these rows, but lose no part or class that only the others named.

    A concept's answers go with its last row.
    """
    gone = {row.concept.key for row in to.answers.rows} - {row.concept.key for row in rows}
    answers = to.saying_of_all(
        lambda one: replace(one, concepts=tuple(x for x in one.concepts if x[:2] not in gone))
    )
    classes = (key for key in to.classes if key not in to.photos.source.objects)
    return replace(answers, rows=tuple(rows), parts=tuple(to.parts), classes=tuple(classes))


TreeEdit = AddName | RemovePart | RemoveClass | EditRow
