"""Which of the labels of whole photos are their classes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from oacbm_mm.concepts.names import name_key
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto
from oacbm_mm.datasets.layouts.source import Source
from oacbm_mm.errors import listed


def read_tags(source: Source, photos: Sequence[AnnotatedPhoto], known: Collection[str]) -> None:
    """Take tags as classes: the tree's, all if nothing is drawn, or else one on every photo."""
    _unify_spellings(source, photos)
    drawn = [photo for photo in photos if photo.annotations]
    sorts = all(len(p.tags) == 1 and not p.object for p in drawn)
    sorts &= not drawn or (not known and len({tuple(photo.tags) for photo in drawn}) > 1)
    unused = set()
    for photo in photos:
        tags = [tag for tag in photo.tags if name_key(tag) in known]
        tags = tags or (photo.tags if sorts else [])
        unused |= set(photo.tags) - set(tags)
        if len(tags) > 1:
            fix = ", or name the choice with --label-column" * (source.kind == "label-studio")
            source.errors.append(
                f"{photo.origin} gives {photo.photo} the classes {listed(tags)}. Keep one{fix}."
            )
        photo.tags = tags if len(tags) == 1 else []
        photo.object = tags[0] if photo.tags else photo.object
    source.note("Tags that were not taken as classes", sorted(unused))
    names = {tag for photo in photos for tag in photo.tags}
    mixed = {name for name in mixtures(names) if name_key(name) not in known}
    if some := [photo for photo in photos if mixed.intersection(photo.tags)]:
        source.errors.append(
            f"{some[0].origin} gives {len(some)} photos several classes in one label, as "
            f"{some[0].tags[0]!r} for {some[0].photo}. Keep one for each photo. If such a label is "
            "one class, name it in a tree, and give that to --concepts."
        )


def mixtures(labels: Collection[str]) -> set[str]:
    """Find the labels that are lists of labels.

    >>> sorted(mixtures({"dent", "rust", "dent rust", "chip;dent", "dent in lid"}))
    ['chip;dent', 'dent rust']
    """
    words = {label: re.split(r"[\s,+&/]+", label) for label in labels}
    lengths, distinct = set(map(len, words.values())), set().union(*words.values())
    are_combined = len(labels) > len(distinct) and len(lengths) > 1
    return {
        label
        for label, own in words.items()
        if re.search(r"\w\s*[;|]\s*\w", label)
        or ("," in label and any(piece.strip() in labels for piece in label.split(",")))
        or (len(own) > 1 and (are_combined or all(word in labels for word in own)))
    }


def _unify_spellings(source: Source, photos: Sequence[AnnotatedPhoto]) -> None:
    """Give each tag its commonest spelling, or else its plainest."""
    counts = Counter(tag for photo in photos for tag in photo.tags)
    ranked = sorted(counts, key=lambda tag: (-counts[tag], len(tag.encode(errors="replace"))))
    spellings = group_by((name_key(tag), tag) for tag in ranked)
    for photo in photos:
        photo.tags = list(dict.fromkeys(spellings[name_key(tag)][0] for tag in photo.tags))
    others = [f"{tag!r} as {some[0]!r}" for some in spellings.values() for tag in some[1:]]
    source.note("Labels that were read as another spelling", others)
