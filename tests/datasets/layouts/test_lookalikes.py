"""Data that looks like something else: masks like classes, names like numbers, and so on."""

import numpy as np
import pytest

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.layouts import open_layout, read_source
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import read_frame
from tests.datasets import exports
from tests.datasets.exports import CLASSES, HIGH, PARTS, WIDE, lamps, write_lines

TREE = ConceptTree(Row(name, "shade") for name in CLASSES)
COLOURS = np.uint8([[0, 0, 0], [200, 0, 0], [0, 200, 0], [0, 0, 200]])


def assert_parts(root, names=PARTS):
    source = read_source(root)
    drawn, _ = (sample := source.samples[0]).regions.draw(read_frame(sample.photo))
    assert (source.errors, source.parts) == ([], names)
    assert np.array_equal(np.maximum(drawn + 1, 0), lamps()[0].ids())


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("default/{stem}.jpg", "defaultannot/{stem}.png"),
        ("Lamp_Photos/{stem}.jpg", "Lamp_Masks/{stem}.png"),
        ("{stem} (1).jpg", "{stem} (1)_mask.png"),
    ],
)
def test_coloured_masks_under_any_name(tmp_path, photo, mask):
    lines = [f"{r} {g} {b} {n}" for (r, g, b), n in zip(COLOURS, ("bg", *PARTS), strict=True)]
    exports.masks(tmp_path, lamps(), photo, mask, ("label_colors.txt", lines), lambda i: COLOURS[i])
    assert_parts(tmp_path)


def test_flat_pictures_that_match_no_photo_are_named(tmp_path):
    exports.masks(tmp_path / "a", lamps(), "shots/{stem}.jpg", "lamp-mask-anno/0{stem}.png")
    with pytest.raises(UserError, match="no picture in lamp-mask-anno"):
        read_source(tmp_path / "a")
    exports.masks(tmp_path / "b", lamps(), "shots/{stem}.jpg", "manual/0{stem}.png")
    assert "look like masks" in read_source(tmp_path / "b").notes[0]


@pytest.mark.parametrize(
    "names",
    [("1 euro", "2 euro", "50 cent"), ("lid", "2 arms", "3 legs"), ("name", "date", "seal")],
)
def test_names_that_look_like_numbers_or_a_header(tmp_path, names):
    write_lines(exports.yolo(tmp_path, lamps(), exports.yolo_boxes) / "classes.txt", names)
    assert_parts(tmp_path, names)


def test_yolo_settings_may_say_valid(tmp_path):
    lines = ["train: train/images", "valid: valid/images", f"names: {list(PARTS)}"]
    write_lines(exports.yolo(tmp_path, lamps(), exports.yolo_boxes) / "data.yaml", lines)
    assert read_source(tmp_path).splits == ("train", "valid")


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("", lambda *box: box),
        ("ImageID,XMin,YMin,XMax,YMax,LabelName", lambda *box: np.divide(box, (WIDE, HIGH) * 2)),
        (
            "image_name,bbox_x,bbox_y,bbox_width,bbox_height,label_name",
            lambda x0, y0, x1, y1: (x0, y0, x1 - x0, y1 - y0),
        ),
    ],
)
def test_tables_of_boxes(tmp_path, header, values):
    rows = [
        ",".join(map(str, (lamp.photo(tmp_path).name, *values(*box), part)))
        for lamp in lamps()
        for part, box in lamp.boxes.items()
    ]
    write_lines(tmp_path / "boxes.csv", [header, *rows])
    assert_parts(tmp_path)


@pytest.mark.parametrize(
    "cells",
    [
        ("['desk lamp']", '"[""lantern""]"', "[]"),
        ("0.0", "1.0", "nan"),
        ("desk lamp", "lantern", "NA"),
    ],
)
def test_labels_as_pandas_and_r_write_them(tmp_path, cells):
    rows = [
        f"{lamp.photo(tmp_path).name},{cells[lamp.number % 3]},{lamp.number > 2}"
        for lamp in lamps()
    ]
    write_lines(tmp_path / "labels.csv", ["path,label,is_valid", *rows])
    write_lines(tmp_path / "classes.txt", CLASSES)
    assert check_data(tmp_path).classes == dict.fromkeys(
        ("train", "valid"), dict.fromkeys(CLASSES, 1)
    )


def test_lists_divide_class_folders_unless_they_overlap(tmp_path):
    names = [f"{lamp.kind}/{lamp.photo(tmp_path / 'images' / lamp.kind).stem}" for lamp in lamps()]
    write_lines(tmp_path / "meta/train.txt", names[:4])
    write_lines(tmp_path / "meta/test.txt", names[4:])
    report = check_data(tmp_path)
    assert report.classes == {"train": dict.fromkeys(CLASSES, 2), "test": dict.fromkeys(CLASSES, 1)}
    assert not report.warnings
    assert len(read_source(tmp_path, "all").samples) == 6
    write_lines(tmp_path / "meta/train2.txt", names[2:])
    assert list(check_data(tmp_path).classes) == ["all"]


def test_class_folders_beside_a_stray_label_are_read_when_named(tmp_path):
    for lamp in lamps():
        photo = lamp.photo(tmp_path / lamp.kind / lamp.split())
    write_lines(photo.with_suffix(".txt"), ["0 0.5 0.5 0.2 0.2"])
    source = read_source(tmp_path, "all", TREE, "folders")
    assert (source.kind, len(source.samples)) == ("folders", 6)
    assert open_layout(tmp_path).format == "yolo"


def test_coco_with_classes_alone_or_with_fractions(tmp_path):
    data = lamps()
    for lamp in data:
        lamp.photo(tmp_path)
        lamp.boxes = {"shade": (0.1, 0.1, 0.5, 0.5)}
    with pytest.raises(UserError, match="COCO takes pixels"):
        read_source(exports.coco(tmp_path / "a.json", data))
    source = read_source(exports.coco(tmp_path / "a.json", data, lambda *_: dict(segmentation=[])))
    assert (source.objects, len(source.samples)) == (("shade",), 6)


def test_a_folder_for_each_photo_is_no_class(tmp_path):
    exports.masks(tmp_path / "a", lamps(), "{stem}_json/img.png", "{stem}_json/label.png")
    assert read_source(tmp_path / "a").objects == ("object",)
    exports.masks(tmp_path / "b", lamps(), "{stem}/images/{stem}.png", "{stem}/masks/c0ffee.png")
    with pytest.raises(UserError, match="no picture in masks"):
        read_source(tmp_path / "b")


def test_xml_with_polygons_alone(tmp_path):
    def objects(lamp):
        for part in PARTS:
            points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in lamp.corners(part))
            yield f"<object><name>{part}</name><polygon>{points}</polygon></object>"

    assert_parts(exports.voc(tmp_path, lamps(), objects))


def test_shades_at_an_edge_are_no_ids_and_ids_in_jpeg_are_refused(tmp_path):
    def paint(ids):
        mask = np.uint8(255) * (ids > 0)
        mask[0, :12] = np.arange(10, 250, 20)
        return mask

    exports.masks(tmp_path / "a", lamps(), "images/{stem}.jpg", "masks/{stem}.png", paint=paint)
    assert read_source(tmp_path / "a").parts == ("foreground",)
    exports.masks(tmp_path / "b", lamps(), "images/{stem}.jpg", "masks/{stem}.jpg")
    with pytest.raises(UserError, match="JPEG blurs"):
        read_source(tmp_path / "b")
