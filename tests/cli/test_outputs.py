"""Every command that writes leaves another run's output, and the user's files, alone."""

import os
from pathlib import Path

import pytest

from oacbm_mm.cli.main import main
from oacbm_mm.io.outputs import locked_file, locked_folder
from tests.engine import toy

MINE = '{\n "accuracy": 91.5\n}\n'
REPORT = "report.html explanations.json"
RUN = f"{REPORT} config.py model.pth metrics.json per_class.json per_concept.csv"
RUN += " overlays/a.overlay.jpg training/config.py training/epoch_1.pth"
EXPLAIN = "explain shapes/images/val/bus_1.JPEG --model model.pth --out out"
WRITTEN = {
    "fit shapes --out out": f"{RUN} contact_sheet.png",
    "demo --out out": RUN,
    EXPLAIN: REPORT,
    "ground shapes/images/val/bus_1.JPEG --model model.pth --out out": "report.html",
    "train TOY --work-dir out": "",
    "test TOY --out out": "metrics.json concepts.json per_concept.csv",
    "test TOY --show-dir out": "",
    "audit TOY model.pth --out out": "audit.json audit.html",
    "benchmark --out out": "benchmark.json benchmark.png",
    "reproduce grounding --out out": "grounding.md grounding.csv grounding.png",
    "export model.pth --out out/a.onnx": "a.onnx",
    "edit model.pth --out out/a.pth": "a.pth",
    "edit model.pth --save-tree out/a.csv": "a.csv",
    "tree show shapes/concepts.csv --out out/a.csv": "a.csv",
    "check shapes --out out": "contact_sheet.png",
    "distil model.pth shapes --out out": "model.pth agreement.json training.pth",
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
        capsys.readouterr()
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
        mine.write_text(MINE)
        assert name in refusal(command)
        assert [file.read_text() for file in Path("out").rglob("*.*")] == [MINE]
        mine.unlink()


def test_edit_keeps_out_of_a_folder_that_a_run_is_writing(refusal):
    with locked_folder("out"):
        assert "out is being written" in refusal("edit model.pth --out out/model.pth")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("edit model.pth --save-tree out/a.csv", "a.csv"),
        (f"{EXPLAIN} --save-coco", "predictions.coco.json"),
    ],
)
def test_corrections_are_replaced_only_by_force(refusal, command, name):
    assert main(command.split()) == main(command.split()) == 0
    ours = (file := Path("out", name)).read_text()
    file.write_text(mine := ours.replace("wheel", "tyre"))
    assert f"{name} was changed after oacbm wrote it" in refusal(command)
    assert file.read_text() == mine
    assert main([*command.split(), "--force"]) == 0 and file.read_text() == ours


def test_an_old_coco_file_goes_unless_it_was_corrected(refusal):
    words, file = EXPLAIN.split(), Path("out/predictions.coco.json")
    assert main([*words, "--save-coco"]) == main(words) == 0 and not file.exists()
    main([*words, "--save-coco"])
    file.write_text(mine := file.read_text() + " ")
    with pytest.warns(UserWarning, match=r"coco\.json is not from this run"):
        main(words)
    assert file.read_text() == mine
