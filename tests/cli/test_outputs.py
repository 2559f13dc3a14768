"""Every command that writes leaves another run's output, and the user's files, alone."""

import os
from pathlib import Path

import pytest

from oacbm_mm.cli.main import main
from oacbm_mm.io.outputs import locked_file, locked_folder
from tests.engine import toy

REPORT = "report.html explanations.json"
RUN = f"{REPORT} config.py model.pth metrics.json per_class.json per_concept.csv"
RUN += " overlays/a.overlay.jpg training/config.py training/epoch_1.pth"
WRITTEN = {
    "fit shapes --out out": f"{RUN} contact_sheet.png",
    "demo --out out": RUN,
    "explain shapes/images/val/bus_1.JPEG --model model.pth --out out": REPORT,
    "ground shapes/images/val/bus_1.JPEG --model model.pth --out out": "report.html",
    "train TOY --work-dir out": "",
    "test TOY --out out": "metrics.json concepts.json per_concept.csv",
    "test TOY --show-dir out": "",
    "audit TOY model.pth --out out": "audit.json audit.html",
    "benchmark --out out": "benchmark.json benchmark.png",
    "reproduce grounding --out out": "grounding.md grounding.csv grounding.png",
    "export model.pth --out out/a.onnx": "",
    "edit model.pth --out out/a.pth": "",
    "edit model.pth --save-tree out/a.csv": "",
}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    toy.config("run", training_free=True).dump(file := tmp_path_factory.mktemp("toy") / "toy.py")
    return str(file)


@pytest.fixture
def refusal(config, tmp_path, monkeypatch, capsys, shapes, grounder_checkpoint):
    monkeypatch.chdir(tmp_path)
    Path("shapes").symlink_to(shapes)
    Path("model.pth").symlink_to(grounder_checkpoint)

    def run(command):
        assert main([config if word == "TOY" else word for word in command.split()]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.parametrize("command", WRITTEN)
def test_a_second_run_is_refused(refusal, command):
    out = command.split()[-1]
    with (locked_folder if out == "out" else locked_file)(out):
        assert f"{out} is being written by another oacbm run" in refusal(command)
        assert len(os.listdir("out")) == 1


@pytest.mark.parametrize("command", [command for command in WRITTEN if WRITTEN[command]])
def test_a_users_file_under_one_of_our_names_is_kept(refusal, command):
    for name in WRITTEN[command].split():
        (mine := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
        mine.write_text('{"mine": 1}')
        assert name in refusal(command)
        assert [file.read_text() for file in Path("out").rglob("*.*")] == ['{"mine": 1}']
        mine.unlink()
