"""Finding copies of one photo: exact, resized, compressed again, or frames of a burst.

Coarse thumbnails propose each photo's nearest neighbours. A pair is then confirmed by the
normalised cross-correlation of its fine detail, at the best of a few shifts. A perceptual hash
alone sees only the layout, which different cells or tiles share.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import find_range, read_photo
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import digest

_SIDE, _COARSE_SIDE, _MAX_SHIFT = 64, 16, 4  # pixels
_NEIGHBOURS = 6
_MIN_COARSE, _MIN_FINE = 0.5, 0.7  # correlations
_FEW = 5
_BLOCK = 512

Thumbnail = NDArray[np.uint8]


def group_copies(
    photos: Sequence[Path], classes: Sequence[Hashable], known: Sequence[Hashable] = ()
) -> list[int]:
    """Give the copies of one photo one number, from 0.

    Args:
        photos: The files, which may repeat. One that cannot be read is a copy of nothing.
        classes: The class of each. Where most of a class look alike, as under a fixed camera,
            what they share is no sign of a copy.
        known: A group for each photo, such as its patient, or None. These are kept whole too.
    """
    files = sorted(set(photos))
    read = {file: found for file in progress(files, "Looking for copies") if (found := _read(file))}
    thumbnails = {file: thumbnail for file, (_, thumbnail) in read.items()}
    groups, sizes = DisjointSet(files), Counter(classes)
    class_of = dict(zip(photos, classes, strict=True))
    for alike in _alike(thumbnails):
        counts = Counter(class_of[file] for file in alike)
        is_scene = len(alike) > _FEW and any(2 * n > sizes[key] for key, n in counts.items())
        for copies in _alike({f: thumbnails[f] for f in alike}, True) if is_scene else [alike]:
            _join(groups, ((file, 0) for file in copies))
    _join(groups, ((file, content) for file, (content, _) in read.items()))
    _join(groups, zip(photos, known, strict=False))
    numbers: dict[Path, int] = {}
    return [numbers.setdefault(groups[photo], len(numbers)) for photo in photos]


def _join(groups: DisjointSet, keyed: Iterable[tuple[Path, Hashable]]) -> None:
    """Merge the files that share a key other than None."""
    first: dict[Hashable, Path] = {}
    for file, key in keyed:
        if key is not None:
            groups.merge(first.setdefault(key, file), file)


def _read(file: Path) -> tuple[str, Thumbnail] | None:
    with suppress(UserError, OSError):
        stat = file.stat()
        return _fingerprint(file.absolute(), stat.st_size, stat.st_mtime_ns)
    return None


@lru_cache(maxsize=2**15)  # One `fit` reads its data several times.
def _fingerprint(file: Path, size: int, modified: int) -> tuple[str, Thumbnail]:
    """Give the digest of the file's bytes, and a square grey thumbnail."""
    grey = read_photo(file, 2 * _SIDE, find_range([file])).image.convert("L")
    thumbnail = grey.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    return digest(file.read_bytes()), np.asarray(thumbnail)


def _alike(thumbnails: dict[Path, Thumbnail], centre: bool = False) -> list[list[Path]]:
    """List the sets of two or more matching thumbnails. `centre` first subtracts their median."""
    if len(thumbnails) < 2:
        return []
    files, stack = list(thumbnails), np.stack(list(thumbnails.values()))
    if centre:
        stack = stack - np.median(stack, axis=0).astype(np.int16)
    sets = DisjointSet(range(len(files)))
    for first, second in _candidates(stack):
        if not sets.connected(first, second) and _match(stack[first], stack[second]) > _MIN_FINE:
            sets.merge(first, second)
    return [[files[n] for n in sorted(found)] for found in sets.subsets() if len(found) > 1]


def _candidates(stack: NDArray[np.integer]) -> Iterator[tuple[int, int]]:
    """Pair each of (N, H, W) thumbnails with those whose coarse layout is most like its own."""
    coarse = np.stack([_band(one, _COARSE_SIDE, 3).ravel() for one in stack])
    coarse /= np.linalg.norm(coarse, axis=1, keepdims=True) + 1e-3
    count = min(_NEIGHBOURS + 1, len(stack))
    for start in range(0, len(stack), _BLOCK):
        for first, row in enumerate(coarse[start : start + _BLOCK] @ coarse.T, start):
            near = np.flatnonzero(row > _MIN_COARSE)
            near = near[np.argsort(-row[near], kind="stable")[:count]]
            yield from ((first, second) for second in near.tolist() if second != first)


def _match(first: NDArray[np.integer], second: NDArray[np.integer]) -> float:
    """Correlate the detail of two thumbnails at their best shift. Flat ones give 0."""
    inner = slice(_MAX_SHIFT, -_MAX_SHIFT)
    whole, middle = _detail(first), _detail(second)[inner, inner]
    if min(whole.std(), middle.std()) < 0.01:
        return 0.0
    return float(cv2.matchTemplate(whole, middle, cv2.TM_CCOEFF_NORMED).max())


def _detail(thumbnail: NDArray[np.integer]) -> NDArray[np.float32]:
    """Normalise the local contrast, so that one strong outline does not outweigh the texture."""
    band = cv2.GaussianBlur(_band(thumbnail, _SIDE, 1.6), (0, 0), 0.8)
    return (band / (np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 2)) + 0.5)).astype(np.float32)


def _band(thumbnail: NDArray[np.integer], side: int, sigma: float) -> NDArray[np.float32]:
    """Shrink to `side`, and subtract the shading that is broader than `sigma` pixels."""
    small = cv2.resize(thumbnail.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    return small - cv2.GaussianBlur(small, (0, 0), sigma)
