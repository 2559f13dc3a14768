import json
from importlib import import_module

import numpy as np
import pytest
import torch

from oacbm_mm.cli.main import main
from oacbm_mm.experiments.benchmark import timing
from oacbm_mm.experiments.benchmark.distractors import with_distractors
from oacbm_mm.memory import peak_memory
from oacbm_mm.models.checkpoints import load_model


def test_the_command(grounder_checkpoint, tmp_path, monkeypatch, capsys):
    module = import_module("oacbm_mm.experiments.benchmark")
    for name, value in dict(SIZES={60: 30, 300: 120}, JOINT_LIMIT=60, CAMERA_SIZE=(99, 80)).items():
        monkeypatch.setattr(module, name, value)
    flags = ["--model", str(grounder_checkpoint), "--rounds", "2"]
    assert main(["benchmark", "--out", str(tmp_path), *flags]) == 0
    results = json.loads((tmp_path / "benchmark.json").read_text())
    times = results["timings"]
    ours, towers = (times[f"{name}/batch8"]["seconds"] for name in ("ours/300", "towers"))
    assert results["ratio/300"] == pytest.approx(np.median(np.divide(ours, towers)))
    assert {"joint_over_ours/60", "eager_over_fast/12mp"} < results.keys()
    assert "joint/300/batch1" not in times and "ratio/60" in capsys.readouterr().out
    assert (tmp_path / "benchmark.png").stat().st_size > 10_000


def test_jobs_take_turns_in_both_orders():
    calls = []
    jobs = {name: (lambda name=name: calls.append(name), 1) for name in "ab"}
    assert len(timing.interleaved(jobs, 3, "")["a"]["seconds"]) == 3
    assert "".join(calls) == "ab" + "abbaab"


def test_peak_memory_sees_what_is_freed_again():
    assert peak_memory(lambda: np.ones(25_000_000).cumsum()) - peak_memory(list) > 2e8


def test_distractors_are_seeded_leave_the_real_alone_and_are_as_near_as_the_real(
    grounder_checkpoint,
):
    first, second = (load_model(grounder_checkpoint)[0].grounder for _ in range(2))
    tree, again = (with_distractors(one, one.tree, 500, 100) for one in (first, second))
    assert (len(tree.concepts), len(tree.parts), tree.objects) == (500, 100, first.tree.objects)
    real, grown = first.vocabulary(first.tree), first.vocabulary(tree)
    assert torch.equal(grown.concepts, second.vocabulary(again).concepts)
    assert torch.equal(grown.concepts[: len(real.concepts)], real.concepts)
    centre = real.parts.mean(dim=0)
    spreads = [(parts - centre).norm(dim=1).mean() for parts in (real.parts, grown.parts[-50:])]
    assert 0.7 < spreads[0] / spreads[1] < 1.4
