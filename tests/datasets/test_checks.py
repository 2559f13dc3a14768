import shutil

import numpy as np
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.checks import check_data
from tests.datasets.miniatures import (
    FURNITURE,
    save,
    square,
    two_parts,
    write_coco,
    write_cub,
    write_furniture,
    write_photo,
)


def test_counts_by_class_part_and_split(tmp_path):
    write_furniture(write_furniture(tmp_path, photos=2), split="val")
    report = check_data(tmp_path, tree=FURNITURE)
    assert (report.errors, report.warnings, report.sheet) == ([], [], None)
    assert report.classes["train"] == dict.fromkeys(FURNITURE.objects, 2)
    assert report.parts["val"] == {"top": 1, "seat": 2, "leg": 3}


def test_one_pass_names_every_fault(tmp_path):
    write_furniture(write_furniture(tmp_path, photos=2), split="val")
    photos, masks = tmp_path / "images/train", tmp_path / "annotations/train"
    (photos / "stool_0.JPEG").write_bytes((photos / "stool_0.JPEG").read_bytes()[:700])
    save(masks / "stool_1.png", two_parts(2, 3, 6)[:8])
    save(masks / "bench_0.png", two_parts(4, 77, 6))
    shutil.copy(photos / "pool-table_1.JPEG", tmp_path / "images/val/pool-table_0.JPEG")
    report = check_data(tmp_path, tree=ConceptTree(FURNITURE.rows[1:]), out=tmp_path / "out")
    expected = [
        "bench_0.png holds the unknown ids 77",
        "train/pool-table_0.png labels the part 'top'",
        "stool_0.JPEG cannot be read",
        "stool_1.png is 24x8",
        "val/pool-table_0.png labels the part 'top'",
        "shared between splits",
    ]
    for message, error in zip(expected, report.errors, strict=True):
        assert message in error
    assert report.sheet.is_file()


def test_empty_classes_and_duplicates_are_warnings(tmp_path):
    shutil.copy(write_photo(tmp_path / "stool/1.jpg"), tmp_path / "stool/2.jpg")
    (tmp_path / "bench").mkdir()
    report = check_data(tmp_path, tree=FURNITURE)
    assert report.errors == []
    for message, warning in zip(
        ["bench", "pool table", "Duplicates"], report.warnings, strict=True
    ):
        assert message in warning


def test_a_part_that_only_val_labels_is_a_warning(tmp_path):
    door = {"segmentation": [square(2, 2, 12, 10)]}
    train = write_coco(tmp_path / "train", [door], ["door"])
    val = write_coco(tmp_path / "val", [door], ["dor"])
    report = check_data(train, val)
    assert (report.errors, report.warnings) == ([], ["val: parts that train never labels: dor."])


def test_a_layout_given_as_val_is_read_at_its_scoring_split(tmp_path):
    report = check_data(write_cub(tmp_path, photos=3), tmp_path, out=tmp_path)
    assert report.errors == []
    assert [counts.total() for counts in report.classes.values()] == [2, 4]


def test_the_sheet_shows_the_label_where_it_lies(tmp_path):
    file = write_coco(tmp_path, [{"segmentation": [square(0, 0, 12, 16)]}])
    save(tmp_path / "JPEGImages/a.jpg", np.zeros((16, 24, 3), np.uint8))
    with Image.open(check_data(file, out=tmp_path / "out").sheet) as sheet:
        assert max(sheet.getpixel((80, 120))) > 100
        assert sheet.getpixel((260, 120)) == (0, 0, 0)
