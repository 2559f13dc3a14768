import copy

import pytest
import torch

from oacbm_mm.apis.runs import train
from tests.engine import toy

BY_ITER = dict(
    train_cfg=dict(_delete_=True, by_epoch=False, max_iters=8, val_interval=4),
    default_hooks__checkpoint=dict(by_epoch=False, interval=4),
    log_processor=dict(by_epoch=False),
    train_dataloader__dataset__size=6,  # so step 4 is in the middle of the second pass
)
ENDLESS = dict(BY_ITER, train_dataloader__sampler__type="InfiniteSampler")
WORKERS = dict(train_dataloader__num_workers=1, train_dataloader__persistent_workers=True)


def configure(folder, changes, **more):
    return toy.config(folder, **copy.deepcopy(changes), **more)


def kill_after_four(folder, changes):
    with pytest.raises(toy.Killed):
        train(configure(folder, changes, custom_hooks__0__step=4))


@pytest.mark.parametrize(
    ("changes", "on_resume"),
    [({}, {}), ({}, WORKERS), (BY_ITER, {}), (ENDLESS, WORKERS)],
    ids=["epochs", "epochs with workers", "iterations", "endless sampler with workers"],
)
def test_four_and_four_steps_equal_eight(tmp_path, changes, on_resume):
    whole = train(configure(tmp_path / "whole", changes))
    kill_after_four(tmp_path / "broken", changes)
    (halfway,) = (tmp_path / "broken").glob("*.pth")
    resumed = train(configure(tmp_path / "broken", changes | on_resume), resume=True)
    assert torch.equal(toy.weights(resumed), toy.weights(whole))
    assert not torch.equal(toy.weights(halfway), toy.weights(whole))


def test_a_run_with_no_fixed_seed_resumes_exactly(tmp_path):
    whole = train(toy.config(tmp_path / "a", randomness__seed=None))
    cfg = toy.config(tmp_path / "b", randomness__seed=None)
    resumed = train(cfg, resume=tmp_path / "a" / "epoch_1.pth")
    assert resumed.parent.name == "b"
    assert torch.equal(toy.weights(resumed), toy.weights(whole))


def test_resume_reads_no_batch_twice(tmp_path):
    kill_after_four(tmp_path, ENDLESS)
    toy.ToyData.reads = 0
    train(configure(tmp_path, ENDLESS), resume=True, validate=False)
    assert toy.ToyData.reads == 4 * 2


def test_no_two_steps_draw_the_same_noise(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        toy.ToyKillHook,
        "before_train_iter",
        lambda self, runner, batch_idx, data_batch: seen.extend(data_batch["inputs"]),
    )
    train(toy.config(tmp_path, train_dataloader__sampler__shuffle=False), validate=False)
    assert len(torch.stack(seen).unique(dim=0)) == 16
