import json
import time

import pytest
import torch

from oacbm_mm.apis import runs
from oacbm_mm.cli.main import main
from oacbm_mm.engine import progress_hook
from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import TensorCache
from tests.engine import toy


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return runs.train(toy.config(tmp_path_factory.mktemp("run")))


@pytest.fixture
def config(tmp_path):
    toy.config(tmp_path / "run").dump(tmp_path / "toy.py")
    return str(tmp_path / "toy.py")


def test_train_then_test_from_the_command_line(config, tmp_path, capsys):
    words = ["--amp", "--no-validate", "--resume", "--cfg-options", "train_cfg.max_epochs=1"]
    assert main(["train", config, *words]) == 0
    checkpoint = tmp_path / "run" / "epoch_1.pth"
    assert f"Checkpoint: {checkpoint}" in capsys.readouterr().out
    dumped = (tmp_path / "run" / "toy.py").read_text()

    out = tmp_path / "my results"
    assert main(["test", config, str(checkpoint), "--out", str(out), "--amp"]) == 0
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics.keys() == {"toy/error", "toy/count"}
    assert metrics["toy/count"] == 5
    assert json.loads((out / "concepts.json").read_text()) == [
        {"part": "wheel", "attribute": "black", "facet": "colour"},
        {"part": "door", "attribute": "sliding", "facet": ""},
    ]
    assert (tmp_path / "run" / "toy.py").read_text() == dumped
    assert main(["test", config, str(checkpoint), "--out", str(out)]) == 0


def test_scoring_uses_the_weights_and_no_other_split(checkpoint, tmp_path):
    absent = dict(train_dataloader__dataset__fault="build", val_dataloader__dataset__fault="build")
    cfg = toy.config(tmp_path, training_free=True, **absent)
    before = cfg.to_dict()
    trained = runs.test(cfg, checkpoint)["toy/error"]
    assert trained != runs.test(cfg)["toy/error"]
    assert trained != runs.test(cfg, checkpoint, tta=True)["toy/error"]
    assert cfg.to_dict() == before


def test_flags_reach_the_config(checkpoint, tmp_path, monkeypatch):
    def stop(cfg):
        raise toy.Killed(cfg)

    monkeypatch.setattr(runs, "build_runner", stop)
    cfg = toy.config(tmp_path, auto_scale_lr=dict(base_batch_size=4))
    cfg.test_evaluator.append(dict(type="HIoUMetric"))
    shared = f"{tmp_path}/./out"  # One folder under two names takes one lock.
    with pytest.raises(toy.Killed) as stopped:
        runs.test(cfg, checkpoint, out=tmp_path / "out", show_dir=shared, wait_time=1)
    (seen,) = stopped.value.args
    assert [metric.get("output_dir") for metric in seen.test_evaluator] == [
        None,
        str(tmp_path / "out"),
    ]
    assert seen.default_hooks.visualization == dict(
        type="ConceptVisualizationHook", draw=True, show=False, wait_time=1, out_dir=shared
    )
    with pytest.raises(toy.Killed) as stopped:
        runs.train(cfg, auto_scale_lr=True, validate=False)
    (seen,) = stopped.value.args
    assert (seen.auto_scale_lr.enable, seen.val_dataloader) == (True, None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train gone.py", "No config file is at gone.py"),
        ("train CONFIG --resume gone.pth", "No checkpoint file is at gone.pth"),
        ("train CONFIG --auto-scale-lr", "base_batch_size"),
        ("train CONFIG --launcher pytorch", "dist_train.sh"),
        ("train CONFIG --cfg-options width=3", "no key 'width'"),
        ("train CONFIG --cfg-options train_cfg=None", "sets no train_cfg"),
        ("train CONFIG --cfg-options val_dataloader.dataset.fault=build", "toy/photos is missing"),
        ("train CONFIG --cfg-options train_dataloader.dataset.size=0", "has no samples"),
        ("train CONFIG --cfg-options train_dataloader.dataset.szie=3", "'szie'"),
        ("train CONFIG --cfg-options train_dataloader.dataset.type=Tyo", "the type 'Tyo'"),
        ("test CONFIG", "no checkpoint was given"),
        ("test CONFIG gone.pth", "No checkpoint file is at gone.pth"),
        ("test CONFIG CONFIG", "is not a checkpoint"),
    ],
)
def test_a_mistake_is_one_line_before_the_model_is_built(
    config, capsys, monkeypatch, words, message
):
    monkeypatch.setenv("LOCAL_RANK", "0")
    built = toy.ToyModel.built
    assert main([config if word == "CONFIG" else word for word in words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert toy.ToyModel.built == built


def test_a_workers_error_keeps_its_one_line(tmp_path):
    cfg = toy.config(tmp_path, train_dataloader=dict(num_workers=1, dataset=dict(fault="read")))
    with pytest.raises(UserError) as raised:
        runs.train(cfg)
    assert str(raised.value) == "toy/1.jpg is cut short. Copy it again."


def test_weights_that_do_not_fit_are_an_error(checkpoint, tmp_path):
    with pytest.raises(UserError, match=r"epoch_2.pth does not fit.*net\.0\.weight"):
        runs.test(toy.config(tmp_path, model__width=4), checkpoint)
    cfg = toy.config(tmp_path, model__width=4, load_from=str(checkpoint))
    with pytest.raises(UserError, match="partial_load"):
        runs.train(cfg)
    cfg.partial_load = True
    assert runs.train(cfg).is_file()


def test_files_that_cannot_serve(tmp_path):
    path = tmp_path / "other.pth"
    torch.save([1, 2], path)
    with pytest.raises(UserError, match="holds no model weights"):
        runs.test(toy.config(tmp_path), path)
    torch.save({"state_dict": toy.ToyModel().state_dict()}, path)
    with pytest.raises(UserError, match="cannot be resumed"):
        runs.train(toy.config(tmp_path), resume=path)


def test_the_copy_of_the_config_replaces_only_an_earlier_copy(config, tmp_path):
    copy, cfg = tmp_path / "run" / "toy.py", runs.load_config(config)
    for cfg.train_cfg.max_epochs in (2, 1):
        runs.train(cfg, validate=False)
        time.sleep(1)  # MMEngine names a run's logs by the second.
    assert "max_epochs=1" in copy.read_text()
    copy.write_text(edited := copy.read_text() + "# Mine.\n")
    with pytest.warns(UserWarning, match="left as it is"):
        runs.train(cfg, validate=False)
    assert copy.read_text() == edited


def test_the_time_left_counts_filling_the_cache_once(tmp_path, monkeypatch):
    clock, told = [0], []

    def fill(rows):
        clock[0] += 30
        return {"x": torch.zeros(1)}

    def step(hook, runner, batch_idx, data_batch):
        told.append((runner.message_hub.get_info("eta"), clock[0]))
        TensorCache(str(tmp_path)).fetch([f"batch{batch_idx}"], fill)
        clock[0] += 1 + 60 * (runner.iter == 0)

    for name in (progress_hook.__name__, TensorCache.__module__):
        monkeypatch.setattr(f"{name}.monotonic", lambda: clock[0])
    monkeypatch.setattr(toy.ToyKillHook, "before_train_iter", step)
    runs.train(toy.config(tmp_path, train_cfg__max_epochs=3), validate=False)
    assert [eta for eta, _ in told[2:5]] == pytest.approx([clock[0] - t for _, t in told[2:5]])
