"""What a person can say of one photo.

Every edit has two methods of a `Context`. `apply` gives the new answers, or says why not.
`describe` says what is done, in words that follow "Undid".
"""

from typing import Annotated, Literal

from pydantic import Field

from oacbm_mm.datasets.layouts.answers import Answers
from oacbm_mm.datasets.layouts.files import Schema
from oacbm_mm.datasets.layouts.source import UNSORTED
from oacbm_mm.errors import UserError
from oacbm_mm.teaching.context import Context

MAX_CLICKS = 50
"""The most clicks on one photo."""

Share = Annotated[float, Field(ge=0, le=1)]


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

    def describe(self, to: Context) -> str:
        verb = "forgetting" if self.kind == "forget" else "marking"
        how = " as not there" * (self.kind == "absent")
        return f"{verb} “{self.part}”{how} on {to.photos.keys[self.photo]}"


class Answer(Schema):
    """Say whether a concept is true of a photo, or with None take that back."""

    kind: Literal["answer"]
    photo: int
    part: str
    attribute: str = Field(min_length=1)
    present: bool | None

    def apply(self, to: Context) -> Answers:
        key = self.part, self.attribute
        names = [one.name for one in to.tree.concepts] if to.tree else []
        to.check("concept", ": ".join(key), names)
        concepts = [one for one in to.said(self.photo).concepts if one[:2] != key]
        concepts += [] if self.present is None else [(*key, self.present)]
        return to.saying(self.photo, concepts=tuple(sorted(concepts)))

    def describe(self, to: Context) -> str:
        verb = {True: "saying yes", False: "saying no", None: "taking back the answer"}
        photo = to.photos.keys[self.photo]
        return f"{verb[self.present]} to “{self.part}: {self.attribute}” on {photo}"


class File(Schema):
    """Give a photo a class, or with "" none. To "keep" a class is to vouch for it too."""

    kind: Literal["class", "keep"]
    photo: int
    object: str

    def apply(self, to: Context) -> Answers:
        to.check("class", self.object, {UNSORTED, *to.classes})
        said, keep = to.said(self.photo), self.kind == "keep"
        folder = to.photos.source.samples[self.photo].object
        if said.class_in(folder) == self.object and not keep:
            return to.saying(self.photo, left_out=False)
        given = self.object if self.object or folder else None
        return to.saying(self.photo, object=given, confirmed=keep, left_out=False)

    def describe(self, to: Context) -> str:
        photo = to.photos.keys[self.photo]
        if not self.object:
            return f"unsorting {photo}"
        verb = "keeping" if self.kind == "keep" else "filing"
        return f"{verb} {photo} under “{to.classes[self.object]}”"


class LeaveOut(Schema):
    """Keep a photo from the model, or take it in again. What was said of it stays."""

    kind: Literal["leave out", "take in"]
    photo: int

    def apply(self, to: Context) -> Answers:
        return to.saying(self.photo, left_out=self.kind == "leave out")

    def describe(self, to: Context) -> str:
        verb = "leaving out" if self.kind == "leave out" else "taking in"
        return f"{verb} {to.photos.keys[self.photo]}"


PhotoEdit = Mark | Answer | File | LeaveOut
