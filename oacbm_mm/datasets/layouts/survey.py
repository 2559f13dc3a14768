"""One walk through a data folder, which every format's reader shares."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts import naming
from oacbm_mm.datasets.layouts.concept_columns import column_key
from oacbm_mm.datasets.layouts.files import json_format, read_json
from oacbm_mm.datasets.layouts.lookup import Partners, PhotoIndex
from oacbm_mm.datasets.layouts.source import NO_COLUMNS, Columns, Source, collecting, noted
from oacbm_mm.datasets.layouts.table_cells import Table
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.photos import PHOTO_SUFFIXES, find_files

Reader = Callable[[ConceptTree | None], Source]
Splits = dict[str, Reader]
"""What a format finds in a survey: a reader for each split, or one for "" if there are none."""


class Survey:
    """The files beneath a folder, or one label file and the photos around it.

    Attributes:
        file: The label file, if one was given. No other is looked at, but for tables of concepts.
        split: The split that was asked for. A folder of this name is one, whatever it is called.
        forced: Whether the user named the format.
        notes: What was skipped or assumed about the whole.
        used: The files that were read, or named in a note.
        known_photos: Those that the labels are of, if they may lie elsewhere.
        tables: The files that were read as tables, and `class_columns` where their classes are.
        named_concepts: The `column_key` of each column of concepts that the user or the tree
            names, and `guessed_concepts` that of each which only looks like one.
    """

    def __init__(
        self,
        path: Path,
        split: str | None = None,
        forced: bool = False,
        known_photos: Sequence[Path] = (),
        columns: Columns = NO_COLUMNS,
    ) -> None:
        self.columns = columns
        self.path, self.split, self.forced, self.known_photos = path, split, forced, known_photos
        self.file = None if path.is_dir() else path
        self.root = _above_labels(path.parent) if self.file else path
        self.notes: list[str] = []
        self.used: set[Path] = set()
        self.tables: dict[Path, Table | None] = {}
        self.class_columns: dict[Path, Sequence[int]] = {}
        self.named_concepts: set[str] = set()
        self.guessed_concepts: set[str] = set()
        self._found: dict[tuple[str, Path, str], list[Path]] = {}
        self._unreadable: list[str] = []
        self._indexes: dict[Path, PhotoIndex] = {}
        self._last_json: tuple[Path, Any] | None = None

    @cached_property
    def files(self) -> list[Path]:
        return list(find_files(self.root, [""]))

    @cached_property
    def photos(self) -> list[Path]:
        """Every image file, masks included."""
        files = [] if self.known_photos and self.file else self.files
        found = (file for file in files if file.suffix.lower() in PHOTO_SUFFIXES)
        return list(dict.fromkeys([*self.known_photos, *found]))

    @cached_property
    def partners(self) -> Partners:
        return Partners(self.photos, self.folders_of)

    def label_files(self, *suffixes: str) -> list[Path]:
        return [
            f for f in ([self.file] if self.file else self.files) if f.suffix.lower() in suffixes
        ]

    def json_files(self, format: str) -> list[Path]:
        """List the JSON files whose content looks like `format`."""
        return self._json_formats.get(format, [])

    def refuse_unreadable(self) -> None:
        """Raise UserError if `json_files` met a file that it could not read."""
        if self._unreadable:
            more = len(self._unreadable) - 1
            raise UserError(self._unreadable[0] + f" {more} more JSON files fail too." * bool(more))

    def read_json(self, file: Path) -> Any:
        """Read a JSON file. The last is kept, so that a sole large one is parsed once."""
        if not self._last_json or self._last_json[0] != file:
            self._last_json = file, read_json(file)
        return self._last_json[1]

    def holds_concepts(self, heading: str) -> bool:
        return column_key(heading) in self.named_concepts | self.guessed_concepts

    def note(self, text: str, names: Sequence[object], most: int = 5) -> None:
        self.notes += noted(text, names, most)
        self.used.update(name for name in names if isinstance(name, Path))

    def note_unlabelled(self, labelled: Iterable[Path], photos: Iterable[Path] = ()) -> None:
        """Note those of `photos`, by default all, that are not `labelled`."""
        self.note(
            "Skipped, as they have no labels", sorted({*(photos or self.photos)} - {*labelled})
        )

    def folders_of(self, file: Path) -> list[str]:
        """List the file's split, which may be "", and then its other folders below the root."""
        inside = file.parts[: len(self.root.parts)] == self.root.parts
        folders = list(file.parts[len(self.root.parts) : -1] if inside else file.parent.parts[-2:])
        for number, name in enumerate(folders):
            if name in self.split_folders:
                return [self.split_folders[folders.pop(number)], *folders]
        return ["", *folders]

    def split_of(self, file: Path) -> str:
        return self.folders_of(file)[0]

    def split_of_labels(self, file: Path) -> str:
        """Tell the split of a file that labels many photos, by its folder or else its name."""
        if file == self.file:
            return ""
        named = file.stem if file.stem == self.split else naming.split_within(file.stem)
        return self.split_of(file) or named

    @cached_property
    def split_folders(self) -> dict[str, str]:
        """Give the split of each folder name that is one. `cars_train` is, beside `cars_test`."""
        depth = len(self.root.parts)
        names = {name for file in self.files for name in file.parts[depth:-1]}
        words = {name: word for name in names if (word := naming.split_within(name))}
        rests = Counter(name.replace(word, "") for name, word in words.items())
        found = {
            name: word
            for name, word in words.items()
            if naming.split_named(name) or rests[name.replace(word, "")] > 1
        }
        return {self.split: self.split} | found if self.split in names else found

    def pair(
        self, files: Sequence[Path], named: Callable[[Path], str] | None = None
    ) -> dict[Path, Path]:
        """Give each photo the label file of its own name, or else the one that `named` it."""
        labels, strays = dict[Path, Path](), []
        for file in files:
            photo = self.partners.of(file)
            if not photo and named and len(found := self.find_photos(named(file), file)) == 1:
                photo = found[0]
            if photo and (photo not in labels or photo.stem == file.stem != labels[photo].stem):
                strays += [labels[photo]] if photo in labels else []
                labels[photo] = file
            else:
                strays.append(file)
        if files and not labels:
            raise UserError(
                f"{listed(files, 2)} label photos that are not beneath {self.root}. Give the "
                "folder that holds the photos too."
            )
        if labels:
            self.used.update(labels.values())
            self.note("Skipped, as they have no photo of their own", strays)
            self.note_unlabelled(labels)
        return dict(sorted(labels.items()))

    def class_folders(self, files: Sequence[Path]) -> dict[Path, str]:
        """Give each file the first folder in which they differ, if all of them lie in one."""
        if not files:
            return {}
        folders = [self.folders_of(file)[1:] for file in files]
        if len({self.split_of(file) == "" for file in files}) > 1:  # `train` is one of the classes
            folders = [list(file.relative_to(self.root).parts[:-1]) for file in files]
        shared = sum(takewhile(bool, (len({*names}) == 1 for names in zip(*folders, strict=False))))
        if not all(len(names) > shared for names in folders):
            return {}
        classes = {file: names[shared] for file, names in zip(files, folders, strict=True)}
        names = sorted(set(classes.values()))
        # A folder for each photo, as `labelme_export_json` makes them.
        if len(names) == len(files) > 20 or all(name.endswith("_json") for name in names):
            return {}
        self.note("The subfolders are taken as classes", names)
        return classes

    def find_photos(self, stated: str, file: Path, split: str = "") -> list[Path]:
        """List the photos that `file` may mean by `stated`, looking near the file first."""
        if (key := (stated, file, split)) not in self._found:
            self._found[key] = self._search(*key)
        return self._found[key]

    def _search(self, stated: str, file: Path, split: str) -> list[Path]:
        exact = Path(os.path.normpath(file.parent / stated.replace("\\", "/")))
        is_photo = exact.suffix.lower() in PHOTO_SUFFIXES and os.path.isfile(exact)
        if is_photo and not os.path.isabs(stated):
            return [exact]
        role = naming.role_of(split or file.stem)
        if self.known_photos:
            return self._index(self.root).find(stated)
        folders = [file.parent, self.root, _above_labels(file.parent, stated.startswith(".."))]
        for folder in dict.fromkeys(folders):
            found = self._index(folder).find(stated)
            if in_split := [p for p in found if naming.role_of(self.split_of(p)) == role]:
                return in_split
            if found and (folder == file.parent or not self.split_of(file)):
                return found
        return [exact] if is_photo else []

    def find_photo(self, stated: str, file: Path, split: str = "") -> Path:
        """Find the one photo that `file` means by `stated`."""
        found = self.find_photos(stated, file, split)
        if not found and self.known_photos:
            raise UserError(f"{file} lists {stated}, which is not among the photos. Remove it.")
        if not found:
            raise UserError(
                f"{file} lists {stated}, which is nowhere beneath {self.root}. "
                "Put the photos in that folder, or in one below it."
            )
        if len(found) > 1:
            raise UserError(
                f"{file} lists {stated}, which could be {listed(found)}. "
                "Put the folder before the name, or move the other photos away."
            )
        return found[0]

    def _index(self, folder: Path) -> PhotoIndex:
        if folder not in self._indexes:
            self._indexes[folder] = PhotoIndex(
                (self if folder == self.root else Survey(folder)).photos
            )
        return self._indexes[folder]

    @cached_property
    def _json_formats(self) -> dict[str, list[Path]]:
        found = []
        for file in self.label_files(".json"):
            with collecting(self._unreadable):
                found.append((json_format(self.read_json(file)), file))
                if found[-1][0] == "labelme":  # There may be thousands, which their reader reads.
                    break
        return group_by(found)


def _above_labels(folder: Path, anyway: bool = False) -> Path:
    """Step out of a folder such as `annotations`, whose photos lie beside it."""
    name = folder.absolute().name.lower()
    leave = anyway or name in ("annotations", "annotation", "labels", "meta")
    return Path(os.path.normpath(folder / "..")) if leave else folder
