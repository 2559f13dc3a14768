"""The two measured recipes, through the runner."""

import shutil
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.concepts.files import read_tree, write_tree
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.engine import runs
from oacbm_mm.models.checkpoints import load_model
from tests.datasets.miniatures import write_photo
from tests.models.scenes import weights

pytestmark = pytest.mark.usefixtures("quick_runner")

SPARSE = {"train_dataloader.batch_size": 2, "model.head.concepts_per_class": 1}


@pytest.fixture(params=["adeparts", "cub"])
def four_steps_an_epoch(request, tiny_config, shapes, birds):
    root, options = (shapes, {}) if request.param == "adeparts" else (birds, SPARSE)
    return tiny_config(f"oacbm_{request.param}.py", root, options, epochs=2)


def test_four_and_four_resumed_steps_equal_eight(four_steps_an_epoch, tmp_path):
    whole = runs.train(four_steps_an_epoch, work_dir=tmp_path / "whole", validate=False)
    half = whole.with_name("epoch_1.pth")
    resumed = runs.train(four_steps_an_epoch, work_dir=tmp_path / "b", resume=half, validate=False)
    assert_close(weights(resumed), weights(whole), atol=0, rtol=0)
    name = "grounder.neck.out.weight"
    assert not torch.equal(weights(half)[name], weights(whole)[name])


def test_mixed_precision_on_a_cpu(four_steps_an_epoch, tmp_path):
    four_steps_an_epoch.train_cfg.update(max_epochs=1, val_interval=1)
    checkpoint = runs.train(four_steps_an_epoch, work_dir=tmp_path, amp=True)
    assert all(x.isfinite().all() for x in weights(checkpoint).values())
    metrics = runs.test(four_steps_an_epoch, checkpoint, work_dir=tmp_path, amp=True, tta=True)
    assert "accuracy/top1" in metrics and metrics.keys() & {"pointing", "pred_obj/hIoU"}


def test_a_sparse_head_is_pruned_by_the_end_of_a_run(tiny_config, birds, tmp_path):
    cfg = tiny_config("oacbm_cub.py", birds, SPARSE)
    model, _ = load_model(runs.train(cfg, work_dir=tmp_path, validate=False))
    assert (model.head.rule(model.tree).weight != 0).sum(axis=1).max() == 1


@pytest.mark.parametrize("queries", ["factorised", "joint"])
def test_nothing_unseen_reaches_training(tiny_config, shapes, tmp_path, queries):
    changed = shutil.copytree(shapes, tmp_path / "data")
    rows = read_tree(shapes / "concepts.csv").rows
    seen = [row for row in rows if row.split == "seen"]
    unseen = [
        replace(row, object=f"odd {row.object}", id=row.object, attribute=f"not {row.attribute}")
        for row in rows
        if row.split == "unseen"
    ]
    extra = Row("comet", "trail", "bright", split="unseen")
    write_tree(ConceptTree([extra, *unseen, *seen]), changed / "concepts.csv")
    for name in {row.id for row in unseen}:
        (photo,) = (changed / "images" / "train").glob(f"{name}_*")
        write_photo(photo, size=(64, 64))
    trained = []
    for root in (shapes, changed):
        cfg = tiny_config("oacbm_adeparts.py", root, {"model.grounder.neck.queries": queries})
        state = weights(runs.train(cfg, work_dir=tmp_path / f"run{len(trained)}", validate=False))
        stored_text = ("grounder.text.", "grounder.trained.", "head.trained.")
        trained.append({key: x for key, x in state.items() if not key.startswith(stored_text)})
    assert_close(*trained, atol=0, rtol=0)
