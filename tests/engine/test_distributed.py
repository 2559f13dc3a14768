"""Several CPU processes through the launch scripts, and `compile`. Each imports torch anew."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from oacbm_mm.apis import runs
from tests.engine import ranks, toy

ROOT = Path(__file__).parents[2]


def launch(script, *words, **variables):
    """The script's exit status."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    env = dict(PYTHON=sys.executable, PYTHONPATH=str(ROOT), PORT=str(port), CUDA_VISIBLE_DEVICES="")
    env = {name: str(value) for name, value in (os.environ | env | variables).items()}
    return subprocess.run(
        [ROOT / "tools" / script, *map(str, words)], env=env, timeout=600
    ).returncode


def watched(cfg, batch):
    """With no dropout, whose draws differ by rank, and with the hook of `ranks.py`."""
    cfg.model.grounder.adapter.update(dropout=0.0, mirror=0.0)
    cfg.model.grounder.query_dropout = 0.0
    cfg.train_dataloader.batch_size = batch
    cfg.custom_imports.imports.append(ranks.__name__)
    cfg.custom_hooks.append(dict(type="WatchRanks"))
    return cfg


def assert_same_gradients(folder, count, cfg):
    """Those of the first step, on every rank, are one process's on the joined batch."""
    cfg.train_dataloader.batch_size *= count
    runs.train(cfg, work_dir=folder / "alone", validate=False)
    alone = torch.load(folder / "alone" / "gradients0.pt")
    assert sum(bool(one.any()) for one in alone.values()) > 50
    for rank in range(count):
        torch.testing.assert_close(
            torch.load(folder / f"gradients{rank}.pt"), alone, atol=2e-5, rtol=1e-3
        )


@pytest.mark.usefixtures("quick_runner")
def test_three_ranks_train_and_score_as_one_and_share_a_cache(tiny_config, shapes, tmp_path):
    cfg = watched(tiny_config("oacbm_adeparts.py", shapes), batch=2)
    cfg.dump(config := tmp_path / "my config.py")
    run, cache = tmp_path / "a run", tmp_path / "cache"
    assert launch("dist_train.sh", config, 3, "--work-dir", run, OACBM_CACHE=cache) == 0
    # Ten photos do not divide by three, so two are padding that must not count.
    words = [config, run / "epoch_1.pth", 3, "--work-dir", run, "--out", tmp_path / "the out"]
    assert launch("dist_test.sh", *words, OACBM_CACHE=cache) == 0
    metrics = json.loads((tmp_path / "the out" / "metrics.json").read_text())
    assert metrics == pytest.approx(runs.test(cfg, run / "epoch_1.pth", work_dir=run), abs=0.02)
    assert len(list(tmp_path.glob("the out/pred_all/*.png"))) == 10
    entries = [load_file(path) for path in cache.glob("*/*/*/*")]  # None is torn.
    assert sum("patches" in entry for entry in entries) >= 2 * (14 + 10)
    assert_same_gradients(run, 3, cfg)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_runner")
def test_two_ranks_resume_after_one_is_killed(tiny_config, birds, tmp_path):
    options = {"model.head.concepts_per_class": 1}
    cfg = watched(tiny_config("oacbm_cub.py", birds, options, epochs=2), batch=2)
    cfg.dump(config := tmp_path / "config.py")
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert launch("dist_train.sh", config, 2, "--work-dir", whole) == 0
    assert launch("dist_train.sh", config, 2, "--work-dir", broken, KILL_AT_STEP=4) != 0
    assert [path.name for path in broken.glob("epoch_*")] == ["epoch_1.pth"]
    assert launch("dist_train.sh", config, 2, "--work-dir", broken, "--resume") == 0
    first, *others = (torch.load(run / f"weights{n}.pt") for run in (whole, broken) for n in (0, 1))
    torch.testing.assert_close(others, [first] * 3, atol=0, rtol=0)
    assert_same_gradients(whole, 2, cfg)


@pytest.mark.slow
def test_compile_works_with_paramwise_options(tmp_path):
    changes = dict(optim_wrapper__paramwise_cfg=dict(bias_lr_mult=2), train_cfg__max_epochs=1)
    plain = runs.train(toy.config(tmp_path / "a", **changes))
    compiled = runs.train(toy.config(tmp_path / "b", compile=dict(backend="eager"), **changes))
    torch.testing.assert_close(toy.weights(compiled), toy.weights(plain))


@pytest.mark.parametrize("command", ["train", "test"])
def test_slurm_scripts_pass_each_argument_whole(tmp_path, command):
    srun = tmp_path / "srun"
    srun.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    srun.chmod(0o755)
    files = ["my config.py", "my model.pth"][: 1 + (command == "test")]
    words = subprocess.check_output(
        [ROOT / "tools" / f"slurm_{command}.sh", "gpu", "job", *files, "--work-dir", "a b"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "GPUS": "16"},
        text=True,
    ).splitlines()
    assert {"--ntasks=16", "--gres=gpu:8", "--partition=gpu"} <= set(words)
    tail = words[words.index(str(ROOT / "tools" / f"{command}.py")) + 1 :]
    assert tail == [*files, "--launcher", "slurm", "--work-dir", "a b"]
