import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.files import MAX_ANNOTATION_BYTES
from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import labels_of, square, two_parts, write_coco, write_photo

DOOR = {"segmentation": [square(2, 2, 12, 10)]}
HANDLE = {"segmentation": [square(8, 2, 12, 10)], "category_id": 2}


def compressed(mask):
    return coco_mask.encode(np.asfortranarray(mask.astype(np.uint8)))["counts"].decode()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([0, 0.002, 0.5, 0.998, 1]))
def test_run_lengths_agree_with_pycocotools(width, height, share):
    mask = np.random.default_rng(width).random((height, width)) < share
    outline = RLE.from_runs(compressed(mask), (width, height), "a mask")
    assert np.array_equal(outline.decode(), mask)
    assert outline.area == mask.sum()


@pytest.mark.parametrize(
    "door",
    [
        DOOR,
        {"segmentation": square(2, 2, 12, 10)},
        {"segmentation": [[1, 1, 5, 5], square(2, 2, 12, 10), []]},
        {"segmentation": {"size": [16, 24], "counts": compressed(two_parts(1, 1, 0))}},
        {"segmentation": {"size": [16, 24], "counts": [34, *[8] * 19, 198]}, "iscrowd": 1},
        {"segmentation": [], "bbox": [2, 2, 10, 8]},
        {**DOOR, "image_id": "1", "category_id": 1.0},
    ],
    ids=["polygon", "flat", "short polygons", "RLE", "plain RLE", "box", "ids as text"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_each_form_gives_the_same_pixels_and_the_smaller_wins(tmp_path, door, order):
    labels = labels_of(read_source(write_coco(tmp_path, [door, HANDLE][::order])))
    assert np.array_equal(labels["gt_sem_seg"][0], two_parts(0, 1, 2))
    assert np.array_equal(labels["gt_object_mask"][0], two_parts(1, 1, 0))


def test_a_labelling_tools_export(tmp_path):
    folder = tmp_path / "mes données"
    write_coco(folder, [HANDLE], ["_background_", "left_door"], ["a 1.jpg", "unlabelled.jpg"])
    source = read_source(folder)
    assert (source.kind, source.objects, source.parts) == ("coco", ("object",), ("left_door",))
    assert (source.has_masks, source.has_points, source.has_boxes) == (True, False, False)
    assert source.default_tree().rows == (Row("object", "left door"),)
    assert [sample.name for sample in source.samples] == ["a 1"]
    assert "_background_" in source.notes[0] and "unlabelled.jpg" in source.notes[1]
    tree = ConceptTree([Row("car", "roof"), Row("car", "Left door", "red")])
    assert labels_of(source, tree)["gt_sem_seg"][0, 3, 9] == 1


def test_two_photos_of_one_base_name(tmp_path):
    file = write_coco(tmp_path, [DOOR, {**DOOR, "image_id": 2}], photos=["x/a.jpg", "y/a.jpg"])
    file.write_text(file.read_text().replace("y/a", "C:\\\\Users\\\\y\\\\a"))
    assert [sample.name for sample in read_source(file).samples] == ["x/a", "y/a"]
    file.write_text(file.read_text().replace("x/a", "a"))
    assert "could be" in read_source(file).errors[0]


def test_cocos_own_arrangement(tmp_path):
    file = write_coco(tmp_path, [DOOR])
    (tmp_path / "JPEGImages").rename(tmp_path / "images")
    (tmp_path / "annotations").mkdir()
    file.rename(tmp_path / "annotations" / "instances.json")
    assert read_source(tmp_path).samples[0].photo == tmp_path / "images" / "a.jpg"


def test_keypoints_give_class_points_and_box(tmp_path):
    bird = {"name": "bird", "supercategory": "animal", "keypoints": ["beak", "tail", "wing", "eye"]}
    entry = {"keypoints": [3, 4, 2, 0, 0, 0, 5, 6, 1, 7, 8, 2], "bbox": [1, 2, 10, 8]}
    source = read_source(write_coco(tmp_path, [entry], [bird]))
    labels = labels_of(source)
    assert (source.objects, source.parts, source.has_masks) == (("bird",), ("beak", "eye"), False)
    assert labels["gt_points"].tolist() == [[0, 3, 4], [1, 7, 8]]
    assert labels["gt_box"].tolist() == [1, 2, 11, 10]
    assert "gt_sem_seg" not in labels


def test_super_categories_are_objects_and_their_outline_is_the_whole(tmp_path):
    categories = ["van", {"name": "van handle", "supercategory": "van"}]
    source = read_source(write_coco(tmp_path, [DOOR, HANDLE], categories))
    labels = labels_of(source)
    assert (source.objects, source.parts) == (("van",), ("handle",))
    assert np.array_equal(labels["gt_sem_seg"][0], two_parts(-1, 0, 1, int))
    assert np.array_equal(labels["gt_object_mask"][0], two_parts(1, 1, 0))
    assert labels["gt_box"].tolist() == [2, 2, 12, 10]


def test_super_categories_that_group_parts_are_no_objects(tmp_path):
    categories = [
        {"name": "door", "supercategory": "panels"},
        {"name": "knob", "supercategory": "trim"},
    ]
    source = read_source(write_coco(tmp_path, [DOOR, HANDLE], categories))
    assert (source.objects, source.parts) == (("object",), ("door", "knob"))


def test_polygons_drawn_on_the_stored_frame_turn_with_the_photo(tmp_path):
    file = write_coco(tmp_path, [{"segmentation": [square(2, 12, 10, 22)]}], width=16, height=24)
    write_photo(tmp_path / "JPEGImages/a.jpg", orientation=6)
    assert np.array_equal(labels_of(read_source(file))["gt_sem_seg"][0], two_parts(0, 0, 1))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({**DOOR, "category_id": 9}, "unknown category id 9"),
        ({**DOOR, "image_id": 9}, "unknown image id 9"),
        ({"segmentation": [square(0, 0, 1e12, 5)]}, "far outside"),
        ({"segmentation": [[1, 1, 5, 1, 5, 5, 1]]}, "odd count"),
        ({"segmentation": {"size": [16, 24], "counts": "52"}}, "cover 7 pixels"),
        ({"segmentation": {"size": [24, 16], "counts": [384]}}, "has a 16x24 mask"),
        ({"keypoints": [1, 2, 2]}, "names 0 keypoints"),
    ],
)
def test_faults_name_the_file(tmp_path, entry, message):
    (error,) = read_source(write_coco(tmp_path, [entry])).errors
    assert "annotations.json" in error and message in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    file = write_coco(tmp_path, [DOOR], [" pörte\r\n\0"])
    text = json.dumps(json.loads(file.read_text()), indent=1, ensure_ascii=False)
    file.write_text(text, encoding=encoding, newline="\r\n")
    assert read_source(file).parts == ("pörte",)


def test_files_that_cannot_be_used_at_all(tmp_path):
    file = write_coco(tmp_path, [{"segmentation": "none"}])
    with pytest.raises(UserError, match=r"not valid COCO. At annotations\.0\.segmentation"):
        read_source(file)
    file.write_text(file.read_text()[:40])
    with pytest.raises(UserError, match=r"annotations\.json cannot be read"):
        read_source(tmp_path)
    with file.open("wb") as sparse:
        sparse.truncate(MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(UserError, match="over the limit of 512 MB"):
        read_source(file)


def test_several_files_are_splits_or_ambiguous(tmp_path):
    for name in ("train", "valid"):
        write_coco(tmp_path / name, [DOOR], photos=[f"{name}.jpg"])
    assert read_source(tmp_path).samples[0].name == "train"
    assert read_source(tmp_path, "valid").samples[0].name == "valid"
    (tmp_path / "train").rename(tmp_path / "first")
    with pytest.raises(UserError, match="several COCO files"):
        read_source(tmp_path)
