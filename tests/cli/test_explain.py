"""`oacbm explain` and `oacbm ground`."""

import filecmp
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from oacbm_mm import shipped
from oacbm_mm.cli.main import main
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.report import Spool
from oacbm_mm.io.outputs import RECORD
from tests.damage import room_for
from tests.datasets.miniatures import save

RGB = np.random.default_rng(0).integers(0, 256, (48, 80, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch, classifier_checkpoint, grounder_checkpoint):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shipped, "FOLDER", tmp_path)
    Path("cub50.pth").symlink_to(classifier_checkpoint)
    Path("adeparts.pth").symlink_to(grounder_checkpoint)
    save(tmp_path / "a.jpg", RGB)
    Path("cut.jpg").write_bytes(Path("a.jpg").read_bytes()[:1500])
    Path("pets.csv").write_text("object,part,attribute\ncat,ear,pointed\ndog,ear,floppy\n")
    Path("parts.csv").write_text("object,part,attribute\n,ear,pointed\n")


def oacbm(*words):
    return main([*words, "--out", "out"])


def written():
    return json.loads(Path("out/explanations.json").read_text())


def concept_names(entry):
    return [f"{one['part']}: {one['attribute']}" for one in entry["concepts"]]


def test_one_photo_with_the_shipped_model(capsys):
    assert oacbm("explain", "./a.jpg") == 0
    [entry], printed = written(), capsys.readouterr().out
    total = entry["bias"] + sum(one["contribution"] for one in entry["concepts"])
    assert entry["image"] == "./a.jpg" and total == pytest.approx(entry["logit"], abs=1e-9)
    assert all(0 <= one["x"] < 80 and 0 <= one["y"] < 48 for one in entry["concepts"])
    assert printed.startswith(f"./a.jpg: {entry['prediction']} (")
    assert printed.endswith("out/report.html\n") and Path("out/report.html").is_file()


def test_failed_photos_are_named_once_and_the_rest_go_on(tmp_path, capsys):
    names = [f"{number}.png" for number in range(6)] + [os.fsdecode(b"\xe9.png")]
    for name in names:
        save(tmp_path / "my photos" / name, RGB)
    assert oacbm("explain", "cut.jpg", "my photos/", "missing.jpg") == 1
    assert [entry["image"] for entry in written()] == [f"my photos/{name}" for name in names]
    printed, errors = capsys.readouterr()
    assert errors.count("cut.jpg") == errors.count("missing.jpg") == 1
    assert printed.count("my photos/") == 5 and "7 photos, 2 failed. Only the first 5" in printed


def test_unknown_photos_are_counted_also_across_a_stop(monkeypatch, capsys):
    monkeypatch.setattr(Explanation, "unknown", property(lambda self: self.image == "a.jpg"))
    save(Path("b.jpg"), RGB)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Spool, "publish", lambda *_: 1 / 0)
        oacbm("explain", "a.jpg", "b.jpg")
    assert oacbm("explain", "a.jpg", "b.jpg") == 0
    assert '2 photos, 1 unknown ("None of these"). The report' in capsys.readouterr().out


@pytest.mark.parametrize("photos", [["cut.jpg"], ["missing.jpg", "pets.csv"], ["out"]])
def test_a_run_with_no_readable_photo_keeps_the_earlier_report(photos, capsys):
    Path("out").mkdir()
    Path("out/report.html").write_text("earlier")
    assert oacbm("explain", *photos) == 2
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]
    errors = capsys.readouterr().err
    assert all(photo in errors for photo in photos)


