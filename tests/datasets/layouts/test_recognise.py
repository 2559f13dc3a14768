"""What is said about data that is ambiguous, broken or overruled."""

import argparse
import doctest
import json
import re

import numpy as np
import pytest

from oacbm_mm.cli._data import add_data_arguments
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.layouts import naming, read_source
from oacbm_mm.datasets.layouts.recognise import FORMATS
from oacbm_mm.datasets.layouts.source import raise_errors
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import read_frame
from tests.datasets import exports
from tests.datasets.exports import CLASSES, PARTS, lamps, write_lines
from tests.datasets.miniatures import save, write_photo

FLAT = dict(photo="images/{stem}.jpg", mask="masks/{stem}.png")


def class_folders(root, folder="{kind}"):
    for lamp in lamps():
        lamp.photo(root / folder.format(kind=lamp.kind, split=lamp.split("north", "south")))
    return root


def test_the_examples_of_names():
    assert doctest.testmod(naming) == (0, 2)


def test_the_help_lists_every_format():
    add_data_arguments(parser := argparse.ArgumentParser())
    assert {*FORMATS} <= {*re.split(r"[,\s]+", parser.format_help().replace("-\n" + 17 * " ", "-"))}


def test_format_overrules_and_the_other_format_is_named(tmp_path):
    exports.masks(tmp_path, lamps(), **FLAT, legend=("classes.txt", PARTS))
    write_lines(tmp_path / "labels.csv", [f"{lamp.name},{lamp.kind}" for lamp in lamps()])
    report = check_data(tmp_path)
    assert "(--format masks), with no splits" in report.summaries[0]
    assert report.parts == {"all": dict.fromkeys(PARTS, 6)}
    assert "give --format table" in report.warnings[0]
    assert check_data(tmp_path, format="table").classes == {"all": dict.fromkeys(CLASSES, 3)}
    assert read_source(tmp_path, format="folders").objects == ("images", "masks")
    for format, message in [("yolo", "does not hold YOLO labels"), ("png", "Give one of: cub")]:
        with pytest.raises(UserError, match=message):
            check_data(tmp_path, format=format)


def test_split_takes_any_folder_and_any_spelling(tmp_path):
    class_folders(tmp_path / "a", "{split}/{kind}")
    assert "For a split, give --split: north, south" in check_data(tmp_path / "a").warnings[0]
    assert check_data(tmp_path / "a", split="south").classes == {"south": dict.fromkeys(CLASSES, 1)}
    exports.masks(
        tmp_path / "b",
        lamps(),
        "{split}/{stem}.jpg",
        "{split}/{stem}.png",
        splits=("Training", "valid"),
    )
    assert read_source(tmp_path / "b", "val").split == "valid"


@pytest.mark.parametrize(
    "classes", [("train", "bus"), ("valid", "invalid"), ("mask", "no mask"), ("test tube", "val")]
)
def test_classes_that_are_named_like_splits_or_masks(tmp_path, classes):
    for name in classes:
        write_photo(tmp_path / name / "1.png")
    assert set(read_source(tmp_path).objects) == set(classes)


@pytest.mark.parametrize("folder", ["test", "test/test", "test/images", "test/unknown"])
def test_a_split_without_labels_is_skipped(tmp_path, folder):
    write_photo(class_folders(tmp_path, "train/{kind}") / folder / "new.jpg")
    report = check_data(tmp_path, tree=ConceptTree(Row(name, "shade") for name in CLASSES))
    assert (report.errors, list(report.classes), len(report.warnings)) == ([], ["train"], 1)
    assert "Splits skipped" in report.warnings[0]


@pytest.mark.parametrize(
    ("file", "text"),
    [("via.json", '{"lamp0.jpg": {"regions": []}}'), ("lamp0.txt", "A lamp."), ("a.xlsx", "")],
)
def test_labels_in_no_known_format_are_named(tmp_path, file, text):
    write_lines(class_folders(tmp_path / "flat", "images") / file, [text])
    with pytest.raises(UserError, match=f"labels that fit no format: .*{file}"):
        read_source(tmp_path / "flat")
    assert read_source(tmp_path / "flat", format="folders").objects == ("object",)
    write_lines(class_folders(tmp_path / "sorted") / file, [text])
    assert file in read_source(tmp_path / "sorted").notes[0]


