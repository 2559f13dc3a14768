"""Unpacking zip and tar archives that somebody else made."""

import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from oacbm_mm.errors import UserError
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import replacing

MAX_BYTES = 50 * 10**9
MAX_ENTRIES = 1_000_000

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    NotImplementedError,  # A zip compression method that Python lacks.
)


class _Entry(NamedTuple):
    name: str
    size: int
    kind: str  # "file", "folder", or what else it is, in words
    open: Callable[[], Any]


def unpack(archive: Path, folder: Path) -> None:
    """Unpack the plain files of a zip or tar archive into a folder that is kept for it alone.

    Each file appears whole or not at all, and a second call writes only what is missing.
    Links, paths that leave the folder, and archives past the two limits are refused.
    """
    for leftover in list(folder.rglob(f".{'[0-9a-f]' * 32}.tmp*")):
        leftover.unlink()
    entries: Iterable[_Entry]
    try:
        with archive.open("rb") as file:
            if zipfile.is_zipfile(archive):
                # A zip lists its entries up front, so a bad one is refused before any write.
                entries = list(_checked(_zip_entries(zipfile.ZipFile(file)), archive))
            else:
                entries = _checked(_tar_entries(file), archive)
            for entry in progress(entries, f"Unpacking {archive.name}"):
                _write(entry, folder / entry.name)
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UserError(
            f"{archive} is not a whole zip or tar archive ({cause}). Download it again."
        ) from error


def _write(entry: _Entry, target: Path) -> None:
    if not target.is_file():
        with entry.open() as source, replacing(target) as temporary, temporary.open("wb") as sink:
            shutil.copyfileobj(source, sink)


def _zip_entries(archive: zipfile.ZipFile) -> Iterator[_Entry]:
    for info in archive.infolist():
        kind = "folder" if info.filename.endswith(("/", "\\")) else "file"
        if stat.S_ISLNK(info.external_attr >> 16):
            kind = "a link"
        elif info.flag_bits & 1:
            kind = "locked with a password"
        yield _Entry(info.filename, info.file_size, kind, partial(archive.open, info))


def _tar_entries(file: IO[bytes]) -> Iterator[_Entry]:
    with tarfile.open(fileobj=file) as archive:
        for info in archive:
            kind = "file" if info.isfile() else "folder" if info.isdir() else "a link or device"
            yield _Entry(info.name, info.size, kind, partial(archive.extractfile, info))
        # tarfile takes a cut between two entries for the end, and stops short of the checksum.
        if not archive.fileobj.read(2**24):
            raise EOFError("it ends early")


def _checked(entries: Iterator[_Entry], archive: Path) -> Iterator[_Entry]:
    """Yield the files worth unpacking, with names that stay inside the folder on any system."""
    total = 0
    for count, entry in enumerate(entries, 1):
        total += entry.size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            raise UserError(
                f"{archive} unpacks to more than {MAX_BYTES / 1e9:g} GB or {MAX_ENTRIES:,} "
                "entries. Check that it is the right file."
            )
        path = PureWindowsPath(entry.name)  # Splits at both kinds of slash, and knows drives.
        if path.anchor or ".." in path.parts:
            problem = "a path out of the folder"
        elif entry.kind == "folder" or _is_litter(path):
            continue
        elif entry.kind != "file":
            problem = entry.kind
        else:
            yield entry._replace(name=path.as_posix())
            continue
        raise UserError(
            f"{archive} holds {entry.name!r}, which is {problem}. Use the publisher's own archive."
        )


def _is_litter(path: PureWindowsPath) -> bool:
    return "__MACOSX" in path.parts or path.name.startswith("._") or path.name in ("", ".DS_Store")
