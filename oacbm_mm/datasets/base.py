"""The base of every data set: a concept tree, held-out slices, and checks before training."""

import logging
from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

import oacbm_mm.datasets.stock  # noqa: F401  Stock transforms carry our labels.
from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.palette import palette, pixel_classes
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.alignment import Alignment
from oacbm_mm.datasets.concept_labels import mark_exclusive
from oacbm_mm.datasets.copies import group_copies
from oacbm_mm.datasets.holdout import HoldoutConfig, mark_unseen, parse_holdouts
from oacbm_mm.datasets.layouts.source import Source, raise_errors, sound_samples
from oacbm_mm.datasets.table_tree import with_columns
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import read_frame
from oacbm_mm.io.storage import PathLike

Record = dict[str, Any]


class ConceptDataset(BaseDataset):
    """Photos whose labels number the concepts, parts and objects of a tree.

    A subclass implements `read_source`. The data is read and checked when the data set is built.
    Each record has an int `group`, which a holdout keeps on one side, and so should a fold. The
    objects of a photo share it, and in a user's data so do its copies and a table's groups.
    A record with concept labels has `answers`, (K,) float32: 1, 0, or -1 for unknown.

    Args:
        data_root: The folder or file that holds the data.
        split: Which of the layout's splits to read.
        concepts: A tree or its path. By default, the layout's own.
        pipeline: The transforms.
        test_mode: If false, photos of unseen objects are skipped.
        holdout: `dict(fraction=0.1, seed=0, take="rest" or "held")`, a seeded slice of each
            seen class, or a list of such dicts to apply in turn.
        unseen_objects: Seen objects to treat as unseen, for choosing hyperparameters. The tree's
            own unseen objects are dropped. A "held" slice takes all photos of these objects.
        indices: Keep only these photos, or this many.
    """

    tree: ConceptTree
    _serialize = False  # samples share their tables, which serialising would copy
    _finds_copies = False

    def __init__(
        self,
        data_root: PathLike,
        split: str | None = None,
        concepts: PathLike | ConceptTree | None = None,
        pipeline: Sequence[Record | Callable[..., Any]] = (),
        test_mode: bool = False,
        holdout: HoldoutConfig = None,
        unseen_objects: Sequence[str] = (),
        indices: int | Sequence[int] | None = None,
    ) -> None:
        self.root = Path(data_root).expanduser()
        self.split = split
        self._concepts = concepts
        self._holdouts = parse_holdouts(holdout)
        self._unseen_objects = unseen_objects
        super().__init__(
            data_root=str(data_root),
            pipeline=list(pipeline),
            test_mode=test_mode,
            indices=indices,
            serialize_data=self._serialize,
        )
        self._check_photos()

    def read_source(self, tree: ConceptTree | None) -> Source:
        """Parse the layout. `tree` is the one that the config names, if any."""
        raise NotImplementedError

    def load_data_list(self) -> list[Record]:
        given = self._given_tree()
        source = self.read_source(given)
        raise_errors(source.errors)
        if not source.samples:
            raise UserError(" ".join([f"{source.path} holds no photo to use.", *source.notes]))
        tree = given or with_columns(source.default_tree(), source)
        self._set_tree(tree and mark_exclusive(tree, source.concept_columns), source.has_masks)
        alignment = Alignment(source, self.tree)
        raise_errors(alignment.errors)
        for note in source.notes + alignment.notes:
            print_log(note, logger="current", level=logging.WARNING)
        records = []
        for sample in filter(alignment.uses, source.samples):
            record: Record = {"img_path": str(sample.photo), "name": sample.name}
            if (label := alignment.label(sample)) is not None:
                record["gt_label"] = label
            if (answers := alignment.answers(sample)) is not None:
                record["answers"] = answers
            if source.partial and (sample.parts or sample.absent or sample.answers):
                record["marked"] = True
            if sample.window:
                record["window"] = sample.upright_window(read_frame(sample.photo))
            records.append({**record, "sample": sample, "alignment": alignment})
        if self._finds_copies:
            photos = [record["sample"].photo for record in records]
            classes = [record.get("gt_label") for record in records]
            groups = group_copies(photos, classes, list(map(source.groups.get, photos)))
            records = [{**one, "group": n} for one, n in zip(records, groups, strict=True)]
        return records

    def filter_data(self) -> list[Record]:
        records, numbers = self.data_list, dict[str, int]()
        for record in records:
            record.setdefault("group", numbers.setdefault(_photo_name(record), len(numbers)))
        if self._holdouts:
            records = self._slice(records)
        if not self.test_mode:
            records = [record for record in records if not self.is_unseen(record)]
        if not records:
            raise UserError(
                f"{self.data_root} has no photo left of its {len(self.data_list)} once unseen "
                "objects and the holdout are taken out. Add photos (a holdout needs two of a "
                "class that are neither copies nor of one group), or check the splits in "
                f"{self.tree.source}."
            )
        return records

    def _slice(self, records: list[Record]) -> list[Record]:
        """Apply the holdouts, each to whole groups."""
        # Photos of objects that stand in for unseen ones go with the slice that is held at the end.
        apart = {r["group"] for r in records if self._unseen_objects and self.is_unseen(r)}
        seen = [r for r in records if not self.is_unseen(r) and r["group"] not in apart]
        for holdout in self._holdouts:
            names, classes = list(map(_photo_name, seen)), [r.get("gt_label") for r in seen]
            marked = {r["name"] for r in seen if "marked" in r}
            taken = holdout.select(names, classes, marked, [r["group"] for r in seen])
            seen = list(compress(seen, taken))
        kept = {record["name"] for record in seen}
        added = apart if self._holdouts[-1].take == "held" else ()
        return [r for r in records if r["name"] in kept or r["group"] in added]

    def get_data_info(self, idx: int) -> Record:
        return {**super().get_data_info(idx), "tree": self.tree}

    def get_cat_ids(self, idx: int) -> list[int]:
        return [self.get_data_info(idx)["gt_label"]]

    def _given_tree(self) -> ConceptTree | None:
        if self._concepts is None or isinstance(self._concepts, ConceptTree):
            return self._concepts
        return read_tree(self._concepts)

    def _set_tree(self, tree: ConceptTree | None, has_masks: bool) -> None:
        if tree is None:
            raise UserError(
                f"{self.data_root} has no part labels and no concept tree of its own. "
                "Set `concepts` to a tree file; `oacbm tree draft` writes one."
            )
        self.tree = mark_unseen(tree, self._unseen_objects) if self._unseen_objects else tree
        # Stock metrics read `classes`: pixel labels in mmseg, objects in mmpretrain.
        classifies = any(map(_packs_for_a_classifier, self.pipeline.transforms))
        objects = {"classes": self.tree.objects, "palette": palette(len(self.tree.objects))}
        names = pixel_classes(self.tree) if has_masks and not classifies else objects
        self._metainfo.update(tree=self.tree, **names)

    def is_unseen(self, record: Record) -> bool:
        return "gt_label" in record and bool(self.tree.unseen_objects[record["gt_label"]])

    def _check_photos(self) -> None:
        errors: list[str] = []
        samples = [record["sample"] for record in self.data_list if "sample" in record]
        sound_samples(samples, errors, f"Checking {self.data_root}")
        raise_errors(errors)


def _photo_name(record: Record) -> str:
    return record["sample"].photo_name if "sample" in record else record["name"]


def _packs_for_a_classifier(transform: Any) -> bool:
    return getattr(transform, "task", None) == "cls" or type(transform).__name__ == "PackInputs"