def test_corrections_and_heads():
    flags = ["--set", "Wing:Blue = 0.25", "--off", "wing: brown", "--box", "40", "0", "80", "24"]
    heads = ["--readout", "cls", "--concepts-per-class", "all"]
    assert oacbm("explain", "a.jpg", *flags, *heads) == 0
    [entry] = written()
    concepts = dict(zip(concept_names(entry), entry["concepts"], strict=True))
    assert entry["corrections"] == {"wing: blue": 0.25} and entry["readout"] == "cls"
    assert concepts["wing: blue"]["score"] == 0.25 and concepts["wing: brown"]["contribution"] == 0
    assert all(one["x"] >= 40 and one["y"] < 24 for one in entry["concepts"])


def test_another_tree():
    assert oacbm("explain", "a.jpg", "--concepts", "pets.csv", "--model", "adeparts.pth") == 0
    [entry] = written()
    assert entry["prediction"] in ("cat", "dog") and "untrained" in str(entry["notes"])


def test_a_note_on_the_model_is_printed_once_and_kept_in_every_entry(capsys):
    save(Path("b.jpg"), RGB)
    assert oacbm("explain", "a.jpg", "b.jpg", "--concepts", "pets.csv") == 0
    assert capsys.readouterr().out.count("untrained") == 1
    assert ["untrained" in str(entry["notes"]) for entry in written()] == [True, True]


def test_ground_typed_concepts_inside_a_mask(tmp_path):
    save(tmp_path / "mask.png", np.uint8(np.indices((48, 80))[1] < 20))
    typed = ["--concept", "head: rounded", "--concept", "Ear: pointed"]
    assert oacbm("ground", "a.jpg", *typed, "--mask", "mask.png") == 0
    [entry] = written()
    assert concept_names(entry) == ["head: rounded", "Ear: pointed"]
    assert "prediction" not in entry and "contribution" not in entry["concepts"][0]
    assert all(one["x"] < 20 for one in entry["concepts"])
    assert oacbm("ground", "a.jpg", *typed, "--concepts", "parts.csv") == 0
    assert concept_names(written()[0]) == ["ear: pointed", "head: rounded"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "wing: blu=0"], "nearest names are 'wing: blue'"),
        (["--off", "wing: blu"], "nearest names are 'wing: blue'"),
        (["--readout", "best"], "Use one of patch, cls, patch_guided"),
        (["--model", "a.jpg"], "a.jpg"),
    ],
)
def test_mistakes_that_need_the_model(flags, cause, capsys):
    assert oacbm("explain", "a.jpg", *flags) == 2
    assert cause in capsys.readouterr().err and not Path("out").exists()


