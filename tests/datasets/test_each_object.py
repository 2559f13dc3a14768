"""Every labelled object as a sample of its own, from the file to the packed crop."""

import numpy as np
import pytest
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.crops import crop_objects
from oacbm_mm.datasets.readers import UserDataset
from oacbm_mm.io.photos import read_photo, read_window
from tests.datasets.miniatures import exif, save, square, write_coco, write_scenes

TREE = ConceptTree([Row("van", "door"), Row("gate", "knob")])
OURS = ["LoadPhoto", "LoadConceptAnnotations", "PackConceptInputs"]
STOCK = ["mmengine.LoadImageFromFile", "mmseg.LoadAnnotations", "mmseg.PackSegInputs"]
GULL = [dict(name="gull", keypoints=["beak", "tail"])]


def dataset(file, steps=OURS, **options):
    pipeline = [dict(type=step if "." in step else f"mmseg.{step}") for step in steps]
    return UserDataset(file, concepts=TREE, pipeline=pipeline, **options)


def crops(file):
    return crop_objects(read_source(file)).samples


def test_an_object_has_its_own_class_box_and_parts_in_its_crop(tmp_path):
    data = dataset(write_scenes(tmp_path))
    samples = [item["data_samples"] for item in data]
    assert [(one.name, int(one.gt_label), one.window) for one in samples] == [
        ("0#0", 0, (3, 1, 17, 15)),
        ("0#1", 0, (14, 2, 21, 9)),
        ("0#2", 1, (0, 2, 6, 9)),
    ]
    van = samples[0]
    assert van.gt_box.tolist() == [2, 2, 12, 12] and van.ori_shape == (14, 14)
    # Along one row: the gate, the van's door, the rest of the van, and the other van.
    assert van.gt_sem_seg.data[0, 3, [0, 4, 10, 13]].tolist() == [2, 0, -1, -1]
    assert van.gt_object_mask.data[0, 3, [0, 4, 10, 13]].tolist() == [0, 1, 1, -1]


@pytest.mark.parametrize("steps", [OURS, STOCK])
@pytest.mark.parametrize("orientation", [1, 6])
def test_pixels_and_labels_are_cut_alike(tmp_path, steps, orientation):
    file = write_scenes(tmp_path, suffix=".png")
    pixels = np.zeros((16, 24, 3), np.uint8)
    pixels[3:8, :5] = 255  # The gate, as it is stored and labelled.
    save(tmp_path / "JPEGImages/0.png", pixels, exif=exif(orientation))
    item = dataset(file, steps)[2]
    gate, bright = item["data_samples"], item["inputs"][0] > 0
    assert bright.shape == gate.ori_shape == ((7, 6) if orientation == 1 else (6, 7))
    assert (bright == (gate.gt_object_mask.data[0] == 1)).all()
    x0, y0, x1, y1 = gate.gt_box.int().tolist()
    assert bright[y0:y1, x0:x1].sum() == bright.sum() == 25


def test_a_small_crop_of_a_large_photo_keeps_its_detail(tmp_path):
    image = Image.new("RGB", (800, 400))
    image.paste("white", (600, 100, 800, 200))
    path, window = save(tmp_path / "a.png", image), (500, 100, 700, 200)
    assert read_window(path, window, 300).image == read_photo(path).image.crop(window)
    half = np.asarray(read_window(path, window, 100).image)
    assert half.shape == (50, 100, 3) and half[25, [45, 55], 0].tolist() == [0, 255]


def test_with_each_object_off_a_photo_is_one_sample(tmp_path):
    data = dataset(write_scenes(tmp_path), each_object=False)
    assert [item["data_samples"].ori_shape for item in data] == [(16, 24)]


@pytest.mark.parametrize(("side", "window"), [(10, None), (5, (4, 4, 11, 11))])
def test_a_lone_object_is_cropped_only_if_it_is_small(tmp_path, side, window):
    entry = dict(bbox=[5, 5, side, side], keypoints=[6, 7, 2, 20, 7, 2])
    (sample,) = crops(write_coco(tmp_path, [entry], GULL))
    assert sample.window == window
    points = sample.labels(read_photo(sample.photo).frame).points.tolist()
    assert points == ([[0, 2, 3]] if window else [[0, 6, 7], [1, 20, 7]])


def test_parts_alone_are_cropped_only_to_part_two_classes(tmp_path):
    kinds = [dict(name="door", supercategory="van"), dict(name="knob", supercategory="gate")]
    door, knob = ({"segmentation": [square(x, 5, x + 5, 10)]} for x in (5, 15))
    entries = [door, {**knob, "category_id": 2}, {**door, "image_id": 2}]
    found = crops(write_coco(tmp_path, entries, kinds, ["a.jpg", "b.jpg"]))
    expected = [("van", (4, 4, 11, 11)), ("gate", (14, 4, 21, 11)), ("van", None)]
    assert [(one.object, one.window) for one in found] == expected


def test_keypoints_in_a_line_get_a_square_and_an_object_outside_is_left_out(tmp_path):
    entries = [dict(keypoints=[5, 8, 2, 15, 8, 2]), dict(bbox=[30, 2, 4, 4])]
    source = crop_objects(read_source(write_coco(tmp_path, entries, GULL)))
    assert [one.window for one in source.samples] == [(3, 1, 17, 15)]
    assert "no area inside the photo" in source.notes[-1]


@pytest.mark.parametrize("stand_ins", [(), ["gate"]])
def test_the_objects_of_a_photo_fall_on_one_side(tmp_path, stand_ins):
    file = write_scenes(tmp_path, photos=10, gates=4)

    def photos(take):
        options = dict(holdout=dict(fraction=0.2, take=take), unseen_objects=stand_ins)
        return [one["img_path"] for one in dataset(file, test_mode=True, **options).data_list]

    rest, held = photos("rest"), photos("held")
    assert not set(rest) & set(held) and len(rest + held) == 24
    assert len(set(held)) == (5 if stand_ins else 2)


def test_check_counts_objects_and_names_a_broken_photo_once(tmp_path):
    file = write_scenes(tmp_path, photos=2)
    report = check_data(file, out=tmp_path / "out")
    assert (report.errors, report.warnings) == ([], [])
    assert report.classes["all"] == {"van": 4, "gate": 2}
    assert "2 photos" in report.summaries[1] and "6 objects" in report.summaries[1]
    (tmp_path / "JPEGImages/0.jpg").write_bytes(b"")
    assert len(check_data(file).errors) == 1
