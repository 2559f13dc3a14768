"""Renaming parts, rows and classes, with all that was said of them. A name in use joins the two."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.tree import Concept, Row
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers
from oacbm_mm.datasets.layouts.files import Schema
from oacbm_mm.datasets.layouts.moves import move_class
from oacbm_mm.errors import UserError
from oacbm_mm.teaching.context import Context
from oacbm_mm.teaching.tree_edits import Name, spelled


class RenamePart(Schema):
    """Rename a part in its rows, marks and answers."""

    kind: Literal["rename part"]
    part: str
    name: Name

    def apply(self, to: Context) -> Answers:
        to.check("part", self.part, to.parts)
        name = self._twin(to) or self.name
        others = [row for row in to.answers.rows if row.part == name != self.part]

        def new(part: str) -> str:
            return name if part == self.part else part

        def renamed(one: PhotoAnswers) -> PhotoAnswers:
            concepts = (
                (*spelled(others, name, words).key, said)
                if part == self.part
                else (part, words, said)
                for part, words, said in one.concepts
            )
            return replace(
                one,
                points=tuple(sorted((new(part), x, y) for part, x, y in one.points)),
                absent=tuple(sorted({*map(new, one.absent)})),
                concepts=tuple(sorted({*concepts})),
            )

        rows = (
            _worded(row, spelled(others, name, row.attribute)) if row.part == self.part else row
            for row in to.answers.rows
        )
        parts = tuple(dict.fromkeys(map(new, to.answers.parts)))
        return _joined(replace(to.saying_of_all(renamed), parts=parts), rows)

    def describe(self, to: Context) -> str:
        return _renaming(self.part, self.name, self._twin(to))

    def _twin(self, to: Context) -> str | None:
        others = (part for part in to.parts if part != self.part)
        return next((part for part in others if name_key(part) == name_key(self.name)), None)


class RewordRow(Schema):
    """Give a row's attribute other words. Its answers follow, unless other rows keep the old.

    Attributes:
        everywhere: Reword it for every class that has it.
    """

    kind: Literal["reword row"]
    object: str
    part: str
    attribute: str
    name: Name
    everywhere: bool = True

    def apply(self, to: Context) -> Answers:
        old, rows = Concept(self.part, self.attribute), to.answers.rows
        alike = [row for row in rows if row.concept.key == old.key]
        chosen = [row for row in alike if self.everywhere or to.owner(row) == self.object]
        to.check("row", old.name, [row.concept.name for row in chosen])
        new = spelled([row for row in rows if row not in chosen], self.part, self.name)
        follow = len(chosen) == len(alike)

        def reworded(one: PhotoAnswers) -> PhotoAnswers:
            concepts = ((*new.key, x[2]) if x[:2] == old.key else x for x in one.concepts)
            return replace(one, concepts=tuple(sorted({*concepts})))

        answers = to.saying_of_all(reworded) if follow else to.answers
        return _joined(answers, (_worded(row, new) if row in chosen else row for row in rows))

    def describe(self, to: Context) -> str:
        return f"rewording “{Concept(self.part, self.attribute).name}” as “{self.name}”"


class RenameClass(Schema):
    """Rename a class. A folder keeps its name, which stays the class's key."""

    kind: Literal["rename class"]
    object: str
    name: Name

    def apply(self, to: Context) -> Answers:
        to.check("class", self.object, to.classes)
        folders, twin = to.photos.source.objects, self._twin(to)
        if twin and name_key(to.classes[twin]) != name_key(self.name):
            raise UserError(f"{twin!r} is the folder of {to.classes[twin]!r}. Choose another name.")
        if self.object not in folders:
            return move_class(to.answers, self.object, twin or self.name, to.classes)
        if twin in folders:
            raise UserError(
                f"There is already a class {to.classes[twin]!r}. To join two folders, move the "
                "photos of one into the other."
            )
        answers = move_class(to.answers, twin, self.object, to.classes) if twin else to.answers
        if self.name == to.classes[self.object]:
            return answers
        return replace(answers, names={**answers.names, self.object: self.name})

    def describe(self, to: Context) -> str:
        return _renaming(to.classes[self.object], self.name, self._twin(to))

    def _twin(self, to: Context) -> str | None:
        others = (pair for pair in to.classes.items() if pair[0] != self.object)
        return next((x[0] for x in others if name_key(self.name) in map(name_key, x)), None)


def _renaming(old: str, new: str, twin: str | None) -> str:
    return f"joining “{old}” to “{new}”" if twin else f"renaming “{old}” to “{new}”"


def _worded(row: Row, concept: Concept) -> Row:
    facet = concept.facet or row.facet
    return replace(row, part=concept.part, attribute=concept.attribute, facet=facet)


def _joined(answers: Answers, rows: Iterable[Row]) -> Answers:
    """Take each of these rows once, unless a photo is now said both to have and to lack a thing."""
    for key, one in answers.photos.items():
        clicked = {part for part, _, _ in one.points}
        if clicked & {*one.absent} or len({x[:2] for x in one.concepts}) < len(one.concepts):
            raise UserError(
                "That name is in use, and the two cannot be joined: what you said of them on "
                f"{key} differs. Change that first, or choose another name."
            )
    distinct: dict[tuple[str, tuple[str, str]], Row] = {}
    for row in rows:
        distinct.setdefault((row.object_id, row.concept.key), row)
    return replace(answers, rows=tuple(distinct.values()))


Rename = RenamePart | RewordRow | RenameClass
