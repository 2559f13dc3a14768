"""Where the objects to draft come from: lists of names, class folders and existing trees."""

import re
import runpy
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from oacbm_mm.errors import UserError

from ..names import name_key, nearest_names
from ..text import clean_name, log, read_text
from ..tree import ConceptTree
from .class_lists import parse_class_list

_MAX_BYTES = 8 * 2**20
_SYNSET = re.compile(r"(n\d{8})(?:[\s:,;]+(.*))?")
_NUMBERED = re.compile(r"(?:\d+ )?(\d{3}\.([^\d\s].*))")


class Subject(NamedTuple):
    """An object to draft. `description` is what the model is told, if more than the name."""

    name: str
    id: str = ""
    description: str = ""
    split: str = "seen"
    parts: tuple[str, ...] = ()


def from_words(names: Sequence[str]) -> list[Subject]:
    """Read names as typed on a command line, where people also put commas between them."""
    if len(names) == 1:
        names = [name for name in names[0].split(",") if name.strip()]
    return [_subject(name.strip(", "), "--objects") for name in names]


def from_names_file(path: Path) -> list[Subject]:
    """Read one name a line, ImageNet's or CUB's class list, or a table with a `name` column."""
    text, subjects = read_text(path, _MAX_BYTES), []
    for where, cells in parse_class_list(text, str(path), path.suffix.lower() == ".csv"):
        key, name = clean_name(cells.get("id", ""), where), cells.get("name", "")
        subject = _subject(f"{key} {name}" if _SYNSET.fullmatch(key) else name, where)
        subjects.append(subject._replace(id=key or subject.id))
    return _distinct(subjects, path)


def from_folders(names: Sequence[str], root: Path) -> list[Subject]:
    """Read the names that the data at `root` gives its classes."""
    return [_subject(name, str(root)) for name in names]


def from_tree(tree: ConceptTree) -> list[Subject]:
    """List the tree's objects, with their ids, splits and parts."""
    found: dict[str, Subject] = {}
    for row in tree.rows:
        if row.object:
            subject = found.get(row.object_id, Subject(row.object, row.id, split=row.split))
            parts = subject.parts if row.part in subject.parts else (*subject.parts, row.part)
            found[row.object_id] = subject._replace(parts=parts)
    if not found:
        raise UserError(f"{tree.source} names no object. Fill in its object column.")
    return list(found.values())


def from_imagenet() -> list[Subject]:
    """List ImageNet-1k in label order, as mmpretrain names it."""
    spec = find_spec("mmpretrain")
    if spec is None or spec.origin is None:
        raise UserError("--imagenet takes its names from mmpretrain. Install it, or use --names.")
    # Importing this file of constants through its package would load torch.
    lists = runpy.run_path(str(Path(spec.origin).parent / "datasets" / "categories.py"))
    pairs = zip(lists["IMAGENET_SIMPLE_CATEGORIES"], lists["IMAGENET_CATEGORIES"], strict=True)
    return [
        Subject(name, description=name if name == full else f"{name} ({full})")
        for name, full in pairs
    ]


def with_parts(
    subjects: Sequence[Subject],
    groups: Mapping[str, tuple[str, ...]],
    aliases: Mapping[str, str],
    path: Path,
) -> tuple[list[Subject], list[tuple[str, str]]]:
    """Give each subject the labelled parts of the owner of its name or id, or of the only owner.

    Args:
        subjects: With none, the owners are the objects.
        groups: The parts of each owner that the data at `path` labels.
        aliases: The owner that each further `name_key` stands for.

    Returns:
        The subjects, and each labelled (owner, part) that none of them took.
    """
    if not subjects:
        if "" in groups:
            raise UserError(
                f"{path} does not say what has the part {groups[''][0]!r}. "
                "Name the object too, as in --objects car."
            )
        return [Subject(owner, parts=parts) for owner, parts in groups.items()], []
    by_name = {**aliases, **{name_key(owner): owner for owner in groups}}
    default = next(iter(groups)) if len(groups) == 1 else ""
    result, taken = [], set()
    for subject in subjects:
        keys = (name_key(key) for key in (subject.id, subject.name) if key)
        owner = next((by_name[key] for key in keys if key in by_name), default)
        if owner not in groups:
            near = ", ".join(nearest_names(subject.name, groups))
            log.warning(f"{path} labels no part of {subject.name!r}. It has {near}.")
        taken.add(owner)
        result.append(subject._replace(parts=groups.get(owner, subject.parts)))
    left = [(owner, part) for owner in groups if owner not in taken for part in groups[owner]]
    return result, left


def _subject(text: str, where: str) -> Subject:
    text = clean_name(text, where)
    if synset := _SYNSET.fullmatch(text):
        if not (synonyms := (synset[2] or "").strip('", ').replace("_", " ")):
            raise UserError(
                f"{where}: {text} is a synset with no name. Give --names a list with lines such "
                "as 'n01440764 tench'."
            )
        return Subject(synonyms.partition(",")[0].strip(), synset[1], synonyms)
    if numbered := _NUMBERED.fullmatch(text):
        return Subject(numbered[2].replace("_", " "), numbered[1])
    if not any(map(str.isalpha, text)):
        raise UserError(f"{where}: {text!r} is not a name. Write what the object is, in words.")
    return Subject(" ".join(text.replace("_", " ").split()))


def _distinct(subjects: list[Subject], path: Path) -> list[Subject]:
    if not subjects:
        raise UserError(f"{path} has a header and no names. Write one object a line.")
    for key, count in Counter(subject.id for subject in subjects).items():
        if key and count > 1:
            raise UserError(f"{path} has the id {key} twice. Keep one line for it.")
    return subjects
