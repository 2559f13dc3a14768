"""The changes that a person can make. Each turns `Answers` into new ones, or says why not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.text import clean_name
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers
from oacbm_mm.datasets.layouts.files import Schema
from oacbm_mm.errors import UserError
from oacbm_mm.teaching.photos import Photos

MAX_CLICKS = 50
"""The most clicks on one photo."""


def _name(text: str) -> str:
    if not name_key(name := clean_name(text, "The name")):
        raise UserError("A name needs a letter or a digit.")
    return name


Name = Annotated[str, AfterValidator(_name)]
Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Context:
    """What an edit is made to.

    Attributes:
        classes: The name of each class, by the key that photos know it by.
    """

    answers: Answers
    photos: Photos
    tree: ConceptTree | None
    classes: dict[str, str]

    @property
    def parts(self) -> Sequence[str]:
        return self.tree.parts if self.tree else ()

    @cached_property
    def class_keys(self) -> dict[str, str]:
        """The key of each class, by its id in the tree."""
        return dict(zip(self.tree.object_ids, self.classes, strict=True)) if self.tree else {}

    def check(self, kind: str, name: str, among: Any) -> None:
        if name not in among:
            raise UserError(f"There is no {kind} {name!r}. Another tab may have removed it.")

    def said(self, photo: int) -> PhotoAnswers:
        size = self.photos.size(photo)
        return self.answers.photos.get(self.photos.keys[photo], PhotoAnswers(size))

    def saying(self, photo: int, **changes: Any) -> Answers:
        said = {self.photos.keys[photo]: replace(self.said(photo), **changes)}
        return replace(self.answers, photos=_not_empty({**self.answers.photos, **said}))


def _not_empty(photos: dict[str, PhotoAnswers]) -> dict[str, PhotoAnswers]:
    return {key: one for key, one in photos.items() if one != PhotoAnswers(one.size)}


class Mark(Schema):
    """Click a part at shares of the photo, click a further one, say it is absent, or forget."""

    kind: Literal["click", "click again", "absent", "forget"]
    photo: int
    part: str
    x: Share = 0.5
    y: Share = 0.5

    def apply(self, to: Context) -> Answers:
        to.check("part", self.part, to.parts)
        said = to.said(self.photo)
        points = [one for one in said.points if one[0] != self.part or self.kind == "click again"]
        if self.kind.startswith("click"):
            x, y = (round(a * b, 1) for a, b in zip((self.x, self.y), said.size, strict=True))
            points.append((self.part, x, y))
        if len(points) > MAX_CLICKS:
            raise UserError(f"A photo takes {MAX_CLICKS} clicks. Go on with another.")
        absent = {*said.absent} - {self.part} | ({self.part} if self.kind == "absent" else set())
        return to.saying(self.photo, points=tuple(sorted(points)), absent=tuple(sorted(absent)))


class Answer(Schema):
    """Say whether a concept is true of a photo, or with None take that back."""

    kind: Literal["answer"]
    photo: int
    part: str
    attribute: Name
    present: bool | None

    def apply(self, to: Context) -> Answers:
        key = self.part, self.attribute
        names = [one.name for one in to.tree.concepts] if to.tree else []
        to.check("concept", ": ".join(key), names)
        concepts = [one for one in to.said(self.photo).concepts if one[:2] != key]
        concepts += [] if self.present is None else [(*key, self.present)]
        return to.saying(self.photo, concepts=tuple(sorted(concepts)))


class SetClass(Schema):
    """Give a photo its class, or confirm the one that it has."""

    kind: Literal["class"]
    photo: int
    object: str

    def apply(self, to: Context) -> Answers:
        to.check("class", self.object, to.classes)
        return to.saying(self.photo, object=self.object)


class AddName(Schema):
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


class RemovePart(Schema):
    """Remove a part with its rows, marks and answers."""

    kind: Literal["remove part"]
    part: str

    def apply(self, to: Context) -> Answers:
        to.check("part", self.part, to.parts)
        photos = {
            key: replace(
                one,
                points=tuple(point for point in one.points if point[0] != self.part),
                absent=tuple(part for part in one.absent if part != self.part),
                concepts=tuple(said for said in one.concepts if said[0] != self.part),
            )
            for key, one in to.answers.photos.items()
        }
        kept = _keeping_names(to, [row for row in to.answers.rows if row.part != self.part])
        parts = tuple(part for part in kept.parts if part != self.part)
        return replace(kept, photos=_not_empty(photos), parts=parts)


class RemoveClass(Schema):
    """Remove a class that no photo has, with its rows."""

    kind: Literal["remove class"]
    object: str

    def apply(self, to: Context) -> Answers:
        to.check("class", self.object, to.classes)
        given = {one.object for one in to.answers.photos.values()}
        if self.object in (*given, *to.photos.source.objects):
            raise UserError(f"{to.classes[self.object]!r} has photos or a folder, so it stays.")
        kept = _keeping_names(to, [row for row in to.answers.rows if row.object_id != self.object])
        return replace(kept, classes=tuple(name for name in kept.classes if name != self.object))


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

    def _row(self, to: Context) -> Row:
        """Spell the names as the tree does, and take the concept's facet and the class's split."""
        new = Row("", self.part, clean_name(self.attribute, "The attribute"))
        if to.tree is None:
            return replace(new, object=self.object)
        for row in to.tree.rows:
            if name_key(row.part) == name_key(new.part):
                same = name_key(row.attribute) == name_key(new.attribute)
                new = Row("", *row.concept) if same else replace(new, part=row.part)
        if self.object:
            owned = (row for row in to.tree.rows if row.object)
            own = next(row for row in owned if to.class_keys.get(row.object_id) == self.object)
            new = replace(new, object=own.object, id=own.id, split=own.split)
        return new


def _keeping_names(to: Context, rows: Sequence[Row]) -> Answers:
    """Take these rows, but lose no part or class that only the others named."""
    classes = (key for key in to.classes if key not in to.photos.source.objects)
    return replace(to.answers, rows=tuple(rows), parts=tuple(to.parts), classes=tuple(classes))


Edit = Mark | Answer | SetClass | AddName | RemovePart | RemoveClass | EditRow
