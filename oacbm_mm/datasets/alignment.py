"""Mask alignment: from a layout's own class and part names to the numbers of a concept tree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.names import FOREGROUND, UNNAMED, name_key
from oacbm_mm.concepts.tree import Concept, ConceptTree
from oacbm_mm.datasets.concept_labels import ConceptLabels
from oacbm_mm.datasets.layouts.source import BACKGROUND, IGNORE, UNSORTED, Sample, Source
from oacbm_mm.datasets.matching import match_objects, unmatched_object
from oacbm_mm.errors import listed
from oacbm_mm.io.frames import Frame

_NAMED_CLASSES = ("folders", "table", "partimagenet", "cub", "cub70")


class Alignment:
    """The labels of one source in the numbers of one tree. `errors` lists what does not fit."""

    def __init__(self, source: Source, tree: ConceptTree) -> None:
        self.tree = tree
        self.errors: list[str] = []
        self.notes: list[str] = []
        self._has_masks, self._has_points = source.has_masks, source.has_points
        self._is_unnamed = source.parts == (FOREGROUND,)
        self._has_regions = any(sample.regions for sample in source.samples)
        parts = {name_key(part): number for number, part in enumerate(tree.parts)}
        self._parts = np.array([parts.get(name_key(p), -1) for p in source.parts], dtype=np.int64)
        columns = {_concept_key(c): n for n, c in enumerate(source.attribute_concepts)}
        self._columns = np.array([columns.get(_concept_key(c), -1) for c in tree.concepts])
        # A photo with no class yet is of the tree's only object, if it has one.
        only = tree.object_ids[0] if len(tree.objects) == 1 else ""
        self._ids = {UNSORTED: only} | self._match(source)
        self._tables: dict[str, NDArray[np.int32]] = {}
        self._check_parts(source)
        self._concepts = {_concept_key(concept): k for k, concept in enumerate(tree.concepts)}
        self._from_tables: dict[str, NDArray[np.float32]] = {}
        if source.concept_columns:
            labels = ConceptLabels(source, tree)
            pairs = zip(source.samples, labels.answers, strict=True)
            self._from_tables = {sample.name: row for sample, row in pairs if row.max() >= 0}
            self.errors += labels.errors
            self.notes += labels.notes

    def __deepcopy__(self, memo: dict[int, Any]) -> "Alignment":
        return self

    def uses(self, sample: Sample) -> bool:
        """Tell whether the photo is kept. One of an unused object is not."""
        return sample.object in self._ids

    def label(self, sample: Sample) -> int | None:
        """Look up the object's number. None if the photo has no class, or the tree none."""
        return self.tree.object_index.get(self._ids[sample.object])

    def answers(self, sample: Sample) -> NDArray[np.float32] | None:
        """Give (K,) a person's 1, 0 or -1 for each concept, if any. A click overrules a table."""
        row = self._from_tables.get(sample.name)
        if row is None and not sample.answers:
            return None
        answers = np.full(len(self.tree.concepts), -1, np.float32) if row is None else row.copy()
        keys = ((_concept_key(Concept(*key)), value) for *key, value in sample.answers)
        clicks = {self._concepts[key]: value for key, value in keys if key in self._concepts}
        groups = self.tree.exclusive_groups
        for k in (k for k, value in clicks.items() if value and groups[k] >= 0):
            answers[(groups == groups[k]) & (answers > 0)] = 0
        answers[list(clicks)] = list(clicks.values())
        return answers

    def annotations(self, sample: Sample, frame: Frame) -> dict[str, NDArray[Any]]:
        """Build the `gt_` fields that this sample has, in its upright photo or its crop of that."""
        fields: dict[str, NDArray[Any]] = {}
        size, parts, whole, points, box = sample.labels(frame)
        if self._has_regions:
            if parts is None:
                label = self.label(sample)
                shows_none = label is not None and self.tree.by_absence[label]
                parts = np.full(size[::-1], BACKGROUND if shows_none else IGNORE, dtype=np.int32)
            if self._has_masks:
                fields["gt_sem_seg"] = self._table(sample.object).take(parts, axis=1)
            if whole is None:
                whole = (parts >= 0).astype(np.int8) - (parts == IGNORE)
            fields["gt_object_mask"] = whole[None]
        if self._has_points:
            points[:, 0] = self._parts[points[:, 0].astype(np.int64)]
            fields["gt_points"] = points[points[:, 0] >= 0]
        if box is not None:
            fields["gt_box"] = box
        if sample.attributes is not None:
            fields["gt_attributes"] = np.append(sample.attributes, np.float32(-1))[self._columns]
        if sample.absent:
            absent = np.isin(np.arange(len(self.tree.parts)), self._parts[list(sample.absent)])
            fields["gt_absent"] = absent.astype(np.float32)
        if (answers := self.answers(sample)) is not None:
            fields["gt_answers"] = answers
        return fields

    def _match(self, source: Source) -> dict[str, str]:
        """Find the tree's id for each class in use."""
        photos = {sample.object: sample.photo for sample in reversed(source.samples)}
        names = list(source.objects)
        if not self.tree.objects:
            return dict.fromkeys(names, "")
        matches = match_objects(names, self.tree)
        # A labelling tool's class names are often a project's or a batch's.
        guessed = names == [UNNAMED] or source.kind not in _NAMED_CLASSES
        if guessed and len(self.tree.objects) == 1 and not any(matches):
            if names != [UNNAMED]:
                self.notes.append(f"Taken as {self.tree.objects[0]!r}: {listed(names)}.")
            return dict.fromkeys(names, self.tree.object_ids[0])
        ids = {}
        for name, match in zip(names, matches, strict=True):
            if match is None and name in photos:
                self.errors.append(unmatched_object(name, photos[name], self.tree))
            elif match is not None and match in self.tree.object_index:
                ids[name] = match
        return ids

    def _lookup(self, name: str, part: int) -> dict[str, int]:
        """Find the class's concepts of a part. Masks that name none show the class's only part."""
        owner, parts = self._ids[name], self.tree.parts
        if self._parts[part] >= 0:
            return dict(self.tree.lookup(owner, parts[self._parts[part]]))
        own = [one for one in parts if self._is_unnamed and self.tree.lookup(owner, one)]
        return dict(self.tree.lookup(owner, own[0])) if len(own) == 1 else {}

    def _table(self, name: str) -> NDArray[np.int32]:
        """Tabulate the concept of each of the source's parts for one class, as (F, parts + 2)."""
        if name not in self._tables:
            table = np.full((len(self.tree.facets), len(self._parts) + 2), IGNORE, dtype=np.int32)
            table[:, BACKGROUND] = len(self.tree.concepts)
            for part in range(len(self._parts)):
                for concept in self._lookup(name, part).values():
                    table[self.tree.facet_of[concept], part] = concept
            self._tables[name] = table
        return self._tables[name]

    def _check_parts(self, source: Source) -> None:
        regions: dict[tuple[str, int], Sample] = {}
        points: dict[int, Sample] = {}
        for sample in filter(self.uses, reversed(source.samples)):
            regions.update({(sample.object, part): sample for part in sample.region_parts})
            points.update({part: sample for part, _, _ in sample.points})
        for (name, part), sample in sorted(regions.items()):
            if not self._lookup(name, part) and not (source.lenient and self._parts[part] >= 0):
                self.errors.append(self._lacks(sample, source.parts[part]))
        missing = [part for part in sorted(points) if self._parts[part] < 0]
        if not source.lenient:
            self.errors += [self._lacks(points[part], source.parts[part]) for part in missing]
        elif missing:
            names = listed([source.parts[part] for part in missing])
            self.notes.append(f"Keypoints left out, as {self.tree.source} lacks them: {names}.")

    def _lacks(self, sample: Sample, part: str) -> str:
        number = self.label(sample)
        name = sample.object if number is None else self.tree.objects[number]
        return (
            f"{sample.origin or sample.photo} labels the part {part!r} of {name!r}, but "
            f"{self.tree.source} has no row for it. Add a row with that object and part."
        )


def _concept_key(concept: Concept) -> tuple[str, str]:
    return name_key(concept.part), name_key(concept.attribute)
