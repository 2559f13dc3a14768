"""Photos of several objects: each is kept, and the largest speaks for the uncropped photo."""

import numpy as np
import pytest

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.layouts import read_source
from tests.datasets import exports
from tests.datasets.miniatures import labels_of, square, write_coco

VAN, DOOR, VANS_DOOR, KNOB = (0, 0, 14, 16), (16, 0, 24, 12), (2, 2, 6, 8), (18, 4, 20, 6)


def drawn(box, category, **keys):
    return dict(segmentation=[square(*box)], category_id=category, **keys)


def objects_of(source):
    return [
        (one.object, one.box, {source.parts[part] for part in one.parts})
        for one in source.samples[0].instances
    ]


@pytest.mark.parametrize("given", ["", "objects_val.json"])
def test_a_file_of_objects_and_one_of_their_parts(tmp_path, given):
    parts = [dict(name="door", supercategory="van"), dict(name="knob", supercategory="door")]
    entries = [drawn(KNOB, 2, id=0, object_id=1), drawn(VANS_DOOR, 1, id=1, object_id=0)]
    write_coco(tmp_path, entries, parts).rename(tmp_path / "parts_val.json")
    entries = [drawn(VAN, 1, id=0), drawn(DOOR, 2, id=1)]
    write_coco(tmp_path, entries, ["van", "door"]).rename(tmp_path / "objects_val.json")
    source = read_source(tmp_path / given)
    assert objects_of(source) == [("van", VAN, {"door"}), ("door", DOOR, {"knob"})]
    assert (source.objects, source.samples[0].box) == (("van",), VAN)
    assert labels_of(source)["gt_sem_seg"][0, [3, 5, 15], [3, 19, 20]].tolist() == [0, -1, 1]


@pytest.mark.parametrize("seed", range(3))
def test_a_part_goes_with_the_smallest_object_around_it_in_any_order(tmp_path, seed):
    entries = [drawn((0, 0, 24, 16), 1), drawn(DOOR, 2), drawn(VANS_DOOR, 3), drawn(KNOB, 4)]
    np.random.default_rng(seed).shuffle(entries)
    file = write_coco(tmp_path, entries, ["van", "gate", "door", "knob"])
    source = read_source(file, tree=ConceptTree([Row("van", "door"), Row("gate", "knob")]))
    assert objects_of(source) == [("van", (0, 0, 24, 16), {"door"}), ("gate", DOOR, {"knob"})]


@pytest.mark.parametrize("part", ["door", "van door"])
def test_a_part_keeps_its_objects_name_if_the_tree_does(tmp_path, part):
    file = write_coco(tmp_path, [drawn(DOOR, 1)], [dict(name="van door", supercategory="van")])
    assert read_source(file, tree=ConceptTree([Row("van", part)])).parts == (part,)


def test_a_crowd_is_never_the_object(tmp_path):
    kinds = [dict(name=name, keypoints=["beak"]) for name in ("gull", "tern")]
    crowds = [drawn(VAN, n, iscrowd=1, bbox=[0, 0, 14, 16]) for n in (1, 2)]
    (sample,) = read_source(write_coco(tmp_path, [*crowds, drawn(KNOB, 2)], kinds)).samples
    assert (sample.object, sample.box, len(sample.instances)) == ("tern", KNOB, 1)
    assert read_source(write_coco(tmp_path, crowds[:1], kinds)).samples[0].box is None


def test_groups_keep_each_objects_keypoints(tmp_path):
    def shapes(lamp):
        for group, (box, x) in enumerate([(DOOR, 17), (VAN, 3)]):
            yield "gull", "rectangle", [box[:2], box[2:]], dict(group_id=group)
            yield "beak", "point", [[x, 5]], dict(group_id=group)

    (sample,) = read_source(exports.labelme(tmp_path, exports.lamps()[:1], shapes)).samples
    expected = [(VAN, ((0, 3, 5),)), (DOOR, ((0, 17, 5),))]
    assert [(one.box, one.points) for one in (sample, *sample.instances)] == expected[:1] + expected


def test_labels_that_look_like_classes_are_doubted(tmp_path):
    entries = [drawn(VAN, 1), drawn(VAN, 2, image_id=2)]
    file = write_coco(tmp_path, entries, ["van", "bus"], ["a.jpg", "b.jpg"])
    assert "If they are classes" in read_source(file).notes[0]
    tree = ConceptTree([Row("van", "door"), Row("bus", "door")])
    assert read_source(file, tree=tree).objects == ("bus", "van")


@pytest.mark.parametrize(("name", "parts"), [("van", {"hub"}), ("door", {"hub", "door"})])
def test_a_file_of_instances_and_one_of_keypoints(tmp_path, name, parts):
    van = dict(name="van", keypoints=["hub"])
    write_coco(tmp_path, [drawn(VAN, 1, keypoints=[3, 4, 2])], [van]).rename(
        tmp_path / "keypoints.json"
    )
    write_coco(tmp_path, [drawn(VANS_DOOR, 1)], [name]).rename(tmp_path / "instances.json")
    assert objects_of(read_source(tmp_path)) == [("van", VAN, parts)]
