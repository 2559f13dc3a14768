"""A disk cache for what frozen towers compute."""

import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from oacbm_mm.io.storage import cache_root, digest, replacing

FORMAT_VERSION = 1
RESERVE_BYTES = 2 * 1024**3

Entry = dict[str, Tensor]


def tensor_key(tensor: Tensor) -> str:
    """A key for exactly these values. For a tower's input, it covers content and preprocessing."""
    return digest(str(tuple(tensor.shape)), tensor.float().contiguous().cpu().numpy().tobytes())


class TensorCache:
    """One safetensors file an entry, in a folder of its own for each set of weights.

    Entries appear by rename, so any number of processes may share the folder and be killed at any
    time. An unreadable entry is computed again. The folder may be deleted whenever nothing runs.

    Attributes:
        seconds_filling: What this process has spent on entries that it need not compute again.
    """

    seconds_filling = 0.0

    def __init__(self, fingerprint: str) -> None:
        self.folder = cache_root() / f"v{FORMAT_VERSION}" / digest(fingerprint)

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.safetensors"

    def _read(self, key: str) -> Entry | None:
        try:
            return load(self._path(key).read_bytes())
        except (OSError, SafetensorError):
            return None

    def _write(self, key: str, entry: Entry) -> bool:
        try:
            with replacing(self._path(key)) as temporary:
                if shutil.disk_usage(self.folder).free < RESERVE_BYTES:
                    raise OSError("under 2 GB are free")
                save_file(entry, temporary)
        except (OSError, SafetensorError):
            warnings.warn(
                f"Cannot add to the cache in {self.folder}: it is read-only or its disk is nearly "
                "full. Work goes on, more slowly. Set OACBM_CACHE to another folder.",
                stacklevel=1,
            )
            return False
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
