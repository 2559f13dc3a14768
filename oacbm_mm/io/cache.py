"""A disk cache for what frozen towers compute."""

import math
import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic, time
from typing import ClassVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import cache_root, digest, replacing

FORMAT_VERSION = 1
RESERVE_BYTES = 2 * 1024**3
LIMIT_GB = 40
"""The default of `$OACBM_CACHE_GB`. It holds three runs on all of CUB."""
_BLOCK = 4096  # A file takes whole blocks of the disk.
_SLACK = 0.05  # The share of the limit that is written between two sweeps.
_ENTRIES = f"{'[0-9a-f]' * 32}/??/*.safetensors"
_STARTED = time()

Entry = dict[str, Tensor]


def tensor_key(tensor: Tensor) -> str:
    """A key for exactly these values. For a tower's input, it covers content and preprocessing."""
    return digest(str(tuple(tensor.shape)), tensor.float().contiguous().cpu().numpy().tobytes())


def _limit_in_blocks() -> float:
    given = os.environ.get("OACBM_CACHE_GB") or LIMIT_GB
    with suppress(ValueError):
        if float(given) > 0:
            return float(given) * 1e9 / _BLOCK
    raise UserError(f"OACBM_CACHE_GB is {given!r}. Give a number of gigabytes over 0, or inf.")


def _make_room(root: Path, size: int) -> bool:
    """Count `size` new bytes, and sweep once enough were written. False if the cache is full.

    All processes count in one file, a byte for each block, since appending needs no lock. A race
    only repeats a sweep.
    """
    limit = _limit_in_blocks()
    if math.isinf(limit):
        return True
    with open(root / "written", "ab") as tally:
        tally.write(bytes(math.ceil(size / _BLOCK)))
        if tally.tell() < _SLACK * limit:
            return True
        if has_room := _sweep(root, (1 - _SLACK) * limit):
            tally.truncate(0)
    return has_room


def _sweep(root: Path, blocks: float) -> bool:
    """Delete the least recently used entries until the rest fit, and tell whether they do.

    What was used since this process started stays. Else a data set that is larger than the cache
    would lose each entry just before the next epoch reads it.
    """
    entries = []
    for path in root.glob(_ENTRIES):
        with suppress(OSError):  # Another process may be sweeping.
            status = path.stat()
            entries.append((status.st_mtime, math.ceil(status.st_size / _BLOCK), path))
    excess = sum(size for _, size, _ in entries) - blocks
    for used, size, path in sorted(entries):
        if excess <= 0 or used >= _STARTED:
            break
        with suppress(OSError):  # It may be another user's.
            path.unlink(missing_ok=True)
            excess -= size
    return excess <= 0


class TensorCache:
    """One safetensors file an entry, in a folder of its own for each set of weights.

    Entries appear by rename, so any number of processes may share the folder and be killed at any
    time. An unreadable entry is computed again. The folder may be deleted whenever nothing runs.
    Past `$OACBM_CACHE_GB`, the least recently used entries of all weights go.

    Attributes:
        seconds_filling: What this process has spent on entries that it need not compute again.
    """

    seconds_filling = 0.0
    _full: ClassVar[set[Path]] = set()

    def __init__(self, fingerprint: str) -> None:
        self.folder = cache_root() / f"v{FORMAT_VERSION}" / digest(fingerprint)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.safetensors"

    def _read(self, key: str) -> Entry | None:
        path = self._path(key)
        with suppress(OSError):  # Many disks keep no time of access.
            os.utime(path)
        try:
            return load(path.read_bytes())
        except (OSError, SafetensorError):
            return None

    def _write(self, key: str, entry: Entry) -> bool:
        if (root := self.folder.parent) in self._full:
            return False
        try:
            with replacing(self._path(key)) as temporary:
                if shutil.disk_usage(self.folder).free < RESERVE_BYTES:
                    raise OSError("under 2 GB are free")
                save_file(entry, temporary)
                size = temporary.stat().st_size
            has_room = _make_room(root, size)
        except (OSError, SafetensorError):
            warnings.warn(
                f"Cannot add to the cache in {self.folder}: it is read-only or its disk is nearly "
                "full. Work goes on, more slowly. Set OACBM_CACHE to another folder.",
                stacklevel=1,
            )
            return False
        if not has_room:
            self._full.add(root)
            warnings.warn(
                f"The cache in {root} is full of what this run uses. Work goes on, more slowly. "
                f"Raise OACBM_CACHE_GB, which is {LIMIT_GB} by default.",
                stacklevel=1,
            )
        return True

    def fetch(self, keys: Sequence[str], compute: Callable[[list[int]], Entry]) -> Entry:
        """Stack the entries of `keys` on the CPU. `compute` gives the missing ones, by position."""
        entries = {index: entry for index, key in enumerate(keys) if (entry := self._read(key))}
        missing = [index for index in range(len(keys)) if index not in entries]
        if missing:
            start, kept = monotonic(), True
            batch = compute(missing)
            for row, index in enumerate(missing):
                entries[index] = {name: x[row].contiguous().cpu() for name, x in batch.items()}
                kept &= self._write(keys[index], entries[index])
            TensorCache.seconds_filling += kept * (monotonic() - start)
        ordered = [entries[index] for index in range(len(keys))]
        return {name: torch.stack([entry[name] for entry in ordered]) for name in ordered[0]}
