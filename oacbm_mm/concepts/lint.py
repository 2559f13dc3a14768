"""Warnings about a tree that is valid but would make a poor bottleneck."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

from .tree import Concept, ConceptTree
from .words import ClassNames, markers, words

_SHOWN = 20
_FILLERS = frozenset(words("a an and the with in of very colour color coloured colored shaped"))


def lint(tree: ConceptTree) -> list[str]:
    """Describe each finding in a sentence, at most 20 of a kind. Time is linear in the rows.

    Args:
        tree: The tree to look over.

    Returns:
        The warnings, or none for a sound tree.
    """
    checks = {
        "groups of objects that no concept separates": _inseparable(tree),
        "groups of near-duplicates": _near_duplicates(tree),
        "attributes that name a class": _named_classes(tree),
        "repeated rows": _repeated(tree),
        "rows that say nothing": _idle(tree),
    }
    warnings: list[str] = []
    for kind, findings in checks.items():
        warnings += islice(findings, _SHOWN)
        if more := sum(1 for _ in findings):
            warnings.append(f"There are {more:,} more {kind}.")
    owned = {row.concept for row in tree.rows if row.object}
    if tree.objects and (
        free := [concept.name for concept in tree.concepts if concept not in owned]
    ):
        warnings.append(
            f"No object has {_listed(free)}. An empty object cell does not repeat the one above."
        )
    return warnings


def _inseparable(tree: ConceptTree) -> Iterator[str]:
    owned: dict[str, set[Concept]] = {key: set() for key in tree.object_ids}
    for row in tree.concept_rows:
        if row.object:
            owned[row.object_id].add(row.concept)
    names = zip(tree.object_ids, tree.objects, strict=True)
    for group in _groups(
        (frozenset(owned[key]), name if key == name else f"{name} ({key})") for key, name in names
    ):
        yield f"No concept separates {_listed(group)}. Give each an attribute that the rest lack."


def _near_duplicates(tree: ConceptTree) -> Iterator[str]:
    for group in _groups((words(part) or part, part) for part in tree.parts):
        yield f"The parts {_listed(group)} are near-duplicates. Use one wording."
    phrases = [words(concept.attribute) for concept in tree.concepts]
    stems = _stems({word for phrase in phrases for word in phrase})
    keys = (
        (
            concept.part,
            concept.facet,
            markers(phrase),
            *sorted(filter(None, map(stems.get, phrase))),
        )
        if phrase
        else concept
        for concept, phrase in zip(tree.concepts, phrases, strict=True)
    )
    for group in _groups(zip(keys, (concept.name for concept in tree.concepts), strict=True)):
        yield f"The concepts {_listed(group)} are near-duplicates. Use one wording."


def _stems(vocabulary: set[str]) -> dict[str, str]:
    """Give each word but the fillers a key that its inflections and likely typos share."""
    stems = {}
    for word in vocabulary - _FILLERS:
        stem = word
        if word.isalpha() and 4 < len(word) < 30:
            shorter = (word[:index] + word[index + 1 :] for index in range(1, len(word) - 1))
            stem = next(
                (other for other in shorter if len(other) > 4 and other in vocabulary), word
            )
            stem = re.sub(r"(?<=...)(ed|ing|ish)$", "", stem)
            stem = stem[0] + "".join(sorted(stem[1:])) if len(stem) > 4 else stem
        stems[word] = stem
    return stems


def _named_classes(tree: ConceptTree) -> Iterator[str]:
    classes = ClassNames(tree.objects)
    for concept in tree.concepts:
        if found := classes.within(concept.attribute):
            yield f"{concept.name!r} names the class {_listed(found)}. Say how the part looks."


def _repeated(tree: ConceptTree) -> Iterator[str]:
    counts = Counter((row.object_id, row.concept) for row in tree.rows if row.part)
    for (owner, concept), count in counts.items():
        if count > 1:
            yield f"{owner or 'The tree'!r} has {concept.name!r} in {count} rows. Keep one."


def _idle(tree: ConceptTree) -> Iterator[str]:
    described = {row.object_id for row in tree.rows if row.part}
    for row in tree.rows:
        if not row.part and row.object_id in described:
            yield f"{row.object!r} has parts, and a row with none. Fill that in, or delete it."
        if row.value and not row.facet:
            yield f"{row.concept.name!r} has a value and no facet. Name its table's column there."


def _groups(pairs: Iterable[tuple[Hashable, str]]) -> list[list[str]]:
    groups = defaultdict(list)
    for key, name in pairs:
        groups[key].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _listed(names: Sequence[str]) -> str:
    shown = [repr(name) for name in names[:5]]
    if len(names) > 5:
        shown.append(f"{len(names) - 5:,} more")
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"
