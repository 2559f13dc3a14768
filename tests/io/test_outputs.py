import errno
import fcntl
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import RECORD, Outputs, locked_file, locked_folder, output_file
from oacbm_mm.io.storage import write_text

HOLDER = """
import sys
from oacbm_mm.io.outputs import locked_folder
with locked_folder(sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_folder_is_refused_until_its_run_is_killed(tmp_path):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2])
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        for _ in range(2):  # A refused run leaves the lock in place.
            with pytest.raises(UserError, match="another oacbm run"), locked_folder(tmp_path):
                pass
        holder.kill()
    with locked_folder(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_a_lock_leaves_no_folder_that_it_made_for_nothing(tmp_path):
    with locked_file(tmp_path / "a/b/one.onnx"), locked_file(tmp_path / "a/b/two.onnx"):
        assert (tmp_path / "a/b").is_dir()
    assert not list(tmp_path.iterdir())


def test_a_file_system_without_locks_is_still_written(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks")))
    with pytest.warns(UserWarning, match="cannot be locked"), locked_folder(tmp_path):
        (tmp_path / "result").touch()
    assert [file.name for file in tmp_path.iterdir()] == ["result"]


def write(file, text, command="test", force=False):
    with output_file(file, command, force):
        write_text(file, text)


@pytest.mark.parametrize("content", [None, b"", bytes(900)])
def test_our_file_is_replaced_also_after_a_power_cut_or_a_move(tmp_path, content):
    write(tmp_path / "a/metrics.json", "{}")
    file = (tmp_path / "a").rename(tmp_path / "b") / "metrics.json"
    if content is not None:
        file.write_bytes(content)
    write(file, "[]")
    assert file.read_text() == "[]"


@pytest.mark.parametrize("record", [None, "[1]", '{"tree.csv": 1}'])
def test_only_force_replaces_a_changed_file(tmp_path, record):
    write(file := tmp_path / "tree.csv", "a\nb\n")
    file.write_text("a\n")
    if record:
        (tmp_path / RECORD).write_text(record)
    with pytest.raises(UserError, match=r"tree\.csv was .*--force"):
        write(file, "a\nb\n")
    assert file.read_text() == "a\n"
    write(file, "c", force=True)
    write(file, "d")


def test_a_change_during_the_work_is_kept_too(tmp_path):
    write(file := tmp_path / "tree.csv", "a")
    with pytest.raises(UserError, match="was changed"), output_file(file, "test"):
        file.write_text("mine")
        write_text(file, "b")
    assert file.read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def test_a_kill_between_the_record_and_the_rename_leaves_the_file_ours(tmp_path):
    write(file := tmp_path / "tree.csv", "a")
    (new := tmp_path / "new").write_text("b")
    Outputs(tmp_path, "test", [file.name]).admit(file.name, new)
    write(file, "c")
