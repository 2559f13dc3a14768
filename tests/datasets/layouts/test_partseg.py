import json
from dataclasses import replace

import numpy as np
import pytest

from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.alignment import Alignment
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.categories import read_categories
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import (
    FURNITURE,
    FURNITURE_CATEGORIES,
    labels_of,
    save,
    stored,
    two_parts,
    write_furniture,
    write_masks,
    write_photo,
)


def read(root, tree=FURNITURE, split=None):
    return read_source(root, split, tree)


@pytest.mark.parametrize("order", [1, -1])
def test_masks_align_by_name_whatever_the_row_order(tmp_path, order):
    tree = ConceptTree(FURNITURE.rows[::order])
    labels = labels_of(read(write_furniture(tmp_path / "mön dossier"), tree), tree, index=0)
    seat, leg = (tree.concepts.index((*pair, "")) for pair in (("seat", "long"), ("leg", "thick")))
    assert np.array_equal(labels["gt_sem_seg"][0], two_parts(seat, leg, 5))
    assert np.array_equal(labels["gt_object_mask"][0], two_parts(1, 1, 0))


def test_each_facet_is_a_map_and_a_missing_one_is_ignored(tmp_path):
    tree = ConceptTree([*FURNITURE.rows, Row("stool", "seat", "red", facet="colour")])
    maps = labels_of(read(write_furniture(tmp_path), tree), tree, index=2)["gt_sem_seg"]
    assert np.array_equal(maps, [two_parts(2, 3, 6), two_parts(5, -1, 6, int)])


@pytest.mark.parametrize("name", ["0001", "deep/folder/0001", "bench_1", "stool/x"])
def test_renamed_photos_take_their_class_from_the_mask(tmp_path, name):
    write_masks(tmp_path, FURNITURE_CATEGORIES, {name: two_parts(2, 3, 6)}, split="holdout 2")
    (sample,) = read(tmp_path, split="holdout 2").samples
    assert (sample.name, sample.object) == (name, "stool")


def test_partimagenet(tmp_path):
    categories = [("Quadruped", "Head"), ("Car", "Body"), ("Car", "Tier"), ("Car", "Side Mirror")]
    mask, whole = two_parts(2, 3, 4), two_parts(77, 77, 158)
    mask[0, 0] = 0
    tree = read_tree("oacbm_mm::partattrimagenet")
    unused = next(row.id for row in tree.rows if row.split == "unused")
    masks = {"n03594945_1": mask, f"{unused}_1": two_parts(0, 0, 4)}
    write_masks(tmp_path / "PartImageNet", categories, masks, wholes={"n03594945_1": whole})
    source = read(tmp_path, tree)
    assert source.objects == ("n03594945",)  # the jeep
    tyre, mirror = (tree.lookup("n03594945", part)[""] for part in ("tyre", "side mirror"))
    expected = two_parts(tyre, mirror, len(tree.concepts), int)
    expected[0, 0] = -1
    labels = labels_of(source, tree)
    assert np.array_equal(labels["gt_sem_seg"][0], expected)
    assert np.array_equal(labels["gt_object_mask"][0], whole == 77)


def test_more_than_255_categories_do_not_wrap(tmp_path):
    tree = ConceptTree(Row("robot", f"part {n}") for n in range(300))
    mask = two_parts(255, 299, 300, np.uint16)
    mask[0, 0] = 65535
    write_masks(tmp_path, [("robot", part) for part in tree.parts], {"robot_1": mask})
    labels = labels_of(read(tmp_path, tree), tree)
    assert np.array_equal(labels["gt_sem_seg"][0], mask.astype(np.int16))
    assert np.unique(labels["gt_object_mask"], return_counts=True)[1].tolist() == [1, 303, 80]


