"""The first release's unfinished runs, once something has changed. tests/release resumes them."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch

from oacbm_mm.apis import fit as fitting
from oacbm_mm.cli import _explain
from oacbm_mm.errors import UserError
from oacbm_mm.io import migrate_v1
from tests.release import answers
from tests.release.test_892a372 import RELEASE, move_fit_folder


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    monkeypatch.setattr(fitting, "finish_run", lambda *_: None)
    move_fit_folder()


def test_fit_upgrades_its_record_only_once_the_labels_are_the_same():
    mask, record = Path("shapes/annotations/train/car_0.png"), Path("runs/fit/run.json")
    labels, before = mask.read_bytes(), record.read_bytes()
    shutil.copy(mask.with_name("car_10.png"), mask)
    with pytest.raises(UserError, match=r"differs in the data\."):
        answers.run_fit()
    assert record.read_bytes() == before
    mask.write_bytes(labels)
    answers.run_fit()
    assert json.loads(record.read_bytes())["format_version"] == 2
    answers.run_fit()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("runs/fit/config.py", "val_cfg = None", "val_cfg = None  # mine", "was edited"),
        ("runs/fit/run.json", "'end': 60", "'end': 6", r"differs in param_scheduler\."),
        ("shapes/concepts.csv", "red", "pink", r"differs in the tree\."),
    ],
)
def test_fit_refuses_another_run(file, old, new, message):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        answers.run_fit()


@pytest.mark.parametrize(("weight", "same"), [(0.0, True), (1.0, False)])
def test_the_starting_weights_are_recognised(weight, same):
    name = "the starting weights"
    old = hashlib.sha256(hashlib.sha256(bytes(8)).digest()).hexdigest()  # One float64 zero.
    record, weights = {"config": "", "inputs": {name: old}}, {"w": torch.tensor([weight])}
    upgraded = migrate_v1.fit_record(record, Path("gone.py"), {name: "new"}, (), [], weights)
    assert upgraded["inputs"] == {name: "new" if same else old}


@pytest.mark.parametrize(("flag", "resumes"), [(False, True), (True, False)])
def test_explain_resumes_in_a_later_release_unless_a_new_flag_is_set(
    flag, resumes, monkeypatch, capsys
):
    for file in filter(Path.is_file, Path().rglob("*")):
        os.utime(file, (0, 0))
    check = _explain.check_inputs
    monkeypatch.setattr(_explain, "__version__", "9.0")
    monkeypatch.setattr(
        "oacbm_mm.cli.explain.check_inputs", lambda args: setattr(args, "new", flag) or check(args)
    )
    assert len(answers.run_explain()) == 10
    assert ("Resuming after 4" in capsys.readouterr().out) == resumes
