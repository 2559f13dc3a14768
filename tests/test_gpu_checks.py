import json
import os

import pytest

from benchmarks import gpu_checks


@pytest.mark.slow
@pytest.mark.usefixtures("quick_runner")
def test_the_script_runs_every_check_on_tiny_towers(tmp_path, monkeypatch):
    monkeypatch.setenv("OACBM_CACHE", os.environ["OACBM_CACHE"])  # The script changes it.
    assert gpu_checks.main(["--small", "--out", str(tmp_path)]) == 0
    assert len(json.loads((tmp_path / "gpu_checks.json").read_text())["checks"]) == 14


def test_a_failed_check_is_recorded_and_the_others_go_on(tmp_path, monkeypatch):
    monkeypatch.setenv("OACBM_CACHE", os.environ["OACBM_CACHE"])
    monkeypatch.setattr(gpu_checks, "configs", lambda *_: {"laptop": 0, "paper": 1})
    monkeypatch.setattr(gpu_checks, "resume", lambda cfg: gpu_checks.require(cfg, {"apart": 1.0}))
    assert gpu_checks.main(["--small", "--only", "resume", "--out", str(tmp_path)]) == 1
    checks = json.loads((tmp_path / "gpu_checks.json").read_text())["checks"]
    assert [one["passed"] for one in checks.values()] == [False, True]
