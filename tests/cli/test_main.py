import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from oacbm_mm import __version__, cli
from oacbm_mm.cli.main import main
from oacbm_mm.concepts.draft.similar import MeanPoolEncoder
from oacbm_mm.errors import UserError

ROOT = Path(__file__).parents[2]
COMMAND = """
from oacbm_mm.errors import UserError
HELP = "Says hello."
def add_arguments(parser):
    parser.add_argument("path")
def run(args):
    if args.path == "bad":
        raise UserError("bad is no path. Give one.")
    with open(args.path) as file:
        return int(file.read())
"""


@pytest.fixture
def hello(tmp_path, monkeypatch):
    (tmp_path / "hello.py").write_text(COMMAND)
    (tmp_path / "_private.py").write_text("raise SystemError")
    monkeypatch.setattr(cli, "__path__", [str(tmp_path)])
    yield
    sys.modules.pop("oacbm_mm.cli.hello", None)


def imported_by(*words, cwd=ROOT):
    command = [sys.executable, "-X", "importtime", *words]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_lists_the_commands_and_imports_no_torch():
    text, modules = imported_by("-m", "oacbm_mm.cli.main", "--help")
    assert "train" in text
    assert "argparse" in modules
    assert not modules & {"torch", "mmengine", "transformers", "cv2"}


@pytest.mark.parametrize(("tool", "flag"), [("train", "--resume"), ("test", "--show-dir")])
def test_tools_work_from_any_folder(tmp_path, tool, flag):
    text, modules = imported_by(ROOT / "tools" / f"{tool}.py", "--help", cwd=tmp_path)
    assert flag in text
    assert "torch" not in modules


def test_a_module_is_a_command_and_gives_the_exit_status(hello, tmp_path):
    (tmp_path / "status").write_text("1")
    assert main(["hello", str(tmp_path / "status")]) == 1


@pytest.mark.parametrize(
    ("path", "line"),
    [("bad", "bad is no path. Give one."), ("gone", "gone: No such file or directory.")],
)
def test_a_mistake_is_one_line_and_status_2(hello, capsys, path, line):
    assert main(["hello", path]) == 2
    assert capsys.readouterr().err == f"oacbm: error: {line}\n"


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [(["--version"], 0, __version__), (["--help"], 0, "Says hello."), ([], 2, "COMMAND")],
)
def test_without_a_command(hello, capsys, words, status, text):
    with pytest.raises(SystemExit) as stopped:
        main(words)
    assert stopped.value.code == status
    assert text in "".join(capsys.readouterr())


def blamed(cause):
    error = UserError("a.pth is damaged.")
    error.__context__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (OSError(errno.ENOSPC, "", "a.json"), "Cannot write a.json: No space left on device. Free"),
        (blamed(OSError(errno.EDQUOT, "")), "quota exceeded"),
        (OSError("Caught OSError in a worker.\n[Errno 28] No space left on device"), "Free some"),
        (MemoryError(), "This process ran out of memory"),
        (blamed(OSError(errno.ENOMEM, "")), "This process ran out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "ran out of memory"),
        (RuntimeError("CUDA out of memory. Tried to allocate"), "The GPU ran out of memory"),
        (blamed(OSError(errno.ENOENT, "", "out of memory.pth")), "a.pth is damaged"),
    ],
)
def test_a_shortage_is_one_true_line(monkeypatch, capsys, error, line):
    monkeypatch.setattr("oacbm_mm.cli.demo.run", Mock(side_effect=error))
    assert main(["demo"]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert line in said


def test_an_offline_hub_is_named_whoever_asked_it(monkeypatch, capsys, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("oacbm_mm.cli.demo.run", lambda _: MeanPoolEncoder("a/b").encode(["red"]))
    assert main(["demo"]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert "a/b cannot be loaded" in said and "HF_HUB_OFFLINE" in said


def test_a_bug_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr("oacbm_mm.cli.demo.run", Mock(side_effect=RuntimeError("shapes differ")))
    with pytest.raises(RuntimeError):
        main(["demo"])


CHATTY = """
import sys, warnings
from oacbm_mm.cli import demo, main
def run(args):
    from tqdm import tqdm
    for _ in tqdm(range(3)):
        print("a line", flush=True)
    warnings.warn("Two\\n  lines.")
    open(args.out, "w").close()
    print("the end")
    return 0
demo.run = run
sys.exit(main.main(["demo", "--out", sys.argv[1]]))
"""


@pytest.mark.parametrize(
    ("streams", "status", "said"),
    [
        ("", 0, "note: Two lines.\n"),  # and no bar
        (">&0", 0, "note: Two lines.\n"),
        (">&0 2>&0", 0, ""),
        (">&- 2>&-", 0, ""),
        (">/dev/full", 2, "note: Two lines.\noacbm: error: Cannot write the standard output: No"),
    ],
)
def test_a_command_finishes_whatever_becomes_of_its_output(tmp_path, streams, status, said):
    if "/dev/full" in streams and not os.path.exists("/dev/full"):
        pytest.skip("This system has no /dev/full.")
    reader, unread = os.pipe()  # The shell gets it as descriptor 0.
    os.close(reader)
    command = ["sh", "-c", f'"$@" {streams}', "sh", sys.executable, "-c", CHATTY, tmp_path / "done"]
    done = subprocess.run(command, stdin=unread, cwd=ROOT, capture_output=True, text=True)
    os.close(unread)
    assert (done.returncode, done.stderr.partition(" space left")[0]) == (status, said)
    assert (tmp_path / "done").exists()
