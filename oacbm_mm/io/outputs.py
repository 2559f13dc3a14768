"""Keeping a command's output from a second run, and the user's files from a command."""

import errno
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike, naming

_LOCK = ".oacbm.lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)

_VERSIONED = rb'\{\n "format_version": '
_TABLE = rb"# \w+\n\nIn percent\. Brackets"
# How each file begins as any release wrote it. Keep the old patterns when a format changes.
_BEGINNINGS = {
    "explanations.json": rb'\[\n(\{\n "format_version": |\]\n)',
    "report.html": rb'.*<meta name="oacbm-report-version"',
    "predictions.coco.json": rb'\{"info": \{"description": "Predicted by oacbm',
    "metrics.json": rb'\{(\n "[^"]+": [-\d]|\}\n|[^}]{0,40}\Z)',  # The last is cut short.
    "concepts.json": rb'\[\n \{\n  "part": ',
    "per_concept.csv": rb"\xef\xbb\xbflabel,part,attribute,facet,split,pixels,",
    # 8-bit RGB with no metadata, at zlib's level 3. Other programs use 6 or 9, or add metadata.
    "contact_sheet.png": rb"\x89PNG.{20}\x08\x02.{11}IDATx\^",
    **dict.fromkeys(("audit.json", "benchmark.json"), _VERSIONED),
    **dict.fromkeys(("grounding.md", "classification.md", "ablation.md"), _TABLE),
}


@contextmanager
def locked_folder(folder: PathLike) -> Iterator[None]:
    """Make `folder`, and refuse it to every other run. The system frees a killed run's lock."""
    with _locked(Path(folder, _LOCK), folder), naming(folder):
        yield


@contextmanager
def locked_file(file: PathLike) -> Iterator[None]:
    """Refuse `file` to every other run. Those that write other files beside it go on."""
    with _locked(Path(file).parent / f".{Path(file).name}{_LOCK}", file):
        yield


@contextmanager
def _locked(file: Path, output: PathLike) -> Iterator[None]:
    with ExitStack() as stack:
        for new in reversed([folder for folder in file.parents if not os.path.lexists(folder)]):
            stack.callback(_remove_if_empty, new)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file, timeout=0))
        except Timeout:
            raise UserError(
                f"{output} is being written by another oacbm run. "
                "Wait for that to end, or choose another place."
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise UserError(
                    f"Cannot write in {file.parent}: {error.strerror}. "
                    "Choose a folder that you can write to."
                ) from error
            warnings.warn(f"{output} cannot be locked. Start no other run on it.", stacklevel=1)
        stack.callback(_unlink, file)  # While it is held: filelock takes no file that is gone.
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unlink(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def refuse_foreign(folder: PathLike, *names: str) -> None:
    """Refuse to go on if writing these files in `folder` would replace one that we did not write.

    Ours are known by how they begin. A name with no known beginning, such as a plot's, is ours
    only beside the first name, which is written before it.
    """
    for name in names:
        if not (file := Path(folder, name)).is_file():
            continue
        with file.open("rb") as stream:
            head = stream.read(512)
        if name in _BEGINNINGS:
            ours = bool(re.match(_BEGINNINGS[name], head, re.DOTALL))
        else:
            ours = Path(folder, names[0]).is_file()
        if not ours and head.strip(b"\0"):  # A power cut leaves files empty, or full of zeros.
            raise UserError(
                f"{file} was not written by oacbm, and would be replaced. "
                "Move it, or choose another --out."
            )