def test_masks_that_match_no_photo_are_no_class(tmp_path):
    exports.masks(tmp_path, lamps(), "images/{stem}.jpg", "masks/of{stem}.png")
    with pytest.raises(UserError, match="Name each mask like its photo"):
        read_source(tmp_path)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_black_and_white_masks_are_one_part(tmp_path, suffix):
    def paint(ids):
        return np.uint8(255) * (ids > 0)

    source = read_source(
        exports.masks(tmp_path, lamps(), "images/{stem}.jpg", "masks/{stem}." + suffix, paint=paint)
    )
    drawn, _ = source.samples[0].regions.draw(read_frame(source.samples[0].photo))
    assert source.parts == ("foreground",)
    assert np.array_equal(drawn == 0, lamps()[0].ids() > 0)


def test_white_is_ignored_in_every_split_if_any_has_ids(tmp_path):
    exports.masks(tmp_path, lamps()[:5], "{split}/{stem}.jpg", "{split}/{stem}.png")
    save(tmp_path / "val/lamp4.png", np.uint8(255) * (lamps()[4].ids() > 0))
    assert check_data(tmp_path).parts["val"] == {}


def test_bad_masks_are_named(tmp_path):
    exports.masks(tmp_path, lamps(), **FLAT, legend=("classes.txt", ["background", *PARTS]))
    save(tmp_path / "masks/lamp0.png", lamps()[0].ids() * 3)
    save(tmp_path / "masks/lamp1.png", lamps()[1].ids()[..., None] * np.uint8([1, 2, 3]))
    save(tmp_path / "masks/lamp2.png", lamps()[2].ids()[1:])
    (tmp_path / "masks/lamp3.png").rename(tmp_path / "masks/other.png")
    report = check_data(tmp_path)
    expected = ["lamp0.png holds the ids 6, 9", "labelmap.txt", "lamp2.png is 40x19"]
    assert all(words in error for words, error in zip(expected, report.errors, strict=True))
    assert "other.png" in report.warnings[0] and "lamp3.jpg" in report.warnings[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 20 10 8 8", "no fraction of the photo"),
        ("7 0.5 0.5 0.1 0.1", "class 7 has no name"),
        ("0 0,5 0,5 0,1 0,1", "expected a class number"),
    ],
)
def test_bad_yolo_lines_are_named(tmp_path, line, message):
    exports.yolo(tmp_path, lamps(), exports.yolo_boxes)
    write_lines(tmp_path / "classes.txt", PARTS)
    write_lines(tmp_path / "train/labels/lamp1.txt", ["", line])
    (error,) = read_source(tmp_path).errors
    assert "lamp1.txt, line 2" in error and message in error


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["file,age,maker", "lamp0.jpg,3,Ann"], "has no column of labels.*--label-column"),
        (["file,pixels", "lamp0.jpg,1 4 9 2"], "no classes, such as '1 4 9 2'"),
        (["lamp0.jpg,a", "lamp0.jpg,b"], "the classes a, b"),
        (["lamp0.jpg,a", "lost.jpg,b"], "lost.jpg, which is nowhere"),
    ],
)
def test_bad_tables_are_named(tmp_path, lines, message):
    write_lines(class_folders(tmp_path, "images") / "labels.csv", lines)
    with pytest.raises(UserError, match=rf"labels\.csv .*{message}"):
        raise_errors(read_source(tmp_path).errors)


def test_a_local_encoding_is_named(tmp_path):
    exports.labelme(tmp_path, lamps()[:1], lambda lamp: [("灯罩", "point", [[1, 1]], {})])
    file = tmp_path / "lamp0.json"
    file.write_text(json.dumps(json.loads(file.read_text()), ensure_ascii=False), "gbk")
    with pytest.raises(UserError, match=r"lamp0\.json is not in the UTF-8 encoding.*GBK"):
        read_source(tmp_path)


def test_a_part_that_only_one_split_labels_is_a_warning(tmp_path):
    data = lamps()
    del data[0].boxes["foot"]
    for split, lamp in zip(("train", "valid"), data, strict=False):
        exports.coco(lamp.photo(tmp_path / split).with_name("_annotations.coco.json"), [lamp])
    report = check_data(tmp_path)
    assert (report.errors, report.warnings[0]) == (
        [],
        "valid: parts that train never labels: foot.",
    )


def test_of_two_exports_each_takes_its_own_photos(tmp_path):
    for name in ("first", "second"):
        exports.coco(tmp_path / name / "result.json", lamps(), name="..\\..\\media\\upload\\{}")
        class_folders(tmp_path / name, "images")
    source = read_source(tmp_path / "second")
    assert [s.photo for s in source.samples] == sorted(tmp_path.glob("second/images/*"))


def test_a_video_export_is_refused(tmp_path):
    write_photo(tmp_path / "frame_000000.png")
    write_lines(tmp_path / "annotations.xml", ["<annotations><track id='0'/></annotations>"])
    with pytest.raises(UserError, match="CVAT for images"):
        read_source(tmp_path)
