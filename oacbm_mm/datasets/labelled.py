"""Class labels from any mmpretrain reader, renumbered by a concept tree."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmpretrain.datasets import CIFAR10
from mmpretrain.registry import DATASETS

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.base import ConceptDataset, Record
from oacbm_mm.datasets.layouts.source import photo_names, raise_errors
from oacbm_mm.datasets.matching import match_objects, unmatched_object
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import is_hidden
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import PathLike
from oacbm_mm.registry import register


@register("DATASETS")
class ConceptLabelDataset(ConceptDataset):
    """Wraps a reader such as ImageNet, CIFAR100, Food101 or CustomDataset.

    Each class that has photos must match an object of the tree, by its folder or its name.
    Nothing is downloaded unless the reader's config says `download=True`.

    Args:
        dataset: The reader's config, without a pipeline.
        data_root: Passed on to the reader, as is `split`.
    """

    _serialize = True

    def __init__(
        self,
        dataset: Mapping[str, Any],
        concepts: PathLike | ConceptTree | None = None,
        data_root: PathLike | None = None,
        split: str | None = None,
        **shared: Any,
    ) -> None:
        self._config = dict(dataset)
        if data_root is not None:
            self._config["data_root"] = str(data_root)
        if split is not None:
            self._config["split"] = split
        if self._config.get("pipeline"):
            raise UserError("The wrapped dataset has a pipeline. Give it to ConceptLabelDataset.")
        super().__init__(self._config.get("data_root", ""), split, concepts, **shared)

    def load_data_list(self) -> list[Record]:
        file = self._concepts
        if isinstance(file, str) and "::" not in file and not Path(file).expanduser().exists():
            imagenet = self._config.get("type") == "ImageNet"
            raise UserError(
                f"No concept tree is at {file}. Check the path, or write one with `oacbm tree "
                f"draft {'--imagenet' if imagenet else 'CLASSES'} --out {file}`."
            )
        self._set_tree(self._given_tree(), has_masks=False)
        reader = self._build_reader()
        records = _records(reader)
        ids = self._match(records, reader.metainfo.get("classes") or ())
        numbers = self.tree.object_index
        records = [
            {**record, "gt_label": numbers[ids[record["gt_label"]]]}
            for record in records
            if ids[record["gt_label"]] in numbers
        ]
        paths = [record["img_path"] for record in records if "img_path" in record]
        missing = [p for p in progress(paths, f"Checking {self.root}") if not os.path.isfile(p)]
        raise_errors([f"{p} is listed but does not exist. Unpack the data again." for p in missing])
        return records

    def _build_reader(self) -> Any:
        config = dict(self._config)
        kind = config.pop("type", None)
        reader = DATASETS.get(kind) if isinstance(kind, str) else kind
        if reader is None:
            raise UserError(
                f"dataset.type is {kind!r}. Name an mmpretrain reader, such as Food101."
            )
        if "download" in inspect.signature(reader).parameters:
            config.setdefault("download", False)
        try:
            return reader(**config)
        except (OSError, RuntimeError, AssertionError, ValueError) as error:
            name = reader.__name__
            source = name.lower() if name in ("CIFAR100", "Food101") else None
            fix = f"; `oacbm data prepare {source}` puts the data in place" if source else ""
            raise UserError(
                f"{name} cannot read {self.root}: {str(error).rstrip('.')}. "
                f"Check data_root and split{fix}."
            ) from error

    def _match(self, records: list[Record], classes: tuple[str, ...]) -> dict[int, str]:
        """The tree's id for each of the reader's labels that occurs."""
        firsts = {record["gt_label"]: record for record in reversed(records)}
        folders = [record["name"].partition("/")[0] for record in firsts.values()]
        by_folder = match_objects(folders, self.tree) if "img" not in records[0] else []
        by_name = dict(enumerate(match_objects(classes, self.tree)))
        nested = all("/" in record["name"] for record in firsts.values())
        if nested and by_folder and all(by_folder):
            by_name = dict(zip(firsts, by_folder, strict=True))
        ids = {}
        for label, record in sorted(firsts.items()):
            if (match := by_name.get(label)) is None:
                name = classes[label] if 0 <= label < len(classes) else str(label)
                where = record.get("img_path", self.root)
                raise UserError(unmatched_object(name, where, self.tree))
            ids[label] = match
        return ids


def _records(reader: Any) -> list[Record]:
    infos = [reader.get_data_info(index) for index in range(len(reader))]
    if not infos or "gt_label" not in infos[0]:
        raise UserError(f"{reader.data_root} has no labelled photo in this split. Use another.")
    if "img_path" not in infos[0]:
        order = slice(None, None, -1 if isinstance(reader, CIFAR10) else 1)  # CIFAR is RGB
        return [
            {"name": f"{n:06d}", "img": info["img"][..., order], "gt_label": int(info["gt_label"])}
            for n, info in enumerate(infos)
        ]
    paths = [Path(os.path.abspath(info["img_path"])) for info in infos]
    prefix = os.path.abspath(reader.data_prefix.get("img_path") or paths[0].parent)
    names = photo_names(paths, Path(os.path.commonpath([prefix, *paths])))
    return [
        {"name": name, "img_path": info["img_path"], "gt_label": int(info["gt_label"])}
        for name, info in zip(names, infos, strict=True)
        if not any(map(is_hidden, name.split("/")))
    ]
