"""Timing several jobs so that a machine's changing moods touch them all alike."""

import io
import time
from collections.abc import Callable, Mapping
from contextlib import closing, redirect_stderr
from statistics import median
from typing import Any

import torch

from oacbm_mm.io.progress import Progress
from oacbm_mm.memory import peak_memory

Job = tuple[Callable[[], Any], int]
"""The work, and the number of photos in it."""


def interleaved(
    jobs: Mapping[str, Job], rounds: int, title: str, device: Any = "cpu"
) -> dict[str, dict[str, Any]]:
    """Each job's seconds a photo in each round. A first, untimed round measures the memory."""
    peaks, seconds = {}, {name: list[float]() for name in jobs}
    bar = Progress(title, len(jobs) * (rounds + 1), " runs")
    with closing(bar), redirect_stderr(io.StringIO()):  # A job's own bar would break into this one.
        for name, (work, _) in jobs.items():
            peaks[name] = peak_memory(work)
            _wait_for(device)
            bar.update()
        for number in range(rounds):
            for name in list(jobs)[:: -1 if number % 2 else 1]:
                work, photos = jobs[name]
                start = time.perf_counter()
                work()
                _wait_for(device)
                seconds[name].append((time.perf_counter() - start) / photos)
                bar.update()
    return {
        name: dict(median=median(times), low=min(times), high=max(times), seconds=times)
        | {"peak_memory_mb": round(peaks[name] / 1e6)}
        for name, times in seconds.items()
    }


def _wait_for(device: Any) -> None:
    """A copy to the host waits for the work before it, on any kind of device."""
    torch.zeros(1, device=device).cpu()


def ratio(one: Mapping[str, Any], other: Mapping[str, Any]) -> float:
    """The median, over the rounds, of one job's time over the other's."""
    return median(a / b for a, b in zip(one["seconds"], other["seconds"], strict=True))
