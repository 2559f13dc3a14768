"""The registered data sets. `ConceptDataset` describes the arguments that they share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmpretrain.registry import DATASETS

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.base import ConceptDataset, Record
from oacbm_mm.datasets.holdout import HoldoutConfig
from oacbm_mm.datasets.layouts import Columns, Source, read_source
from oacbm_mm.datasets.layouts.crops import crop_objects
from oacbm_mm.datasets.layouts.cub import read_cub
from oacbm_mm.datasets.layouts.cub70 import read_cub70
from oacbm_mm.datasets.layouts.partial import add_labels
from oacbm_mm.datasets.layouts.partseg import read_partseg
from oacbm_mm.io.storage import PathLike
from oacbm_mm.registry import register

_CUB70_TREE = "oacbm_mm::partattrcub"


@register("DATASETS")
class UserDataset(ConceptDataset):
    """A folder or label file in any format that `oacbm check` reads.

    Args:
        format: The format, as `--format` names it. By default it is recognised.
        each_object: Make each labelled object a sample, cropped to its box and a margin, unless
            it is large and alone. Otherwise a photo is one sample, of its largest object.
        labels: A file or folder that labels parts on some of the photos, which are class folders.
            What it does not mark is unknown, and photos in no class folder are used too.
        image_column: The heading of the photos in the data's table. By default it is recognised.
        label_column: That of the classes. By default it is recognised.
        group_column: That of groups, such as patients, whose photos stay on one side of a
            holdout. Copies of a photo always do.
        concept_columns: Those of concept labels, beside the columns that the tree names. With
            neither, they are recognised.
    """

    _finds_copies = True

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
        format: str | None = None,
        each_object: bool = True,
        labels: PathLike | None = None,
        image_column: str | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        concept_columns: Sequence[str] | None = None,
    ) -> None:
        self.columns = Columns.of(image_column, label_column, group_column, concept_columns)
        self.format, self.each_object, self.labels = format, each_object, labels
        super().__init__(
            data_root, split, concepts, pipeline, test_mode, holdout, unseen_objects, indices
        )

    def read_source(self, tree: ConceptTree | None) -> Source:
        source = read_source(self.root, self.split, tree, self.format, self.columns)
        if self.labels is not None:
            return add_labels(source, self.labels, tree)
        return crop_objects(source) if self.each_object else source


@register("DATASETS")
class PartSegDataset(ConceptDataset):
    """The PartImageNet_Seg layout. The tree is `concepts.csv` in `data_root` by default."""

    def read_source(self, tree: ConceptTree | None) -> Source:
        return read_partseg(self.root, self.split, tree)


@register("DATASETS")
class CUBDataset(ConceptDataset):
    """CUB-200-2011, `train` or `test`, with keypoints, boxes and attributes.

    Args:
        attribute_level: "class" for the species' soft targets, "image" for each photo's own,
            "both" for the photo's own where the data has them and else its species'.
        exclude: The stems of photos to leave out, or the config of a data set whose photos to
            leave out. `metainfo["excluded"]` counts them.
    """

    def __init__(
        self,
        data_root: PathLike,
        split: str = "train",
        attribute_level: str = "class",
        exclude: Sequence[str] | Mapping[str, Any] = (),
        **shared: Any,
    ) -> None:
        if isinstance(exclude, Mapping):
            other = DATASETS.build(dict(exclude))
            exclude = [Path(other.get_data_info(n)["img_path"]).stem for n in range(len(other))]
        self.attribute_level = attribute_level
        self.exclude = frozenset([exclude] if isinstance(exclude, str) else exclude)
        super().__init__(data_root, split, **shared)

    def read_source(self, tree: ConceptTree | None) -> Source:
        source = read_cub(self.root, self.split, self.attribute_level)
        kept = [sample for sample in source.samples if sample.photo.stem not in self.exclude]
        self._metainfo["excluded"] = count = len(source.samples) - len(kept)
        if self.exclude:
            print_log(f"Excluded {count} of {len(source.samples)} CUB photos.", logger="current")
        source.samples = kept
        return source


@register("DATASETS")
class CUB70Dataset(ConceptDataset):
    """CUB70's part masks. `data_root` holds CUB_200_2011/ and AnnotationMasksPerclass/.

    `train` is a seeded 70% of each seen species' photos. `val` is the other 30% and all photos
    of unseen species. All of them are CUB test photos: see `CUBDataset`'s `exclude`.
    """

    def __init__(
        self,
        data_root: PathLike,
        split: str = "train",
        concepts: PathLike | ConceptTree | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(data_root, split, concepts or _CUB70_TREE, **shared)

    def read_source(self, tree: ConceptTree | None) -> Source:
        assert tree is not None
        return read_cub70(self.root, self.split or "train", tree)
