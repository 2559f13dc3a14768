"""What befalls a run: damaged files, and a disk with no room."""

import resource
import zipfile
from contextlib import contextmanager


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_a_weight(file):
    """Change one byte of the largest tensor. Torch still loads the file."""
    with zipfile.ZipFile(file) as archive:
        tensor = max((archive.read(n) for n in archive.namelist() if "/data/" in n), key=len)
    data = bytearray(file.read_bytes())
    data[data.index(tensor)] ^= 1
    file.write_bytes(data)


@contextmanager
def room_for(size):
    """No file of this process can grow past `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
