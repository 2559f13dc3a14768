"""The batch size, precision and number of decoders that suit a device."""

import math
import os

import torch

from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size

_PRECISIONS = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
HALF_BY_DEFAULT = ("cuda",)
CPU_PHOTOS = 4
_CPU_MAPS, _GPU_PHOTOS, _MOST_DECODERS = 128, 64, 16
# At 224 px: the towers' work and the features of ten crops, and the neck's work for each map.
_PHOTO_BYTES, _MAP_BYTES = 64e6, 4e6


def default_batch_size(maps: int, size: Size, memory: int | None) -> int:
    """Choose how many photos of `size`, with this many maps each, go through the model at once.

    Args:
        memory: The device's `free_memory`, of which a batch may take half.
    """
    if memory is None:
        return min(CPU_PHOTOS, max(1, _CPU_MAPS // maps))
    each = (_PHOTO_BYTES + maps * _MAP_BYTES) * max(1, size[0] * size[1] / 224**2)
    # A power of two, so that a little more or less memory gives the same batches.
    return min(_GPU_PHOTOS, 2 ** int(math.log2(max(1, memory / 2 / each))))


def free_memory(device: torch.device) -> int | None:
    """Give a CUDA device's free bytes. Any other device gets a CPU's batches."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None


def tower_precision(name: str | None, device: torch.device, exact: bool) -> torch.dtype:
    """Check the named precision. By default it is float16 under CUDA, unless `exact`."""
    if name is None:
        return torch.float16 if device.type in HALF_BY_DEFAULT and not exact else torch.float32
    if name not in _PRECISIONS:
        raise UserError(f"The precision is {name!r}. Use one of {', '.join(_PRECISIONS)}.")
    return _PRECISIONS[name]


def decoders(device: torch.device) -> int:
    """Count the threads that read photos: torch's own, or this process's share of the cores."""
    if device.type == "cpu":
        return min(_MOST_DECODERS, torch.get_num_threads())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(_MOST_DECODERS, max(1, (cores or 1) // processes))
