"""The two measured recipes, through the runner."""

import shutil
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.apis import runs
from oacbm_mm.concepts.files import read_tree, write_tree
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.layers.aggregation import CostAggregation
from oacbm_mm.models.checkpoints import load_model
from tests.datasets.miniatures import write_photo
from tests.models.scenes import DETECTORS, JOINT, batch, weights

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


def test_mixed_precision_on_a_cpu(four_steps_an_epoch, tmp_path, monkeypatch):
    dtypes, forward = set(), CostAggregation.forward

    def watched(module, *args):  # Notes the type that a matrix product has there.
        dtypes.add((module.training, torch.mm(torch.eye(1), torch.eye(1)).dtype))
        return forward(module, *args)

    monkeypatch.setattr(CostAggregation, "forward", watched)
    four_steps_an_epoch.train_cfg.update(max_epochs=1, val_interval=1)
    checkpoint = runs.train(four_steps_an_epoch, work_dir=tmp_path, amp=True)
    assert all(x.isfinite().all() for x in weights(checkpoint).values())
    assert {dtype for training, dtype in dtypes if training} == {torch.bfloat16}
    dtypes.clear()
    metrics = runs.test(four_steps_an_epoch, checkpoint, work_dir=tmp_path, amp=True, tta=True)
    assert "accuracy/top1" in metrics and metrics.keys() & {"pointing", "pred_obj/hIoU"}
    assert dtypes == {(False, torch.bfloat16)}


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


@pytest.mark.parametrize("queries", [DETECTORS, JOINT], ids=["factorised", "joint"])
@pytest.mark.parametrize("where", ["gt_sem_seg", "gt_points"])
def test_mixed_precision_keeps_the_losses_gradients_and_scores(build, queries, where):
    inputs, samples = batch([where, "gt_box", "gt_attributes", "gt_label"])

    def step(amp):
        model = build(queries)
        with torch.autocast("cpu", torch.bfloat16, enabled=amp):
            scores = model.extract_feat(inputs).scores.patch.detach()
            losses = model.train()(inputs, samples, mode="loss")
        sum(losses.values()).backward()
        gradients = [one.grad.flatten() for one in model.parameters() if one.grad is not None]
        return losses, torch.cat(gradients), scores

    (losses, gradient, scores), (full_losses, full_gradient, full_scores) = step(True), step(False)
    assert_close(losses, full_losses, rtol=0.05, atol=0)
    assert 0 < (gradient - full_gradient).norm() < 0.2 * full_gradient.norm()
    assert_close(scores, full_scores, rtol=0, atol=0.05)