def test_cheap_mistakes_are_refused_before_torch_is_imported():
    mistakes = {
        "explain missing.jpg": "missing.jpg does not exist",
        "explain a.jpg --concepts missing.csv": "missing.csv",
        "explain a.jpg --concepts parts.csv": "parts.csv names no objects",
        "explain a.jpg --model missing.pth": "missing.pth",
        "explain a.jpg --set wing": "--set got 'wing'",
        "explain a.jpg --set wing=2": "--set got 'wing=2'",
        "explain a.jpg --concepts-per-class few": "whole number",
        "explain a.jpg --box 0 0 800 480": "which is 80x48",
        "explain a.jpg cut.jpg --box 0 0 8 8": "--box is for one photo",
        "explain a.jpg --out a.jpg/out": "a.jpg is a file",
        "ground a.jpg --mask missing.png": "missing.png",
        "ground a.jpg --concept :red": "has no part",
    }
    script = (
        "import sys; from oacbm_mm.cli.main import main\n"
        "for command, *rest in map(str.split, sys.argv[1:]):\n"
        "    assert main([command, '--out', 'out', *rest]) == 2\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, *mistakes], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, cause in zip(done.stderr.splitlines(), mistakes.values(), strict=True):
        assert cause in line


@pytest.mark.parametrize("stop", [1, 2])
def test_a_stopped_folder_goes_on_and_ends_as_an_unbroken_one(stop, monkeypatch, capsys):
    for number in range(8):
        save(Path(f"many/{number}.jpg"), np.roll(RGB, 9 * number, axis=1))
    for number in (0, 3):
        Path(f"many/{number}.jpg").write_bytes(Path("cut.jpg").read_bytes())
    words = ["explain", "many", "--save-csv", "--batch-size", "3"]
    assert main([*words, "--out", "whole"]) == 1
    added, add = [], Spool.add

    def dying(spool, records, failures):
        if len(added) == stop and not Path("died").exists():
            Path("died").touch()
            with (spool.folder / "entries").open("a") as file:
                file.write(',{"half an en')
            raise KeyboardInterrupt
        added.append(len(records))
        add(spool, records, failures)

    monkeypatch.setattr(Spool, "add", dying)
    assert oacbm(*words) == 130 and not Path("out/explanations.json").exists()
    capsys.readouterr()
    assert oacbm(*words) == 1
    assert capsys.readouterr().err.count("skipped") == 2
    assert added == [2, 2, 2] and len(written()) == 6
    files = ["explanations.csv", "explanations.json", "report.html"]
    assert sorted(os.listdir("out")) == [RECORD, *files]
    assert filecmp.cmpfiles("out", "whole", files, shallow=False)[0] == files


@pytest.mark.parametrize("change", ["flag", "photo", "release"])
def test_a_changed_run_starts_afresh(change, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Spool, "publish", lambda *_: 1 / 0)
        if change == "release":
            patch.setattr("oacbm_mm.cli._report.__version__", "0.0.1")
        oacbm("explain", "a.jpg")
    if change == "photo":
        save(Path("a.jpg"), RGB[:30])
    assert oacbm("explain", "a.jpg", *["--readout", "cls"] * (change == "flag")) == 0
    assert "Resuming" not in capsys.readouterr().out and len(os.listdir("out")) == 3
    (entry,) = written()
    assert (entry["readout"] == "cls", entry["height"] == 30) == (
        change == "flag",
        change == "photo",
    )


def test_a_second_run_replaces_our_files_and_removes_only_our_folders():
    Path("out/.unfinished-thesis").mkdir(parents=True)
    mine = [Path("out", name) for name in (".unfinished-0123456789/a", ".unfinished-a/entries")]
    for file in (*mine, stale := Path("out/.unfinished-abcdef0123/entries")):
        file.parent.mkdir()
        file.touch()
    assert oacbm("explain", "a.jpg") == oacbm("ground", "a.jpg") == 0
    assert "prediction" not in written()[0] and not stale.parent.exists()
    assert Path("out/.unfinished-thesis").exists() and all(map(Path.exists, mine))


def test_a_full_disk_is_one_line_and_the_run_goes_on_afterwards(capsys):
    with room_for(20_000):
        assert oacbm("explain", "a.jpg") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "Cannot write out/report.html: File too large" in line
    assert oacbm("explain", "a.jpg") == 0
    printed, errors = capsys.readouterr()
    assert "Resuming after 1" in printed and not errors


def test_a_coco_file_finds_photos_on_another_drive(monkeypatch):
    def relpath(path, start=".", real=os.path.relpath):
        if Path(start).name == "out":
            raise ValueError("path is on mount 'D:', start on mount 'C:'")
        return real(path, start)

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", relpath)
        assert oacbm("explain", "a.jpg", "--save-coco", "--box", "40", "0", "80", "24") == 0
    assert main(["check", "out/predictions.coco.json", "--out", "checked"]) == 0


@pytest.mark.parametrize("command", ["explain", "ground"])
def test_a_coco_file_is_written_only_on_request(command, capsys):
    assert oacbm(command, "a.jpg") == 0 and not Path("out/predictions.coco.json").exists()
    assert oacbm(command, "a.jpg", "--save-coco", "--box", "40", "0", "80", "24") == 0
    assert capsys.readouterr().out.endswith("out/predictions.coco.json\n")
    assert main(["check", "out/predictions.coco.json", "--out", "checked"]) == 0
    assert "1 photos" in capsys.readouterr().out
