"""Keeping answers with their photos and classes, when files are moved and folders renamed."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from oacbm_mm.concepts.cub import species_name
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.answers import Answers
from oacbm_mm.datasets.layouts.source import Source
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.io.storage import digest, relative_path

_WITNESSES = 5  # Photos that a folder is known by.
_FIRST_BYTES = 1 << 17


def photo_root(source: Source) -> Path:
    """Give the folder from which a file of answers names the photos."""
    return source.path if source.path.is_dir() else source.path.parent


def photo_keys(source: Source) -> list[str]:
    """Name the photos as a file of answers does: by their paths from `photo_root`."""
    root = photo_root(source)
    return [relative_path(one.photo, root) for one in source.samples]


def folder_digests(source: Source) -> dict[str, dict[str, str]]:
    """Give `Answers.folders` for the data as it is now."""
    photos = group_by((one.object, one.photo) for one in source.samples)
    return {
        name: {_name(photo): _digest(photo) for photo in photos.get(name, [])[:_WITNESSES]}
        for name in source.objects
    }


def _name(photo: Path) -> str:
    return photo.name.encode(errors="replace").decode()  # It need not be valid Unicode.


def _digest(photo: Path) -> str:
    with suppress(OSError), photo.open("rb") as stream:
        return digest(stream.read(_FIRST_BYTES))[:12]
    return ""


def follow_moves(answers: Answers, source: Source) -> Answers:
    """Bring answers that were given earlier up to date with the data.

    A class folder that is gone was renamed if a new one has most of its recorded photos. An
    answered photo that is gone is the one unanswered photo of its file name.
    """
    keys = set(photo_keys(source))
    for old, new in _renamed_folders(answers.folders, source).items():
        paths = {key: f"/{key}".replace(f"/{old}/", f"/{new}/", 1)[1:] for key in answers.photos}
        moved = {key: path for key, path in paths.items() if key not in keys and path in keys}
        answers = move_class(_move_photos(answers, moved), old, new, answers.folders)
    free = group_by((Path(key).name, key) for key in keys - answers.photos.keys())
    lost = group_by((Path(key).name, key) for key in answers.photos.keys() - keys)
    found = (name for name, old in lost.items() if len(old) == len(free.get(name, ())) == 1)
    return _move_photos(answers, {lost[name][0]: free[name][0] for name in found})


def _move_photos(answers: Answers, moved: Mapping[str, str]) -> Answers:
    return replace(answers, photos={moved.get(k, k): one for k, one in answers.photos.items()})


def _renamed_folders(known: Mapping[str, Mapping[str, str]], source: Source) -> dict[str, str]:
    new = {*source.objects} - known.keys()
    photos = group_by((_name(one.photo), one) for one in source.samples if one.object in new)
    renamed = {}
    for old in sorted(known.keys() - {*source.objects}):
        homes = [
            one.object
            for name, content in known[old].items()
            for one in photos.get(name, ())
            if _digest(one.photo) == content
        ]
        if homes and 2 * homes.count(home := max(homes, key=homes.count)) > len(known[old]):
            renamed[old] = home
    return renamed


def move_class(answers: Answers, old: str, new: str, classes: Collection[str]) -> Answers:
    """Give all that was said of one class to another, which may have rows already.

    Args:
        answers: What was said.
        old: The class's key: the name of its folder, or that under which it was added.
        new: Its key from now on.
        classes: The keys of the other classes, so that each row finds its own.

    Returns:
        Answers that no longer speak of `old`.
    """
    rows, keys = answers.rows, list(dict.fromkeys([*classes, old, new]))
    ids = match_objects(keys, ConceptTree(rows)) if rows else [None] * len(keys)
    mine, theirs = ids[keys.index(old)], ids[keys.index(new)]
    if mine:
        name = species_name(new)
        owner = replace(next(row for row in rows if row.object_id == mine), object=name)
        owner = replace(owner, id=new * (name != new))
        if theirs not in (None, mine):
            owner = next(row for row in rows if row.object_id == theirs)
        had = {row.concept for row in rows if row.object_id == theirs != mine}
        rows = tuple(
            replace(row, object=owner.object, id=owner.id, split=owner.split)
            if row.object_id == mine
            else row
            for row in rows
            if row.object_id != mine or row.concept not in had
        )
    return replace(
        answers,
        photos={
            key: replace(one, object=new) if one.object == old else one
            for key, one in answers.photos.items()
        },
        rows=rows,
        classes=tuple(dict.fromkeys(new if key == old else key for key in answers.classes)),
        names={key: name for key, name in answers.names.items() if key != old},
    )
