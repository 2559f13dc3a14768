"""Writes that a kill cannot leave half done, checksums, and the folder for caches."""

import errno
import hashlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

from oacbm_mm.errors import NO_ROOM, UserError, causes

PathLike = str | os.PathLike[str]


class Guard(Protocol):
    """What `replacing` needs of `outputs.Outputs`."""

    force: bool

    def name_of(self, file: Path) -> str | None: ...

    def admit(self, name: str, new: Path) -> None: ...


GUARDS: ContextVar[tuple[Guard, ...]] = ContextVar("guards", default=())
"""The outputs whose `guard` is open, the innermost first."""


def absolute(path: PathLike) -> Path:
    """Make `path` absolute, keeping links: a COCO file's photos lie beside the link."""
    return Path(os.path.abspath(Path(path).expanduser()))


def relative_path(path: PathLike, start: PathLike) -> str:
    """Give the way from `start` to `path`, with slashes. To another drive, it is absolute."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return absolute(path).as_posix()


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Say where a full disk stopped a write. Python names a file only when opening it fails."""
    try:
        yield
    except Exception as error:
        for cause in causes(error):  # Torch raises an error of its own after the system's.
            if isinstance(cause, OSError) and cause.errno in NO_ROOM and cause.filename is None:
                cause.filename = os.fspath(path)
        raise


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a hidden temporary path, with the same suffix, that becomes `path` on success.

    Inside the `guard` of some `Outputs`, their files are checked and recorded first.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp{target.suffix}")
    try:
        with naming(target):
            yield temporary
        for outputs in GUARDS.get():
            if name := outputs.name_of(target):
                outputs.admit(name, temporary)
                break
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: PathLike, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def is_whole(checkpoint: PathLike) -> bool:
    """Whether this is a zip archive, as torch saves, with every CRC right. Torch checks none."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            unchecked = not any(one.CRC for one in archive.infolist())  # Torch can leave them out.
            return unchecked or archive.testzip() is None
    except OSError as error:
        if error.errno not in (None, errno.ENOENT, errno.EINVAL):  # The last is a wild seek.
            raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError):
        pass
    return False


def refuse_damaged(checkpoint: PathLike) -> None:
    """Refuse a zip archive that is not whole. Older formats have no checksum."""
    if zipfile.is_zipfile(checkpoint) and not is_whole(checkpoint):
        raise UserError(
            f"{checkpoint} is damaged: it does not match its checksums. Download or copy it again."
        )


def digest(*parts: bytes | str) -> str:
    """Hash the parts in order. Caches and run folders on users' disks are named by this."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()[:32]


def file_digest(path: PathLike) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()[:32]


def cache_root() -> Path:
    """`$OACBM_CACHE`, or else `oacbm_mm` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "oacbm_mm"
    return Path(os.environ.get("OACBM_CACHE") or default)
