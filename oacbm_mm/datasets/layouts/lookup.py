"""Finding the photo that a label means, in a time that does not grow with the photos' number."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.naming import (
    cut_affixes,
    is_generic,
    role_of,
    says_derived,
    says_labels,
)


class PhotoIndex:
    """Photos by the ends of their paths, for files that name them."""

    def __init__(self, photos: Iterable[Path]) -> None:
        self._by_end = group_by(
            (steps[:length], photo)
            for photo in photos
            for steps in (_steps(str(photo)), _steps(str(photo.with_suffix(""))))
            for length in range(1, min(len(steps), 5) + 1)
        )

    def find(self, stated: str) -> list[Path]:
        """List the photos whose paths end most like `stated`, which may lack folders or suffix."""
        # Label Studio writes addresses, and puts eight digits before an uploaded file's name.
        address = unquote(re.sub(r"^(https?://[^?]*)\?(?!d=).*", r"\1", stated)).replace("?d=", "")
        for text in dict.fromkeys([stated, address, re.sub(r"\b[0-9a-f]{8}-", "", address)]):
            steps = _steps(text)
            for length in range(len(steps), 0, -1):
                if found := self._by_end.get(steps[:length]):
                    return _likeliest(found)
        return []

    def find_line(self, line: str) -> Path | None:
        """Find the one photo that a line of a list is, or starts with."""
        found = self.find(line) or self.find(line.split()[0])
        return found[0] if len(found) == 1 else None


class Partners:
    """Photos by folder and stem, for label files that are named after them.

    Folders such as `images` and `labels` do not count, nor do affixes such as `_mask`.
    """

    def __init__(self, photos: Sequence[Path], folders_of: Callable[[Path], Sequence[str]]) -> None:
        self._folders_of = folders_of
        self._places = {self._place(photo) for photo in photos}
        self._folders = {place[1:] for place in self._places}
        self._photos = group_by(
            ((place, stem), photo)
            for photo in photos
            for own in [self._place(photo)]
            for place in (own, ("*", *own[1:]), ("/", own[0]), ("/",))
            for stem in _stems(photo.stem)
        )

    def of(self, file: Path, stem: str = "") -> Path | None:
        """Find the one photo of the file's place and stem, or of its stem if none lies there."""
        place = self._place(file)
        if place not in self._places and not place[0] and place[1:] in self._folders:
            place = ("*", *place[1:])  # Labels for whichever split has this folder.
        elif place not in self._places:
            place = ("/", place[0]) if place[0] else ("/",)
        for key in _stems(stem or file.stem):
            found = self._photos.get((place, key), [])
            if len(found) < 10 and len(found := _likeliest(found)) == 1:
                return found[0]
        return None

    def _place(self, file: Path) -> tuple[str, ...]:
        """Give the role of the file's split, then its other folders that tell it from others."""
        split, *folders = self._folders_of(file)
        return role_of(split) or split, *(n.casefold() for n in folders if not is_generic(n))


def _stems(stem: str) -> tuple[str, str]:
    stem = _steps(stem)[0]
    return stem, "/" + cut_affixes(stem)[0]


def _likeliest(photos: list[Path]) -> list[Path]:
    """Leave out what lies among masks and previews, unless nothing else is left."""
    if len(photos) < 2:
        return photos
    doubts = [sum(says_labels(n) + says_derived(n) for n in p.parent.parts) for p in photos]
    least = min(doubts)
    return [photo for photo, doubt in zip(photos, doubts, strict=True) if doubt == least]


def _steps(path: str) -> tuple[str, ...]:
    """Split a path into its names from the last to the first, as any system would spell them."""
    plain = re.sub(r"\s", " ", unicodedata.normalize("NFC", path))  # No-break spaces too.
    return tuple(plain.casefold().replace("\\", "/").split("/")[::-1])
