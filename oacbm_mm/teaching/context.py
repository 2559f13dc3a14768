"""The answers, with the photos, tree and classes that they speak of."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers
from oacbm_mm.datasets.layouts.partial import whole_tree
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError
from oacbm_mm.teaching.photos import Photos


@dataclass(frozen=True)
class Context:
    """What an edit is made to, and what the page shows.

    Attributes:
        tree: The rows, completed by `whole_tree`. None until there is a part.
        classes: The name of each class, by the key that photos know it by.
    """

    answers: Answers
    photos: Photos
    tree: ConceptTree | None
    classes: dict[str, str]

    @classmethod
    def of(cls, answers: Answers, photos: Photos, file: Path) -> "Context":
        """Work out the tree and the classes. An error in them names `file`."""
        given = {one.object for one in answers.photos.values() if one.object}
        names = sorted({*photos.source.objects, *given})
        if not (answers.rows or answers.parts):
            classes = {key: answers.names.get(key, key) for key in (*names, *answers.classes)}
            return cls(answers, photos, None, classes)
        tree = whole_tree(answers, names, file)
        keys = dict(zip(match_objects(names, tree), names, strict=True))
        pairs = zip(tree.object_ids, tree.objects, strict=True)
        return cls(answers, photos, tree, {keys.get(key, key): name for key, name in pairs})

    @property
    def parts(self) -> Sequence[str]:
        return self.tree.parts if self.tree else ()

    @cached_property
    def class_keys(self) -> dict[str, str]:
        """The key of each class, by its id in the tree."""
        return dict(zip(self.tree.object_ids, self.classes, strict=True)) if self.tree else {}

    @cached_property
    def filed(self) -> list[str | None]:
        """Each photo's class: its key, "" for none yet, and None if the photo is left out."""
        said = map(self.answers.photos.get, self.photos.keys)
        return [
            sample.object if one is None else None if one.left_out else one.class_in(sample.object)
            for one, sample in zip(said, self.photos.source.samples, strict=True)
        ]

    @cached_property
    def classes_in_use(self) -> set[str | None]:
        """The keys of the classes that have a folder, or were given to a photo."""
        return {*self.photos.source.objects, *(one.object for one in self.answers.photos.values())}

    def owner(self, row: Row) -> str:
        """Give the key of a row's class, or "" if it has none."""
        return self.class_keys.get(row.object_id, row.object_id)

    def check(self, kind: str, name: str, among: Collection[str]) -> None:
        """Refuse a name that is not, or no longer, among those of its kind."""
        if name not in among:
            raise UserError(f"There is no {kind} {name!r}. Another tab may have changed it.")

    def said(self, photo: int) -> PhotoAnswers:
        """Give all that was said of the photo of this number."""
        size = self.photos.size(photo)
        return self.answers.photos.get(self.photos.keys[photo], PhotoAnswers(size))

    def saying(self, photo: int, **changes: Any) -> Answers:
        """Give the answers with these fields of one photo changed."""
        said = {self.photos.keys[photo]: replace(self.said(photo), **changes)}
        return replace(self.answers, photos=_not_empty({**self.answers.photos, **said}))

    def saying_of_all(self, change: Callable[[PhotoAnswers], PhotoAnswers]) -> Answers:
        """Give the answers with those of every photo changed."""
        photos = {key: change(one) for key, one in self.answers.photos.items()}
        return replace(self.answers, photos=_not_empty(photos))


def _not_empty(photos: dict[str, PhotoAnswers]) -> dict[str, PhotoAnswers]:
    return {key: one for key, one in photos.items() if one != PhotoAnswers(one.size)}
