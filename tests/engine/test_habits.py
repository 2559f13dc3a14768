"""What users of MMEngine are used to: changing a resumed run, stock hooks and stock wrappers."""

import pytest
import torch
from mmengine.optim import OptimWrapper

from oacbm_mm.apis import ConceptInferencer, runs
from oacbm_mm.errors import UserError
from tests.engine import toy

pytestmark = pytest.mark.usefixtures("quick_runner")

SCHEDULE = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=3),
    dict(type="CosineAnnealingLR", by_epoch=False),
    dict(type="MultiStepLR", milestones=[1], gamma=0.5),
]
MORE = dict(train_cfg__max_epochs=4)


@pytest.fixture
def rates(monkeypatch):
    """The rate and the weight decay of each step that is taken."""
    seen, step = [], OptimWrapper.step

    def noted(wrapper):
        seen.append((wrapper.param_groups[0]["lr"], wrapper.param_groups[0]["weight_decay"]))
        step(wrapper)

    monkeypatch.setattr(OptimWrapper, "step", noted)
    return seen


@pytest.mark.parametrize(
    "change",
    [
        {},
        dict(train_dataloader__dataset__size=14),
        dict(train_dataloader__batch_size=4),
        dict(optim_wrapper__optimizer=dict(lr=0.5, weight_decay=0.2)),
        dict(param_scheduler=None),
    ],
    ids=["epochs", "photos", "batch", "rate", "no schedule"],
)
def test_a_resumed_run_takes_the_rates_of_its_new_config(tmp_path, rates, change):
    runs.train(toy.config(tmp_path / "a", param_scheduler=SCHEDULE))
    changes = dict(param_scheduler=SCHEDULE) | MORE | change
    rates.clear()
    runs.train(toy.config(tmp_path / "a", **changes), resume=True)
    resumed = rates.copy()
    rates.clear()
    runs.train(toy.config(tmp_path / "b", **changes))
    assert resumed == rates[len(rates) // 2 :]


def test_cuts_on_a_plateau_apply_to_a_new_rate(tmp_path, rates):
    plateau = dict(type="ReduceOnPlateauLR", monitor="toy/count", patience=0, factor=0.5)
    runs.train(toy.config(tmp_path, param_scheduler=[plateau], train_cfg__max_epochs=3))
    cut, more = rates[-1][0] / 0.05, dict(optim_wrapper__optimizer__lr=1.0, **MORE)
    runs.train(toy.config(tmp_path, param_scheduler=[plateau], **more), resume=True)
    assert rates[-1][0] == pytest.approx(cut) and cut < 1


def test_more_photos_with_no_epoch_left_are_not_passed_over_in_silence(tmp_path):
    runs.train(toy.config(tmp_path))
    with pytest.warns(UserWarning, match="no epoch left"):
        runs.train(toy.config(tmp_path, train_dataloader__dataset__size=14), resume=True)


def test_settings_of_workers_mean_nothing_without_workers(tmp_path):
    workers = dict(num_workers=0, persistent_workers=True, prefetch_factor=2)
    cfg = toy.config(tmp_path, train_dataloader=workers, test_dataloader=workers)
    assert runs.test(cfg, runs.train(cfg))["toy/count"] == 5


@pytest.mark.skipif(torch.cuda.is_available(), reason="They are refused only without a GPU.")
@pytest.mark.parametrize("kind", ["AmpOptimWrapper", "ApexOptimWrapper"])
def test_a_wrapper_that_needs_a_gpu_says_so(tmp_path, kind):
    with pytest.raises(UserError, match=f"{kind} needs a GPU.*--amp"):
        runs.train(toy.config(tmp_path, optim_wrapper__type=kind))


@pytest.fixture
def ours(tiny_config, shapes, birds):
    def configure(name, *hooks, epochs=2):
        cfg = tiny_config(f"oacbm_{name}.py", birds if name == "cub" else shapes, epochs=epochs)
        cfg.custom_hooks += list(hooks)
        return cfg

    return configure


@pytest.mark.parametrize(
    ("name", "settings"),
    [("adeparts", {}), ("cub", dict(update_buffers=True, begin_epoch=2))],
    ids=["mmengine", "mmpretrain"],
)
def test_ema_trains_resumes_exactly_and_is_what_is_scored(ours, tmp_path, name, settings):
    cfg = ours(name, dict(type="EMAHook", momentum=0.3, **settings))
    whole = runs.train(cfg, work_dir=tmp_path / "a", validate=False)
    again = runs.train(cfg, work_dir=tmp_path, resume=tmp_path / "a/epoch_1.pth", validate=False)
    saved = torch.load(whole, weights_only=False)
    torch.testing.assert_close(
        saved["state_dict"], torch.load(again, weights_only=False)["state_dict"]
    )
    key = "grounder.adapter.project.weight"
    assert not torch.equal(saved["state_dict"][key], saved["ema_state_dict"][f"module.{key}"])
    scores = runs.test(cfg, whole, work_dir=tmp_path)
    assert scores == runs.test(ours(name), whole, work_dir=tmp_path)
    assert ConceptInferencer(whole).head.kept.is_fitted


def test_the_other_stock_hooks_leave_a_fitted_model(ours, tmp_path):
    cfg = ours(
        "cub",
        dict(type="EMAHook", ema_type="StochasticWeightAverage"),
        dict(
            type="EarlyStoppingHook", monitor="accuracy/top1", rule="greater", stopping_threshold=-1
        ),
        dict(type="EmptyCacheHook"),
        dict(type="SyncBuffersHook"),
        dict(type="ProfilerHook", by_epoch=False, profile_times=1, activity_with_cuda=False),
        epochs=3,
    )
    cfg.merge_from_dict({"train_cfg.val_interval": 1, "optim_wrapper.accumulative_counts": 2})
    cfg.val_dataloader, cfg.val_evaluator = cfg.test_dataloader, cfg.test_evaluator
    cfg.val_cfg = dict(type="ValLoop")
    checkpoint = runs.train(cfg, work_dir=tmp_path)
    assert "epoch_1" in checkpoint.name and ConceptInferencer(checkpoint).head.kept.is_fitted
