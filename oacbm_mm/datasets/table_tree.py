"""A tree from a table's columns of concept labels, for data that comes with none."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oacbm_mm.concepts.files import parse_concept
from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.text import tidy
from oacbm_mm.concepts.tree import WHOLE, ConceptTree, Row
from oacbm_mm.datasets.concept_labels import ConceptLabels
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.concept_columns import YES, ConceptColumn, Headings, column_key
from oacbm_mm.datasets.layouts.source import UNSORTED, Source
from oacbm_mm.datasets.matching import match_objects

OWNED_FROM = 0.3
"""The share of a class's photos that must have a concept, for the class to own it."""
_OF_A_PART = re.compile(r"(.+) (shape|size|length|colou?r|texture|pattern)")


def with_columns(tree: ConceptTree | None, source: Source) -> ConceptTree | None:
    """Add a facet for each of the source's columns of concepts that the tree does not name.

    A class owns the concepts that `OWNED_FROM` of its photos have, or else its commonest one. A
    rare concept goes to the class that has it most. A row's weight is that share.

    Args:
        tree: What the source's other labels give, if anything.
        source: The training data.

    Returns:
        The tree. Its new facets are not yet marked as exclusive.
    """
    headings = Headings(tree) if tree else ()
    columns = [one for one in source.concept_columns if one.heading not in headings]
    if not (concepts := list(_concepts(columns, tree.parts if tree else (), source.parts))):
        return tree
    name = f"the columns of {columns[0].file}"
    answers = ConceptLabels(source, ConceptTree(concepts, name)).answers
    owners, rows = _owners(source, tree), list(tree.rows if tree else ())
    classes = np.array([sample.object for sample in source.samples])
    shares = np.zeros((len(owners), len(concepts)))
    for share, key in zip(shares, owners, strict=True):
        own = answers[classes == key]
        share[:] = (own > 0).sum(axis=0) / (own >= 0).sum(axis=0).clip(min=1)
    commonest = (shares == shares.max(axis=0, initial=0)) & (shares > 0)
    owned, described = (shares >= OWNED_FROM) | commonest, {r.object_id for r in rows if r.part}
    for (key, owner), share, has in zip(owners.items(), shares, owned, strict=True):
        has |= ~has.any() & (share == share.max()) & (share > 0)
        for k in np.flatnonzero(has):
            row = replace(concepts[k], weight=max(round(float(share[k]), 2), 0.01))
            rows.append(replace(row, object=owner.object, id=owner.id, split=owner.split))
        if not has.any() and owner.object_id not in described:
            # It shows none of the findings, or nobody has said what it shows.
            rows.append(replace(owner, part="" if (answers[classes == key] == 0).any() else WHOLE))
    rows += [row for row, has in zip(concepts, owned.any(axis=0), strict=True) if not has]
    return ConceptTree(dict.fromkeys(rows), name)


def _owners(source: Source, tree: ConceptTree | None) -> dict[str, Row]:
    """Give each class that has photos a row with no part, which names it as the tree does."""
    names = sorted({sample.object for sample in source.samples} - {UNSORTED})
    known = (
        {r.object_id: Row(r.object, "", split=r.split, id=r.id) for r in tree.rows} if tree else {}
    )
    matches = match_objects(names, tree) if tree else [None] * len(names)
    pairs = zip(names, matches, strict=True)
    return {name: known[key] if key else Row(name.replace("_", " "), "") for name, key in pairs}


def _concepts(
    columns: Sequence[ConceptColumn], parts: Sequence[str], labelled: Sequence[str]
) -> Iterator[Row]:
    """Make an unowned row for each yes/no column, and for each value of the others."""
    alike = group_by((column_key(one.heading), one) for one in columns).values()
    words = [_words(some[0].heading) for some in alike]
    if not labelled:  # Where parts are drawn, one that is never drawn would get no map.
        parts = [*parts, *(found[1] for text in words if (found := _OF_A_PART.fullmatch(text)))]
    for some, text in zip(alike, words, strict=True):
        heading = some[0].heading
        part, rest = _split(text, parts, parts[0] if len(labelled) == len(parts) == 1 else WHOLE)
        if ":" in heading.strip(": "):
            part, rest, _ = parse_concept(re.sub(":+", ":", name_key(heading).strip(": ")))
            part = next((one for one in parts if name_key(one) == part), part)
        if all(one.is_binary for one in some):
            yield Row("", part, rest or "present", heading, value=YES)
            continue
        values = {key: tidy(cell) for one in some for key, cell in one.values.items()}
        for _, value in sorted(values.items()):
            text = value if value[0] == "-" else name_key(value)
            wording = f"{text} {rest}" if text[0].isalpha() else f"{rest} {text}"
            yield Row("", part, wording.strip(), heading, value=value)


def _words(heading: str) -> str:
    return re.sub(r"^(has|is) ", "", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)))


def _split(text: str, parts: Sequence[str], default: str) -> tuple[str, str]:
    """Find the part that a heading starts with, and give its other words."""
    for part in sorted(parts, key=len, reverse=True):
        if f"{text} ".startswith(f"{name_key(part)} "):
            return part, text.removeprefix(name_key(part)).strip()
    return default, text
