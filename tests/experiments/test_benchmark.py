import json
from importlib import import_module

import numpy as np
import pytest
import torch

from oacbm_mm.cli.main import main
from oacbm_mm.experiments.benchmark import black_box, explanations, timing
from oacbm_mm.experiments.benchmark.distractors import with_distractors
from oacbm_mm.memory import peak_memory
from oacbm_mm.models.checkpoints import load_model


def tiny_resnet():
    stages = torch.nn.Conv2d(3, 8, 4, 4), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1)
    layers = [*stages, torch.nn.Linear(8, 5)]
    model = torch.nn.Sequential(*layers)
    model.forward = lambda x: layers[3](layers[2](layers[1](layers[0](x))).flatten(1))
    return model


def test_grad_cam_of_a_pooled_linear_head_is_its_class_activation_map():
    torch.manual_seed(0)
    model, photos = tiny_resnet().requires_grad_(False), torch.rand(2, 3, 16, 16)
    weights = model[3].weight[model(photos).argmax(dim=1)]
    cam = torch.einsum("bd,bdhw->bhw", weights, model[1](model[0](photos))).relu()[:, None] / 16
    wanted = torch.nn.functional.interpolate(cam, 16, mode="bilinear")[:, 0]
    assert wanted.any()
    torch.testing.assert_close(black_box.grad_cam(model, photos), wanted)


def test_the_command(grounder_checkpoint, tmp_path, monkeypatch, capsys):
    module = import_module("oacbm_mm.apis.benchmark")
    for name, value in dict(SIZES={60: 30, 300: 120}, JOINT_LIMIT=60).items():
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(explanations, "CAMERA_SIZE", (99, 80))
    monkeypatch.setattr(black_box, "resnet50", tiny_resnet)
    monkeypatch.setattr(black_box, "SIDE", 32)
    flags = ["--model", str(grounder_checkpoint), "--rounds", "2", "--device", "cpu"]
    assert main(["benchmark", "--out", str(tmp_path), *flags]) == 0
    results = json.loads((tmp_path / "benchmark.json").read_text())
    times = results["timings"]
    ours, towers = (times[f"{name}/batch8"]["seconds"] for name in ("ours/300", "towers"))
    assert results["ratio/300"] == pytest.approx(np.median(np.divide(ours, towers)))
    assert {"joint_over_ours/60", "eager_over_fast/12mp"} < results.keys()
    ours, rival = (times[name]["seconds"] for name in ("explain/fast/given", "resnet50/gradcam"))
    assert results["fast_over_resnet50/gradcam"] == pytest.approx(np.median(np.divide(ours, rival)))
    towers, ours = (times[f"explain/{way}/given"]["seconds"] for way in ("towers", "eager"))
    assert results["speed_over_towers/given"] == pytest.approx(np.median(np.divide(towers, ours)))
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
