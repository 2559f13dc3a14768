"""Each photo's truth about the concepts of a tree, from the columns of its tables."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import Concept, ConceptTree
from oacbm_mm.datasets.layouts.concept_columns import (
    MINUS,
    NO,
    UNKNOWN,
    YES,
    ConceptColumn,
    Headings,
    cell_key,
    column_key,
)
from oacbm_mm.datasets.layouts.source import Source, noted
from oacbm_mm.errors import listed


class ConceptLabels:
    """The source's columns of concepts, in the numbers of one tree.

    Attributes:
        answers: (N, K) 1, 0 or -1 (unknown), for each of the source's samples.
        errors: The columns that do not fit the tree, and `notes` what was assumed or left out.
    """

    def __init__(self, source: Source, tree: ConceptTree) -> None:
        self.errors: list[str] = []
        self.notes: list[str] = []
        self._tree, self._headings = tree, Headings(tree)
        photos = [os.path.abspath(sample.photo) for sample in source.samples]
        counts = Counter(photos)
        numbers = {photo: n for n, photo in enumerate(photos) if counts[photo] == 1}
        said = np.zeros((2, len(photos), len(tree.concepts)), dtype=bool)  # No, and yes.
        for column in source.concept_columns:
            if column.heading not in self._headings:
                self._name_stray(column, source.columns.concepts)
                continue
            rows = np.array([numbers.get(photo, -1) for photo in column.photos])
            cells = np.array(column.cells, dtype=object)[rows >= 0].tolist()
            rows = rows[rows >= 0]
            for concept, truth in self._read(column, cells).items():
                said[truth[truth >= 0], rows[truth >= 0], concept] = True
        self.answers = np.where(said[0] == said[1], -1, said[1]).astype(np.float32)
        shared = sorted(photo for photo in counts if counts[photo] > 1)
        clashes = [photos[n] for n in np.flatnonzero((said[0] & said[1]).any(axis=1))]
        silent = [photo for photo, n in numbers.items() if not said[:, n].any()]
        unasked = [tree.concepts[k].name for k in np.flatnonzero(~said.any(axis=(0, 1)))]
        self.notes += noted("A row cannot say which object it means, so none is used in", shared)
        self.notes += noted("Where their rows disagree, a concept is unknown for", clashes)
        if said.any():
            self.notes += noted("Photos with no concept label", silent)
            unasked = [name for name in unasked if name not in tree.parts]
            self.notes += noted("Concepts that no column labels", unasked, 10)

    def _read(self, column: ConceptColumn, cells: Sequence[str]) -> dict[int, NDArray[np.int64]]:
        """Give each concept of the column 1, 0 or -1 for each of the cells."""
        values, distinct = concept_values(column, self._tree, self._headings), dict.fromkeys(cells)
        is_binary = {*values.values()} <= {YES, NO}
        keys = {cell: cell_key(cell) for cell in distinct}
        if is_binary:
            minus = "" if column.has_zeros else NO
            keys = {cell: minus if key == MINUS else key for cell, key in keys.items()}
        expected = {YES, NO} if is_binary else {*values.values()}
        unknown = UNKNOWN - expected
        where = f"{column.file}, column {column.heading!r}"
        if odd := [repr(cell) for cell, key in keys.items() if key not in expected | unknown]:
            if column_key(column.heading) in self._headings.facets:
                self.notes.append(
                    f"{where}: {self._tree.source} has no concept for {listed(odd, 10)}, so all "
                    "concepts of that facet are false there. Mend the cells, or add rows."
                )
            else:
                self.errors.append(
                    f"{where} names a concept, but holds {listed(odd)}. Write 1 or 0, yes or no, "
                    "or nothing for unknown. For categories, make the heading a facet of the tree."
                )
        if is_binary and {*keys.values()} == {YES, ""}:
            self.notes.append(f"{where} never says no. An empty cell is unknown: write 0 for no.")
        found = np.array([keys[cell] for cell in cells], dtype=str)
        is_unknown = np.isin(found, list(unknown))
        return {k: np.where(is_unknown, -1, found == value) for k, value in values.items()}

    def _name_stray(self, column: ConceptColumn, named: Sequence[str]) -> None:
        text = f"{column.file}: {column.heading!r} is no facet or concept of {self._tree.source}"
        if column_key(column.heading) in map(column_key, named):
            self.errors.append(
                f"{text}. Give the tree rows with that facet and the column's values, or leave the "
                "column out of --concept-columns."
            )
        else:
            self.notes.append(f"{text}, so it was not read.")


def concept_values(column: ConceptColumn, tree: ConceptTree, headings: Headings) -> dict[int, str]:
    """Give each concept that the column labels the `cell_key` that makes it true."""
    key = column_key(column.heading)
    values = {k: cell_key(tree.values[k]) or YES for k in headings.facets.get(key, ())}
    fits = values and not (column.is_binary and column.values.keys().isdisjoint(values.values()))
    if fits or key not in headings.concepts:
        return values
    return dict.fromkeys(headings.concepts[key], YES)


def mark_exclusive(tree: ConceptTree, columns: Sequence[ConceptColumn]) -> ConceptTree:
    """Make each facet exclusive that a column of categories labels, since a cell has one value."""
    headings, marked = Headings(tree), set[Concept]()
    for column in columns:
        values = concept_values(column, tree, headings)
        for part in {tree.part_of[k] for k in values}:
            own = {k: value for k, value in values.items() if tree.part_of[k] == part}
            if len(set(own.values())) == len(own) > 1:
                marked.update(tree.concepts[k] for k in own)
    rows = tuple(replace(r, exclusive=True) if r.concept in marked else r for r in tree.rows)
    return tree if rows == tree.rows else ConceptTree(rows, tree.source)
