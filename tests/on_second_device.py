"""What test_devices.py runs in a process that has `second_device` as its default device."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.cli.main import main
from oacbm_mm.engine.devices import chosen_device, using_device
from oacbm_mm.experiments.benchmark.explanations import differing_classes, time_explanations
from oacbm_mm.models import DetectorProposer
from oacbm_mm.structures.boxes import Proposal
from tests import second_device, tiny
from tests.release.answers import TINY_TOWERS
from tests.second_device import DEVICE, NAME, copies

RELEASE = Path(__file__).parent / "release"
PHOTOS = [f"folders/train/{name}.JPEG" for name in ("car/car_0", "house/house_2", "car/car_10")]


@pytest.fixture(autouse=True)
def _among_stored_models(tmp_path, monkeypatch, quick_runner):
    for name in ("892a372/towers/siglip", "892a372/towers/dinov2", "ba375c9/towers/llama"):
        shutil.copytree(RELEASE / name, tmp_path / name.partition("/")[2])
    for name in ("models", "folders"):
        (tmp_path / name).symlink_to(RELEASE / "ba375c9" / name)
    monkeypatch.chdir(tmp_path)


def test_it_raises_and_waits_where_cuda_would():
    there, here = torch.arange(3, device=DEVICE), torch.arange(3)
    for mixed in (lambda: there + here, lambda: here[there], there.numpy, lambda: here.add_(there)):
        with pytest.raises((RuntimeError, TypeError)):
            mixed()
    copies.clear()
    assert (there[here] * here[2]).device == DEVICE and not copies
    there.cpu(), there[0].item(), there.tolist(), there.nonzero(), there[there > 0]
    assert len(copies) == 5


def test_it_is_the_default_unless_another_is_in_use():
    with using_device("cpu"):
        assert chosen_device().type == second_device.mmengine_devices.get_device() == "cpu"
    assert chosen_device().type == second_device.mmengine_devices.get_device() == NAME


@pytest.mark.parametrize("name", ["keypoints", "paper", "probes", "marks", "classifier_student"])
def test_a_batch_is_one_copy_to_the_host_and_the_cpu_s_answer(name):
    there, here = (
        ConceptInferencer(f"models/{name}.pth", device=device, crop=False, batch_size=2)
        for device in (None, "cpu")
    )
    there(PHOTOS[0])  # The rule is worked out once.
    copies.clear()
    found = there(PHOTOS)
    assert copies == ["to_host"] * 2
    for ours, theirs in zip(found, here(PHOTOS), strict=True):
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)
        assert ours.familiarity == pytest.approx(theirs.familiarity, rel=1e-3)


@pytest.mark.parametrize("by_name", [False, True])
def test_crops_and_proposals_are_one_copy_a_step(monkeypatch, by_name):
    proposer = dict(_delete_=True, type="DetectorProposer", size=64, glance=64, by_name=by_name)
    options = {"proposer": proposer | {"pretrained": str(tiny.save_detr(Path("detr")))}}
    inferencer = ConceptInferencer("models/keypoints.pth", options=options, batch_size=8)
    boxes = [Proposal((0, 0, 20, 20), 0.9), Proposal((30, 30, 50, 55), 0.9)]
    best = DetectorProposer._best
    monkeypatch.setattr(DetectorProposer, "_best", lambda *args: (best(*args), boxes)[1])
    inferencer(PHOTOS[0], all_objects=True)
    copies.clear()
    inferencer([PHOTOS[0]] * 2, all_objects=True)
    ours = [name for name in copies if name != "forward"]  # DETR itself asks two yes or no.
    assert ours == ["to_host", *["_look"] * by_name, "_compute", "to_host"]


def test_the_benchmark_compares_it_with_its_towers_and_with_the_cpu():
    with torch.no_grad():
        found = time_explanations("models/probes.pth", PHOTOS, None, 1, DEVICE, frozen=True)
    assert {*found["timings"]} == {"explain/eager/given", "explain/towers/given"}
    assert differing_classes("models/probes.pth", PHOTOS, DEVICE) == {"classes_unlike_cpu/3": 0}


def test_questions_and_edits():
    inferencer = ConceptInferencer("models/keypoints.pth", crop=False)
    photo = inferencer.encode(PHOTOS[0])
    assert photo.ground(["tail"], box=(5, 5, 40, 40)).object_found
    inferencer.add_class("van", photos=PHOTOS)
    inferencer.save("edited.pth")
    (again,) = ConceptInferencer("edited.pth", device="cpu", crop=False)(PHOTOS[0])
    np.testing.assert_allclose(photo.explain().logits, again.logits, atol=1e-3)


@pytest.mark.parametrize("device", [NAME, "cpu"])
def test_fit_runs_on_the_device_that_it_is_given(device, monkeypatch):
    seen, encode = set(), ConceptInferencer._encode
    monkeypatch.setattr(
        ConceptInferencer, "_encode", lambda *args: seen.add(args[0]._device.type) or encode(*args)
    )
    words = ["fit", "folders/train", "--concepts", "models/probes.csv", "--val", "folders/val"]
    words += ["--size", "56", "--out", "run", "--device", device, "--cfg-options"]
    copies.clear()
    assert main([*words, *(f"{key}={value!r}" for key, value in TINY_TOWERS.items())]) == 0
    assert seen == {device} and bool(copies) == (device == NAME)
