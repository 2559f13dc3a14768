"""Naming the files of a data folder that no reader used and no note names."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from oacbm_mm.datasets.grouping import group_by, in_turn
from oacbm_mm.datasets.layouts.naming import role_of
from oacbm_mm.datasets.layouts.recognise import CERTAIN, Layout
from oacbm_mm.datasets.layouts.source import Source
from oacbm_mm.io.photos import PHOTO_SUFFIXES
from oacbm_mm.io.storage import PathLike

_DOCUMENT = re.compile(r"(readme|licen[cs]e|copying|citation|notice).*|.*\.(md|pdf)", re.I)


def unread_files(
    layout: Layout, sources: Sequence[Source], given: Iterable[PathLike] = ()
) -> list[Path]:
    """List them, one of each type first. Those that may be another split's are left out.

    Args:
        sources: The splits that were read.
        given: Further files and folders that are used, such as the tree.
    """
    survey = layout.survey
    if survey.file or layout.format in CERTAIN or any(source.errors for source in sources):
        return []
    samples = [one for source in sources for one in (*source.samples, *source.unsorted)]
    paths = [*given, *survey.used, *(path for source in sources for path in source.used)]
    used = set(map(os.path.abspath, [*paths, *(sample.photo for sample in samples)]))
    read = {source.split for source in sources}
    others = {role_of(s) or s for s in layout.splits if s not in read and None not in read}
    found = []
    for file in survey.files:
        if (path := os.path.abspath(file)) in used:
            continue
        is_photo = file.suffix.lower() in PHOTO_SUFFIXES
        split = survey.split_of(file) if is_photo else survey.split_of_labels(file)
        is_others = (role_of(split) or split) in others or (is_photo and others and not split)
        if not is_others and used.isdisjoint(map(str, Path(path).parents)):
            found.append((file.suffix.lower(), file))
    return in_turn(group_by(found).values())


def is_document(file: Path) -> bool:
    return bool(_DOCUMENT.fullmatch(file.name))
