import errno
import fcntl
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import locked_file, locked_folder, refuse_foreign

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


@pytest.mark.parametrize("content", [b"", bytes(900), b'{\n "pred_all/h', b'{\n "mIoU": 1.5\n}\n'])
def test_our_file_may_be_replaced_even_if_it_is_damaged(tmp_path, content):
    (tmp_path / "metrics.json").write_bytes(content)
    assert refuse_foreign(tmp_path, "metrics.json") is None


def test_a_real_picture_of_the_same_name_is_not_ours(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "contact_sheet.png")
    with pytest.raises(UserError, match="not written by oacbm"):
        refuse_foreign(tmp_path, "contact_sheet.png")