@pytest.mark.parametrize("inside,outside", [(0, 1), (255, 0)])
def test_black_and_white_masks_equal_id_masks(tmp_path, inside, outside):
    masks = {"a": two_parts(inside, inside, outside)}
    write_masks(tmp_path, [("", "leaf")], masks, wholes=masks)
    labels = labels_of(read_source(tmp_path))
    assert np.array_equal(labels["gt_sem_seg"][0], two_parts(0, 0, 1))
    assert np.array_equal(labels["gt_object_mask"][0], two_parts(1, 1, 0))


def test_black_and_white_masks_of_several_categories_are_refused(tmp_path):
    write_masks(tmp_path, FURNITURE_CATEGORIES, {"stool_1": two_parts(255, 255, 0)})
    with pytest.raises(UserError, match="only black and white"):
        read(tmp_path)


def test_the_whole_mask_keeps_what_no_part_covers(tmp_path):
    parts, whole = two_parts(2, 255, 6), two_parts(1, 1, 3)
    parts[0, 0] = whole[0, 0] = 255
    write_masks(tmp_path, FURNITURE_CATEGORIES, {"stool_1": parts}, wholes={"stool_1": whole})
    mask = labels_of(read(tmp_path), FURNITURE)["gt_object_mask"][0]
    assert (mask[0, 0], mask[3, 9], mask[15, 0]) == (-1, 1, 0)


@pytest.mark.parametrize("orientation,drawn", [(3, 1), (6, 1), (6, 6), (8, 8)])
def test_masks_stay_aligned_with_turned_photos(tmp_path, orientation, drawn):
    write_masks(tmp_path, FURNITURE_CATEGORIES, {"stool_1": stored(two_parts(2, 3, 6), drawn)})
    write_photo(tmp_path / "images/train/stool_1.JPEG", orientation=orientation)
    assert np.array_equal(labels_of(read(tmp_path), FURNITURE)["gt_sem_seg"][0], two_parts(2, 3, 5))


def test_category_ids_come_from_the_json(tmp_path):
    file = write_furniture(tmp_path) / "annotations/train/train.json"
    before = labels_of(read(tmp_path), FURNITURE)["gt_sem_seg"]
    file.with_name("old name.json").write_text(
        json.dumps({"categories": json.loads(file.read_text())["categories"][::-1]})
    )
    file.unlink()
    assert np.array_equal(labels_of(read(tmp_path), FURNITURE)["gt_sem_seg"], before)


def test_every_bad_file_is_named(tmp_path):
    folder = write_furniture(tmp_path) / "annotations"
    save(folder / "train/stool_0.png", two_parts(2, 9, 6))
    save(folder / "train_whole/bench_0.png", two_parts(2, 50, 3))
    (folder / "train/pool-table_0.png").unlink()
    errors = "\n".join(read(tmp_path).errors)
    assert "stool_0.png holds the unknown ids 9" in errors
    assert "bench_0.png holds the unknown ids 50" in errors
    assert "pool-table_0.JPEG has no mask" in errors


def test_a_tree_must_have_every_labelled_part_and_class(tmp_path):
    source = read(write_furniture(tmp_path))
    (error,) = Alignment(source, ConceptTree(FURNITURE.rows[:-1], "my.csv")).errors
    assert "bench_0.png labels the part 'leg' of 'bench', but my.csv" in error
    (error,) = Alignment(source, ConceptTree(FURNITURE.rows[:-2])).errors
    assert "has the class 'bench'" in error
    unused = [*FURNITURE.rows[:-2], replace(FURNITURE.rows[-1], split="unused")]
    assert Alignment(source, ConceptTree(unused)).errors == []


def test_a_super_category_has_one_spelling(tmp_path):
    entries = [
        dict(id=1, name="door", supercategory="VAN"),
        dict(id=2, name="roof", supercategory="van"),
    ]
    (tmp_path / "train.json").write_text(json.dumps(dict(categories=entries)))
    assert read_categories(tmp_path).table("van", [])[1:3].tolist() == [0, 1]
