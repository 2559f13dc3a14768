"""Keeping a command's output from a second run, and a person's work from a command.

A folder that we write in gets a hidden record of each file's digest. A file that differs from its
record, or has none, is someone's work, and only `force` replaces it.
"""

import errno
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock, Timeout

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import (
    GUARDS,
    PathLike,
    absolute,
    file_digest,
    is_whole,
    naming,
    write_json,
)

RECORD = ".oacbm-written.json"
_LOCK = ".oacbm.lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


class Outputs:
    """The files that a command writes in a folder.

    Args:
        command: Its name. A model is replaced only by the command that wrote it.
        names: The files, by their paths from `folder`.
        force: Replace them whatever they hold. A `guard` around this one may also say so.
        patterns: Globs for further files, whose names are not known beforehand.
    """

    def __init__(
        self,
        folder: PathLike,
        command: str,
        names: Sequence[str],
        force: bool = False,
        patterns: Sequence[str] = (),
    ) -> None:
        self.folder, self.command, self.names = Path(folder), command, names
        self.force, self.patterns = force, patterns
        self._written: set[str] = set()

    def writer(self, name: str) -> str | None:
        """Name the command that wrote the file, if it still is just as that left it."""
        writers, file = self._record().get(name, {}), self.folder / name
        return writers.get(file_digest(file)) if writers and file.is_file() else None

    def is_current(self, *names: str) -> bool:
        return all(self.writer(name) == self.command for name in names)

    def is_changed(self, name: str) -> bool:
        """Tell whether we wrote the file, and someone has changed it since."""
        return name in self._record() and (self.folder / name).is_file() and not self.writer(name)

    def check(self, *names: str) -> None:
        """Refuse to go on if one of these files, by default all, may not be replaced."""
        for name in names or self.names:
            file, guards = self.folder / name, (self, *GUARDS.get())
            forced = any(guard.force and guard.name_of(file) for guard in guards)
            if not forced and file.is_file() and (fault := self._fault(name)):
                raise UserError(
                    f"{file} {fault}, and would be replaced. "
                    "Move it, write somewhere else, or add --force to replace it."
                )

    def _fault(self, name: str) -> str:
        file, is_model = self.folder / name, name.endswith(".pth")
        if writer := self.writer(name):
            return f"was written by `oacbm {writer}`" * (is_model and writer != self.command)
        with file.open("rb") as stream:
            if not stream.read(4096).strip(b"\0"):  # A power cut leaves no bytes, or zeros.
                return ""
        if name not in self._record():
            return "was not written by oacbm (or is from an older release)"
        return "" if is_model and not is_whole(file) else "was changed after oacbm wrote it"

    @contextmanager
    def guard(self) -> Iterator["Outputs"]:
        """Check and record each of the files as `storage.replacing` puts it in place."""
        token = GUARDS.set((self, *GUARDS.get()))
        try:
            yield self
        finally:
            GUARDS.reset(token)

    def name_of(self, file: Path) -> str | None:
        """Give the file's path from the folder, if it is one of these outputs."""
        with suppress(ValueError):
            name = absolute(file).relative_to(absolute(self.folder)).as_posix()
            if name in self.names or any(fnmatchcase(name, glob) for glob in self.patterns):
                return name
        return None

    def admit(self, name: str, new: Path) -> None:
        """Record `new` before it replaces the file. A kill may leave either, so both count."""
        file = self.folder / name
        if not _is_cut_from(file, new):
            self.check(name)
        old = {file_digest(file): writer} if (writer := self.writer(name)) else {}
        record = self._record() | {name: old | {file_digest(new): self.command}}
        write_json(self.folder / RECORD, record)
        self._written.add(name)

    def remove_stale(self, *names: str) -> None:
        """Remove those of these files that an earlier run wrote and this one did not."""
        for name in names:
            if name in self._written or not (file := self.folder / name).is_file():
                continue
            if self.writer(name):
                file.unlink()
            else:
                warnings.warn(f"{file} is not from this run, and is left as it is.", stacklevel=1)

    def _record(self) -> dict[str, dict[str, str]]:
        """Read each name's digests, and the command that wrote each."""
        with suppress(OSError, ValueError, AttributeError, TypeError):
            record = json.loads((self.folder / RECORD).read_bytes())
            return {name: dict(writers) for name, writers in record.items()}
        return {}


def _is_cut_from(old: Path, new: Path) -> bool:
    """Tell whether `old` is only the start of `new`. In a table, that would be an edit."""
    if old.suffix not in (".json", ".html") or not old.is_file():
        return False
    with old.open("rb") as first, new.open("rb") as second:
        blocks = iter(lambda: first.read(1 << 20), b"")
        return all(block == second.read(len(block)) for block in blocks)


@contextmanager
def output_folder(
    folder: PathLike, command: str, names: Sequence[str], force: bool = False
) -> Iterator[Outputs]:
    """Lock `folder`, check these files before any work is done, and guard them."""
    with locked_folder(folder), Outputs(folder, command, names, force).guard() as outputs:
        outputs.check()
        yield outputs


@contextmanager
def output_file(file: PathLike, command: str, force: bool = False) -> Iterator[None]:
    """Do the same for one file."""
    path = Path(file)
    with locked_file(file), Outputs(path.parent, command, [path.name], force).guard() as outputs:
        outputs.check()
        yield


def refuse_locked(folder: PathLike) -> None:
    """Refuse a folder that another run is writing in."""
    if Path(folder, _LOCK).exists():
        with locked_folder(folder):
            pass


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
