import json

import pytest

from oacbm_mm.errors import UserError
from oacbm_mm.io import run_dir


def claim(folder, results=(), **inputs):
    return run_dir.claim(folder, f"inputs = {inputs}", inputs, results)


def test_an_id_follows_the_values_and_not_the_order_of_keys():
    first = run_dir.run_id({"a": 1, "b": 2}, "data")
    assert first == run_dir.run_id({"b": 2, "a": 1}, "data")
    assert first != run_dir.run_id({"a": 1, "b": 3}, "data")
    assert first != run_dir.run_id({"a": 1, "b": 2}, "data", weights=b"x")


def test_inputs_may_change_until_there_are_results(tmp_path):
    claim(tmp_path, seed="0")
    config = claim(tmp_path, seed="1", size="56", lr="1")
    with pytest.raises(UserError, match=r"differs in seed, epochs, size\."):
        claim(tmp_path, ["model.pth"], seed="0", lr="1", epochs="2")
    assert config.read_text() == "inputs = {'seed': '1', 'size': '56', 'lr': '1'}"
    assert claim(tmp_path, ["model.pth"], lr="1", size="56", seed="1") == config


def test_a_record_of_a_later_version_is_refused(tmp_path):
    claim(tmp_path)
    record = json.loads((file := tmp_path / "run.json").read_text())
    file.write_text(json.dumps(record | {"format_version": run_dir.FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="not from this release"):
        claim(tmp_path)


@pytest.mark.parametrize(("saved", "result"), [('{"n": 1}', 1), ('{"n": 0}', 2), ('{"n', 2)])
def test_a_step_runs_unless_its_saved_result_is_accepted(saved, result, tmp_path):
    (file := tmp_path / "step.json").write_text(saved)
    returned = run_dir.once(file, lambda: {"n": 2}, lambda old: old["n"] > 0)
    assert returned == json.loads(file.read_text()) == {"n": result}
