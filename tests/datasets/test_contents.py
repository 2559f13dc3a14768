import shutil

import numpy as np
import pytest

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.contents import contents_digest
from oacbm_mm.datasets.labelled import ConceptLabelDataset
from oacbm_mm.datasets.readers import CUBDataset, PartSegDataset
from tests.datasets.miniatures import (
    FURNITURE,
    save,
    two_parts,
    write_cub,
    write_furniture,
    write_photo,
)


def of_furniture(root, tree=FURNITURE):
    return contents_digest(PartSegDataset(root, concepts=tree))


def test_a_copy_has_the_same_digest_and_another_tree_has_not(tmp_path):
    root = write_furniture(tmp_path / "first")
    copy = shutil.copytree(root, tmp_path / "second", copy_function=shutil.copyfile)
    other = ConceptTree([Row("pool table", "top", "blue"), *FURNITURE.rows[1:]])
    assert of_furniture(root) == of_furniture(copy) != of_furniture(root, other)


@pytest.mark.parametrize(
    ("file", "pixels"),
    [
        ("images/train/stool_0.JPEG", two_parts(0, 255, 128)),
        ("annotations/train/stool_0.png", two_parts(3, 2, 6)),
        ("annotations/train_whole/stool_0.png", two_parts(1, 1, 1)),
    ],
)
def test_photos_and_masks_count(file, pixels, tmp_path):
    before = of_furniture(write_furniture(tmp_path))
    save(tmp_path / file, pixels)
    assert of_furniture(tmp_path) != before


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("image_class_labels.txt", "101 1", "101 2"),
        ("bounding_boxes.txt", "101 2.0", "101 3.0"),
        ("parts/part_locs.txt", "101 2 4.0", "101 2 5.0"),
        ("attributes/image_attribute_labels.txt", "101 1 1", "101 1 0"),
    ],
)
def test_classes_boxes_points_and_attributes_count(file, old, new, tmp_path):
    before = contents_digest(CUBDataset(write_cub(tmp_path), attribute_level="image"))
    file = tmp_path / "CUB_200_2011" / file
    file.write_text(file.read_text().replace(old, new))
    assert contents_digest(CUBDataset(tmp_path, attribute_level="image")) != before


def test_a_stock_readers_files_and_arrays_count(tmp_path, monkeypatch):
    photo = write_photo(tmp_path / "paella/a.jpg")
    data = ConceptLabelDataset({"type": "CustomDataset"}, "oacbm_mm::food3", tmp_path)
    digests = {contents_digest(data)}
    write_photo(photo, (8, 8))
    digests.add(contents_digest(data))
    for level in (0, 1):  # As CIFAR holds them.
        record = {"img": np.full((2, 2, 3), level, np.uint8)[..., ::-1], "gt_label": 0}
        monkeypatch.setattr(data, "get_data_info", lambda _, record=record: record)
        digests.add(contents_digest(data))
    assert len(digests) == 4
