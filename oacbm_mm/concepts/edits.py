"""Editing a tree, and finding what an edited tree has kept of another."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from oacbm_mm.errors import UserError

from .names import name_key
from .tree import Concept, ConceptTree, Row


def match_classes(before: ConceptTree, after: ConceptTree) -> list[int]:
    """Give each class of `after` its number in `before`, or -1 for a new one.

    A class that is gone and a new one with just the same concepts are taken for one, renamed,
    unless a third class has those concepts too.
    """
    known, wanted = _identities(before), _identities(after)
    counts = Counter(owned for *_, owned in known) | Counter(owned for *_, owned in wanted)
    tests: list[Callable[[str, str, frozenset[tuple[str, str]]], Hashable]] = [
        lambda name, key, owned: (name, key, owned),
        lambda name, key, owned: (name, owned),
        lambda name, key, owned: (name_key(name), name_key(key)),
        lambda name, key, owned: name_key(name),
        lambda name, key, owned: (name_key(key), owned),
        lambda name, key, owned: owned if counts[owned] == 1 else object(),
    ]
    left, found = dict(enumerate(known)), [-1] * len(after.objects)
    for test in tests:
        places: dict[Hashable, list[int]] = {}
        for number, identity in left.items():
            places.setdefault(test(*identity), []).append(number)
        for label, identity in enumerate(wanted):
            if found[label] < 0 and (alike := places.get(test(*identity))):
                found[label] = alike.pop(0)
                del left[found[label]]
    return found


def _identities(tree: ConceptTree) -> list[tuple[str, str, frozenset[tuple[str, str]]]]:
    owned = (frozenset(tree.concepts[k].key for k in row.nonzero()[0]) for row in tree.ownership)
    return list(zip(tree.objects, tree.object_ids, owned, strict=True))


def respelled(tree: ConceptTree, known: ConceptTree) -> ConceptTree:
    """Spell parts and attributes as `known` does, where only case or spacing differ.

    >>> typed, known = (ConceptTree([Row("crow", *c)]) for c in (("Eye", "Red"), ("eye", "red")))
    >>> respelled(typed, known).concepts[0].name
    'eye: red'
    """
    parts = {name_key(part): part for part in known.parts if part not in tree.parts}
    keys = {one.key for one in tree.concepts}
    twins = {tuple(map(name_key, c.key)): c.attribute for c in known.concepts if c.key not in keys}
    exact = set(known.parts), {one.key for one in known.concepts}

    def spelled(row: Row) -> Row:
        part = row.part if row.part in exact[0] else parts.get(name_key(row.part), row.part)
        if (part, row.attribute) in exact[1]:
            return row if part == row.part else replace(row, part=part)
        attribute = twins.get((name_key(part), name_key(row.attribute)), row.attribute)
        return replace(row, part=part, attribute=attribute)

    rows = tuple(map(spelled, tree.rows))
    return tree if rows == tree.rows else ConceptTree(rows, tree.source)


def with_class(tree: ConceptTree, name: str, concepts: Iterable[Concept]) -> ConceptTree:
    """Add a class that owns these concepts. With none, it is defined by their absence."""
    check_class_name(tree, name)
    rows = [Row(name.strip(), *one) for one in concepts] or [Row(name.strip(), "")]
    return ConceptTree([*tree.rows, *rows], tree.source)


def without_class(tree: ConceptTree, label: int) -> ConceptTree:
    """Remove a class. Its concepts stay, since their absence may speak for the others."""
    if len(tree.objects) == 1:
        raise UserError(f"{tree.objects[label]!r} is the only class left. Add another first.")
    gone = tree.object_ids[label]
    kept = [row for row in tree.rows if not (row.object and row.object_id == gone)]
    split = "unseen" if tree.unseen_objects[label] else "seen"
    left = {row.concept for row in kept if row.split in ("seen", split)}
    owned = (tree.concepts[k] for k in tree.ownership[label].nonzero()[0])
    orphans = [replace(tree.unowned_row(one), split=split) for one in owned if one not in left]
    return ConceptTree([*kept, *orphans], tree.source)


def only_classes(tree: ConceptTree, labels: Iterable[int]) -> ConceptTree:
    """Keep these classes, and every concept in its place."""
    ids = {tree.object_ids[label] for label in labels}
    kept = (row for row in tree.rows if row.object and row.object_id in ids)
    return ConceptTree([*map(tree.unowned_row, tree.concepts), *kept], tree.source)


def without_concept(tree: ConceptTree, concept: Concept) -> ConceptTree:
    edited = ConceptTree((row for row in tree.rows if row.concept != concept), tree.source)
    if lost := [key for key in tree.object_ids if key not in edited.object_index]:
        name = tree.objects[tree.object_index[lost[0]]]
        raise UserError(
            f"{concept.name!r} is all that {name!r} has. Give it another concept, or remove it."
        )
    return edited


def with_class_renamed(tree: ConceptTree, label: int, name: str) -> ConceptTree:
    """Rename a class. It keeps its id, so that data under the old name still finds it."""
    key = tree.object_ids[label]
    check_class_name(tree, name, label)
    rows = (
        replace(row, object=name.strip(), id=key) if row.object and row.object_id == key else row
        for row in tree.rows
    )
    return ConceptTree(rows, tree.source)


def with_concept_renamed(tree: ConceptTree, old: Concept, new: Concept) -> ConceptTree:
    """Rename a concept. It keeps its value, so that a table's column of its facet still fits."""
    if new.key != old.key and any(one.key == new.key for one in tree.concepts):
        raise UserError(f"There is already a concept {new.name!r}. Choose another name.")
    kept = old.attribute if old.facet and new.attribute != old.attribute else ""
    renamed = {
        row: replace(row, part=new.part, attribute=new.attribute, value=row.value or kept)
        for row in tree.rows
        if row.concept == old
    }
    return ConceptTree((renamed.get(row, row) for row in tree.rows), tree.source)


def check_class_name(tree: ConceptTree, name: str, own: int = -1) -> None:
    """Refuse an empty name, and that of any class but number `own`."""
    if not name_key(name):
        raise UserError(f"{name!r} is no name for a class. Give one with a letter or digit.")
    for label, names in enumerate(zip(tree.objects, tree.object_ids, strict=True)):
        if label != own and name_key(name) in map(name_key, names):
            raise UserError(f"There is already a class {names[0]!r}. Choose another name.")
