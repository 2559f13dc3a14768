"""The process's memory. Long commands set up the C allocator; the Python API leaves it alone."""

import ctypes
import gc
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Reuse freed blocks. By default glibc maps each large tensor afresh, page fault by fault."""
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_MAX, 0)
        glibc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextmanager
def loading() -> Iterator[None]:
    """Keep the garbage collector off what is made here, such as torch's million objects.

    It would walk them again and again as they are imported, and once more at exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def peak_memory(work: Callable[[], Any]) -> int:
    """The most bytes that the whole process holds during the work, sampled every 2 ms."""
    if glibc := _glibc():
        glibc.malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return peak
