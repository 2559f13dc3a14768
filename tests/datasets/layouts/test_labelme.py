import numpy as np
import pytest

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts import read_source
from tests.datasets.miniatures import labels_of, two_parts, write_json, write_labelme

DOOR = ("door", "polygon", [[2, 2], [12, 2], [12, 10], [2, 10]])
HANDLE = ("handle", "rectangle", [[12, 10], [8, 2]])


def test_polygon_rectangle_circle_and_point(tmp_path):
    shapes = [
        HANDLE,
        DOOR,
        ("wheel", "circle", [[19, 8], [19, 12]]),
        ("Door ", "point", [[3.5, 4]]),
    ]
    write_labelme(tmp_path / "a.jpg", shapes)
    source = read_source(tmp_path)
    labels = labels_of(source)
    assert (source.kind, source.default_tree().parts) == ("labelme", ("door", "handle", "wheel"))
    assert np.array_equal(labels["gt_sem_seg"][0, :, :14], two_parts(0, 1, 3)[:, :14])
    assert (labels["gt_sem_seg"] == 2).sum() == pytest.approx(np.pi * 16, abs=5)
    assert labels["gt_points"].tolist() == [[0, 3.5, 4]]


def test_a_label_that_names_an_object_of_the_tree_is_the_whole(tmp_path):
    write_labelme(
        tmp_path / "a.jpg",
        [("Car", *DOOR[1:]), HANDLE, ("__ignore__", "rectangle", [[0, 0], [1, 1]])],
    )
    tree = ConceptTree([Row("van", "roof"), Row("car", "handle")])
    source = read_source(tmp_path, tree=tree)
    labels = labels_of(source, tree)
    assert source.objects == ("Car",)
    assert labels["gt_sem_seg"][0, [0, 3, 3, 15], [0, 3, 9, 0]].tolist() == [-1, -1, 1, 2]
    assert labels["gt_object_mask"][0, [0, 3, 3, 15], [0, 3, 9, 0]].tolist() == [-1, 1, 1, 0]


def test_subfolders_are_classes_unless_the_tree_has_one_object(tmp_path):
    for name in ("van/a.jpg", "car/a.jpg"):
        write_labelme(tmp_path / name, [DOOR])
    source = read_source(tmp_path)
    assert [(s.name, s.object) for s in source.samples] == [("car/a", "car"), ("van/a", "van")]
    assert labels_of(source, ConceptTree([Row("vehicle", "door")]))["gt_sem_seg"].min() == 0


@pytest.mark.parametrize("stated", ["..\\old folder\\a.jpg", "renamed.jpg", None])
def test_the_photo_is_found_after_a_move(tmp_path, stated):
    write_labelme(tmp_path / "a.jpg", [DOOR], imagePath=stated, imageWidth=None)
    (sample,) = read_source(tmp_path).samples
    assert (sample.photo, sample.canvas) == (tmp_path / "a.jpg", (24, 16))


def test_a_photo_with_points_only_has_ignored_pixels(tmp_path):
    write_labelme(tmp_path / "a.jpg", [("door", "point", [[3, 4]])])
    write_labelme(tmp_path / "b.jpg", [DOOR])
    assert (labels_of(read_source(tmp_path))["gt_sem_seg"] == -1).all()


def test_faults_are_named_and_the_rest_is_read(tmp_path):
    write_labelme(tmp_path / "good.jpg", [DOOR, ("seam", "line", [[0, 0], [5, 5]])])
    write_labelme(tmp_path / "cube.jpg", [("door", "cuboid", [[0, 0], [5, 5]])])
    write_labelme(tmp_path / "lost.jpg", [DOOR]).with_suffix(".jpg").unlink()
    write_json(tmp_path / "settings.json", {"theme": "dark"})
    (tmp_path / "cut.json").write_text('{"shapes": [')
    source = read_source(tmp_path)
    assert [sample.name for sample in source.samples] == ["good"]
    for error, name in zip(source.errors, ("cube.json", "cut.json", "lost.json"), strict=True):
        assert name in error
    assert "settings.json" in source.notes[0] and "Lines and other" in source.notes[1]
