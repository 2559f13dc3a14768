"""The first release's surface and files, under today's code. See README.md."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.runs import load_config, train
from oacbm_mm.errors import UserError
from tests.release import answers, surface

RELEASE = Path(__file__).parent / "892a372"
ROOT = Path(__file__).parents[2]


def read(path):
    return json.loads((RELEASE / path).read_bytes())


SURFACE = read("surface.json")
NAMES = [(owner, name) for owner, names in SURFACE["names"].items() for name in names]


def differences(then, now, tolerance=0.0, at=""):
    """Where `now` lacks or changes something of `then`. Its dicts may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        pairs = [(key, value, now.get(key, "<missing>")) for key, value in then.items()]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = zip(range(len(then)), then, now, strict=True)
    else:
        same = now == (pytest.approx(then, abs=tolerance) if isinstance(then, float) else then)
        return [] if same else [f"{at}: {then!r} became {now!r}"]
    return [line for key, *two in pairs for line in differences(*two, tolerance, f"{at}/{key}")]


def without_peaks(entry):
    """Peaks are compared apart: on a nearly flat map, rounding may choose another cell."""
    concepts = [{k: v for k, v in one.items() if k not in ("x", "y")} for one in entry["concepts"]]
    return {**entry, "concepts": concepts}


def assert_same_entries(then, now, tolerance):
    assert not differences([*map(without_peaks, then)], now, tolerance)
    peaks = ([(c["x"], c["y"]) for one in some for c in one["concepts"]] for some in (then, now))
    same = [one == other for one, other in zip(*peaks, strict=True)]
    assert sum(same) >= 0.9 * len(same)


@pytest.fixture
def in_copy(tmp_path, monkeypatch, quick_runner):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def test_differences_are_found():
    then = {"a": [1.0, {"b": None}], "c": "x"}
    assert not differences(then, {"a": [1.05, {"b": None, "new": 1}], "c": "x"}, 0.1)
    assert len(differences(then, {"a": [1.2, {}], "c": "y"}, 0.1)) == 3


@pytest.mark.parametrize(("owner", "name"), NAMES)
def test_a_name_takes_the_same_arguments(owner, name):
    then, now = SURFACE["names"][owner][name], surface.describe(owner, name)
    for key, (position, default) in now.get("arguments", {}).items():
        old = then["arguments"].get(key)
        assert old or default != "required", f"{key} is new, and has no default"
        if old:  # It may gain a position, or a default.
            position = None if old[0] is None else position
            now["arguments"][key] = [position, old[1] if old[1] == "required" else default]
    assert not differences(then, now)


def test_the_docs_still_list_every_name():
    listed = surface.public_names((ROOT / "docs/api.md").read_text())
    assert not [(owner, name) for owner, name in NAMES if name not in listed.get(owner, ())]


def test_the_commands_take_the_same_flags():
    assert not differences(SURFACE["commands"], surface.commands(SURFACE["commands"]))


@pytest.mark.parametrize("name", SURFACE["configs"])
def test_a_config_keeps_its_keys_and_a_base_its_values(name):
    then, now = SURFACE["configs"][name], surface.config(name)
    assert then.keys() <= now.keys()
    if name.startswith("_base_/") and "llm2clip" not in name:  # Those that `fit` builds on.
        assert not differences(then, now)


@pytest.mark.parametrize("name", [file.stem for file in sorted(RELEASE.glob("models/*.pth"))])
def test_a_checkpoint_gives_the_same_answers(name, in_copy):
    then, now = read(f"models/{name}.json"), answers.of_model(name)
    assert set(then["state_dict"]) <= set(now["state_dict"])
    assert then["losses"] == pytest.approx(now["losses"], rel=1e-3)
    assert not differences(then["metrics"], now["metrics"], 0.3)
    if entries := then.get("explanations"):
        assert_same_entries([*entries.values()], [now["explanations"][k] for k in entries], 5e-5)


def move_fit_folder():
    """`fit` names its data by absolute paths, and keeps a digest of the config that does."""
    for file in (Path("runs/fit/config.py"), Path("runs/fit/run.json")):
        file.write_text(file.read_text().replace(read("runs/finished.json")["folder"], os.getcwd()))
    record = json.loads(file.read_bytes())
    inner = hashlib.sha256(Path("runs/fit/config.py").read_bytes()).digest()
    file.write_text(json.dumps(record | {"config": hashlib.sha256(inner).hexdigest()}))


def test_a_killed_fit_resumes(in_copy):
    move_fit_folder()
    finished = read("runs/finished.json")
    with answers.counting_steps() as steps:
        assert not differences(finished["fit"], answers.run_fit(), 0.5)
    assert len(steps) == finished["fit steps left"]


def test_a_killed_fit_is_not_resumed_on_other_photos(in_copy):
    move_fit_folder()
    first, second = sorted(Path("shapes/images/train").iterdir())[:2]
    shutil.copy(first, second)
    with pytest.raises(UserError, match="another run"):
        answers.run_fit()


def test_the_config_that_fit_s_runner_saved_still_trains(in_copy):
    file = Path("runs/fit/training/config.py")
    file.write_text(file.read_text().replace(read("runs/finished.json")["folder"], os.getcwd()))
    checkpoint = train(load_config(file, {"train_cfg.max_epochs": 1}), work_dir="again")
    assert checkpoint.name == "epoch_1.pth"


def test_a_killed_reproduce_resumes(in_copy):
    finished = read("runs/finished.json")
    with answers.counting_steps() as steps:
        table = answers.run_reproduce()
    assert len(steps) == finished["reproduce steps left"]
    assert table.splitlines()[:-1] == finished["reproduce"].splitlines()[:-1]
    assert "without CA" in table.splitlines()[-1]


def test_a_killed_explain_resumes(in_copy, capsys):
    for file in filter(Path.is_file, Path().rglob("*")):
        os.utime(file, (0, 0))
    assert_same_entries(read("runs/finished.json")["explain"], answers.run_explain(), 5e-5)
    assert "Resuming after 4 of 10" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cub50", "adeparts", "flowers"])
def test_a_real_model_gives_the_same_explanations(name, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    model, then = RELEASE / f"real/{name}.pth", read(f"real/{name}.json")
    if not model.exists():
        model = tmp_path / "shipped.pth"
        show = ["git", "show", f"892a372:oacbm_mm/assets/models/{name}.pth"]
        model.write_bytes(subprocess.check_output(show))
    photos = [one["image"] for one in then]
    now = ConceptInferencer(model).stream(photos, classify="prediction" in then[0])
    assert_same_entries(then, [one.to_json() for one in now], 2e-3)
