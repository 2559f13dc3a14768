"""Devices that CI lacks: a stand-in for a GPU, and Apple's `mps`, which has no float64."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.engine.building import build_data, build_model, build_quietly
from oacbm_mm.engine.devices import chosen_device
from oacbm_mm.explain import hardware
from oacbm_mm.explain.hardware import default_batch_size, tower_precision
from tests.release.test_stored_files import FIRST, HERE

ON_A_DEVICE = [
    "tests/explain/test_inferencer.py",
    "tests/explain/test_scenes.py",
    "tests/fitting/test_demo.py",
    "tests/fitting/test_distil.py",
    "tests/models/test_baselines.py",
]


def on_the_second_device(*files):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.second_device", *files]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_explaining_and_fitting_on_a_second_device():
    on_the_second_device("tests/on_second_device.py")


@pytest.mark.slow
def test_the_tests_that_handle_tensors_pass_on_a_second_device():
    on_the_second_device(*ON_A_DEVICE)


def test_mps_is_no_default(monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    assert chosen_device().type == "cpu"


def test_a_gpu_s_batch_follows_its_memory_and_the_work_of_a_photo():
    by_memory = [default_batch_size(12, (224, 224), int(gb * 1e9)) for gb in (0.1, 4, 5, 80)]
    assert by_memory == [1, 16, 16, 64]
    assert default_batch_size(200, (384, 384), int(80e9)) == 8
    assert [default_batch_size(maps, (224, 224), None) for maps in (12, 54, 200)] == [4, 2, 1]


def test_half_precision_is_a_default_only_where_it_is_meant_to_be(monkeypatch):
    shipped = runpy.run_path(hardware.__file__)["HALF_BY_DEFAULT"]  # conftest.py has emptied it.
    monkeypatch.setattr(hardware, "HALF_BY_DEFAULT", shipped)
    ways = [("cuda", False), ("cuda", True), ("cpu", False), ("mps", False)]
    found = [tower_precision(None, torch.device(name), exact) for name, exact in ways]
    assert found == [torch.float16, *[torch.float32] * 3]


class Float64(TorchDispatchMode):
    """Lists the operations that give float64. Each would be on the device, so none may."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if any(getattr(one, "dtype", None) == torch.float64 for one in tree_leaves(result)):
            self.operations.append(function.name())
        return result


def test_float64_is_noticed():
    with Float64() as seen:
        torch.ones(2) * torch.as_tensor(np.ones(2))
    assert "aten::mul.Tensor" in seen.operations


@pytest.mark.parametrize("queries", ["factorised", "joint", "dot"])
@pytest.mark.parametrize("data", ["adeparts", "cub"])
def test_training_and_prediction_use_none(tiny_config, shapes, birds, data, queries):
    name = f"baselines/dot_{data}.py" if queries == "dot" else f"oacbm_{data}.py"
    joint = {"model.grounder.neck.queries": "joint", "model.grounder.attributes": None}
    cfg = tiny_config(name, birds if data == "cub" else shapes, joint if queries == "joint" else {})
    train = build_quietly(DATASETS, cfg, cfg.train_dataloader.dataset)
    test, model = build_data(cfg, "test_dataloader"), build_model(cfg, None)
    with Float64() as seen:
        for module in filter(None, [model.grounder, model.head]):
            module.start_training(train.tree)
        batch = model.data_preprocessor(pseudo_collate([train[0], train[1]]), True)
        sum(model.train()(**batch, mode="loss").values()).backward()
        model.eval().flip_tta = True
        assert len(model.test_step(pseudo_collate([test[0], test[1]]))) == 2
    assert seen.operations == []
    assert torch.float64 not in {x.dtype for x in (*model.parameters(), *model.buffers())}


def test_a_first_release_checkpoint_loses_its_float64_and_explains_without(monkeypatch):
    monkeypatch.chdir(HERE / FIRST)
    saved = torch.load("models/factorised.pth")["state_dict"]["supervision.pixels"]
    inferencer = ConceptInferencer("models/factorised.pth")
    counts = inferencer.model.supervision.pixels
    assert (saved.dtype, counts.dtype) == (torch.float64, torch.int64)
    assert counts.tolist() == saved.tolist()
    with Float64() as seen:
        photo = inferencer.encode(np.zeros((40, 40, 3), np.uint8))
        photo.explain(), photo.explain(box=(1, 1, 30, 30)), photo.ground(mask=np.eye(40))
    assert seen.operations == []
