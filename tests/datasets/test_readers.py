import pickle
from collections import Counter

import numpy as np
import pytest
from mmseg.registry import DATASETS

from oacbm_mm.concepts.files import write_tree
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.readers import CUB70Dataset, CUBDataset, PartSegDataset, UserDataset
from oacbm_mm.datasets.transforms import LoadConceptAnnotations, PackConceptInputs
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import (
    FURNITURE,
    save,
    write_cub,
    write_cub70,
    write_furniture,
    write_photo,
)


@pytest.fixture(scope="module")
def furniture(tmp_path_factory):
    root = write_furniture(tmp_path_factory.mktemp("furniture"), photos=10)
    write_tree(FURNITURE, root / "concepts.csv")
    return root


def names(root, reader=PartSegDataset, **options):
    dataset = reader(root, **options)
    return {dataset.get_data_info(index)["name"] for index in range(len(dataset))}


def classes(found):
    return Counter(name.split("_")[0] for name in found)


def test_training_skips_unseen_objects_but_keeps_the_full_tree(furniture):
    dataset = DATASETS.build({"type": "PartSegDataset", "data_root": furniture, "split": "train"})
    assert dataset.tree == dataset.metainfo["tree"] == FURNITURE
    assert {dataset.get_cat_ids(index)[0] for index in range(len(dataset))} == {0, 1}
    assert len(names(furniture, test_mode=True)) == 30


def test_a_data_set_can_go_to_a_spawned_worker(furniture):
    dataset = PartSegDataset(furniture, pipeline=[LoadConceptAnnotations()])
    copy = pickle.loads(pickle.dumps(dataset))
    assert np.array_equal(copy[3]["gt_sem_seg"], dataset[3]["gt_sem_seg"])


def test_a_holdout_leaves_out_unseen_objects_on_both_sides(furniture):
    rest, held = (
        names(furniture, holdout={"fraction": 0.2, "take": take}, test_mode=True)
        for take in ("rest", "held")
    )
    assert classes(held) == {"pool-table": 2, "stool": 2}
    assert rest == names(furniture) - held


def test_holdouts_apply_in_turn(furniture):
    fifth = {"fraction": 0.2, "take": "rest"}
    slices = [
        names(furniture, UserDataset, holdout=steps)
        for steps in ([fifth, {}], [fifth, {"take": "held"}], [{**fifth, "take": "held"}])
    ]
    assert [len(found) for found in slices] == [14, 2, 4]
    assert set.union(*slices) == names(furniture)


def test_seen_objects_can_stand_in_for_unseen_ones(furniture):
    options = {"unseen_objects": ["Stool"], "test_mode": True}
    rest, held = (names(furniture, holdout={"take": t}, **options) for t in ("rest", "held"))
    assert (classes(rest), classes(held)) == ({"pool-table": 9}, {"pool-table": 1, "stool": 10})
    tree = PartSegDataset(furniture, **options).tree
    assert (tree.objects, tree.unseen_objects.tolist()) == (("pool table", "stool"), [False, True])


def test_faults_stop_the_build_and_name_the_file(tmp_path):
    def refused(message, **options):
        with pytest.raises(UserError, match=message):
            PartSegDataset(tmp_path, **{"concepts": FURNITURE, **options})

    refused("oacbm data prepare partimagenet")
    write_furniture(tmp_path)
    refused("no split 'val'", split="val")
    refused("no photo left", holdout={"take": "held"})
    refused(r"pool-table_0\.png labels the part 'top'", concepts=ConceptTree(FURNITURE.rows[1:]))
    save(tmp_path / "annotations/train_whole/stool_0.png", np.full((5, 7), 1, np.uint8))
    refused(r"stool_0\.png is 7x5, but its photo is 24x16")
    (tmp_path / "images/train/pool-table_0.JPEG").write_bytes(b"")
    refused(r"pool-table_0\.JPEG is an empty file.*1 more")


def test_class_folders_need_a_tree(tmp_path):
    for name in ("stool/1.jpg", "Pool_Table/1.jpg"):
        write_photo(tmp_path / name)
    with pytest.raises(UserError, match="Set `concepts`"):
        UserDataset(tmp_path)
    dataset = UserDataset(tmp_path, concepts=ConceptTree(FURNITURE.rows[::-1]))
    assert [dataset.tree.objects[item["gt_label"]] for item in (dataset[0], dataset[1])] == [
        "pool table",
        "stool",
    ]


def test_cub_excludes_photos_by_stem(tmp_path):
    found = names(write_cub(tmp_path), CUBDataset, exclude=["Bird_1_1", "Bird_2_3"])
    assert {name.split("/")[1] for name in found} == {"Bird_1_3", "Bird_2_1"}


def test_cub_excludes_what_a_cub70_grounder_trained_on(tmp_path):
    write_cub70(tmp_path)
    trained = names(tmp_path, CUB70Dataset)
    everything = names(tmp_path, CUBDataset, split="test")
    exclude = {"type": "CUB70Dataset", "data_root": tmp_path}
    assert trained & everything
    assert names(tmp_path, CUBDataset, split="test", exclude=exclude) == everything - trained


@pytest.mark.slow
def test_the_real_ade_parts():
    assert len(PartSegDataset("data/ade-parts", "train")) == 1293 - 63
    dataset = PartSegDataset(
        "data/ade-parts", "val", pipeline=[LoadConceptAnnotations()], test_mode=True
    )
    found = set().union(*(np.unique(dataset[n]["gt_sem_seg"]).tolist() for n in range(471)))
    concepts = sorted(found - {-1, 87})
    assert (len(concepts), dataset.tree.unseen[concepts].sum()) == (85, 13)


@pytest.mark.parametrize(("task", "first"), [("seg", "concept"), ("cls", "object")])
def test_classes_of_masks_are_those_that_the_packed_sample_numbers(shapes, task, first):
    data = PartSegDataset(shapes, "train", pipeline=[PackConceptInputs(task)])
    names = {"concept": data.tree.concepts[0].name, "object": data.tree.objects[0]}
    assert data.metainfo["classes"][0] == names[first]
    assert len(data.metainfo["palette"]) == len(data.metainfo["classes"])
