"""What every layout is read into: photos and their labels, in the layout's own words."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.concepts.tree import Concept, ConceptTree, Row
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.concept_columns import ConceptColumn
from oacbm_mm.datasets.layouts.naming import role_of
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.depth import ValueRange
from oacbm_mm.io.frames import Frame, Size
from oacbm_mm.io.photos import find_range, read_photo
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import absolute
from oacbm_mm.structures.crop import Window

UNSORTED = ""
# Values of a part map beside the part numbers. Being negative, they index a table's last cells.
IGNORE = -1
BACKGROUND = -2

Box = tuple[float, float, float, float]


class Columns(NamedTuple):
    """The headings, if the user gave any, of a table's photos, classes, groups and concepts."""

    image: str | None = None
    label: str | None = None
    group: str | None = None
    concepts: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, image: str | None, label: str | None, group: str | None, concepts: Sequence[str] | None
    ) -> "Columns":
        """Take the headings as a user gives them: those of concepts may be None, or just one."""
        several = [concepts] if isinstance(concepts, str) else concepts
        return cls(image, label, group, tuple(several or ()))


NO_COLUMNS = Columns()


class Regions(Protocol):
    """A photo's pixel labels, which are read or drawn when they are needed."""

    def check(self, frame: Frame) -> None:
        """Raise UserError if the labels do not fit the photo."""

    def draw(self, frame: Frame) -> tuple[NDArray[np.int32], NDArray[np.int8] | None]:
        """Draw upright (H, W) maps: the parts, and the whole object (1, 0, -1) if labelled."""


class Labels(NamedTuple):
    """A sample's labels in its upright photo or crop, of `size`. `Regions.draw` has the maps."""

    size: Size
    parts: NDArray[np.int32] | None
    whole: NDArray[np.int8] | None
    points: NDArray[np.float32]
    box: NDArray[np.float32] | None


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo, or one object in a crop of it. Part numbers index the source's `parts`.

    Attributes:
        name: The path below the image root, without suffix. Unique in the source.
        object: The class, as the layout names it. `UNSORTED` for a photo that has none yet.
        region_parts: The parts that `regions` holds.
        points: Visible keypoints as (part, x, y).
        canvas: The size of the frame that points and box were drawn in, if the layout tells.
        attributes: Targets for the source's `attribute_concepts`; -1 is unknown.
        origin: The file that holds the labels, for messages.
        instances: Each object that the labels tell apart, the largest first, as a sample of the
            same photo with only its own class, box, pixels and points. It is named `<name>#<n>`.
        window: The crop of the canvas that such an object is seen in. None for the whole photo.
        absent: The parts that a person said are not there.
        answers: A person's word on concepts, as (part name, attribute, whether it is true).
        confirmed: A person said that its class is right.
    """

    name: str
    photo: Path
    object: str
    regions: Regions | None = None
    region_parts: frozenset[int] = frozenset()
    points: tuple[tuple[int, float, float], ...] = ()
    box: Box | None = None
    canvas: Size | None = None
    attributes: NDArray[np.float32] | None = None
    origin: Path | None = None
    instances: tuple["Sample", ...] = ()
    window: Window | None = None
    absent: frozenset[int] = frozenset()
    answers: tuple[tuple[str, str, bool], ...] = ()
    confirmed: bool = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "Sample":
        return self

    @property
    def parts(self) -> frozenset[int]:
        """The parts that have pixels or keypoints."""
        return self.region_parts | {part for part, _, _ in self.points}

    @property
    def photo_name(self) -> str:
        """The name that the objects of one photo share."""
        return self.name.rpartition("#")[0] if self.window else self.name

    def check(self, frame: Frame | None = None) -> None:
        """Raise UserError if the labels do not fit the photo, which is decoded unless known."""
        frame = frame or _decoded_frame(self.photo)
        if self.canvas:
            frame.needs_turn(self.canvas, self._what)
        if self.regions:
            self.regions.check(frame)
        points = self.upright_points(frame)[:, 1:]
        if 2 * ((points < 0) | (points > frame.size)).any(axis=1).sum() > len(points):
            raise UserError(
                f"{self._what} has most keypoints outside the {frame.size[0]}x{frame.size[1]} "
                "photo. Scale them with the photo, or use the photo that was labelled."
            )

    def upright_points(self, frame: Frame) -> NDArray[np.float32]:
        """Return (N, 3) rows of part, x, y in the upright photo."""
        rows = np.array(self.points, dtype=np.float32).reshape(-1, 3)
        rows[:, 1:] = frame.upright_points(rows[:, 1:], self.canvas, self._what)
        return rows

    def upright_box(self, frame: Frame) -> NDArray[np.float32]:
        """Return x0, y0, x1, y1 in the upright photo. The sample must have a box."""
        return self._upright(self.box, frame)

    def upright_window(self, frame: Frame) -> Window | None:
        """Return the crop's x0, y0, x1, y1 in the upright photo, if there is one."""
        if self.window is None:
            return None
        x0, y0, x1, y1 = map(int, self._upright(self.window, frame))
        return x0, y0, x1, y1

    def labels(self, frame: Frame) -> Labels:
        """Draw and place the labels. Whatever lies outside a crop is cut off."""
        parts, whole = self.regions.draw(frame) if self.regions else (None, None)
        points, box = self.upright_points(frame), self.upright_box(frame) if self.box else None
        if (window := self.upright_window(frame)) is None:
            return Labels(frame.size, parts, whole, points, box)
        x0, y0, x1, y1 = window
        size = x1 - x0, y1 - y0
        parts = None if parts is None else parts[y0:y1, x0:x1]
        whole = None if whole is None else whole[y0:y1, x0:x1]
        points[:, 1:] -= (x0, y0)
        points = points[((points[:, 1:] >= 0) & (points[:, 1:] <= size)).all(axis=1)]
        if box is not None:
            box = (box - (x0, y0) * 2).clip(0, size * 2).astype(np.float32)
        return Labels(size, parts, whole, points, box)

    def _upright(self, box: Box | None, frame: Frame) -> NDArray[np.float32]:
        corners = np.array(box, dtype=np.float32).reshape(2, 2)
        return np.sort(frame.upright_points(corners, self.canvas, self._what), axis=0).ravel()

    @property
    def _what(self) -> str:
        return f"The annotation of {self.photo} in {self.origin}"


@dataclass
class Source:
    """One split of a data set, before it meets a concept tree.

    Attributes:
        kind: The format, as `--format` names it, or "cub70".
        objects: The class names found. A single unnamed object is called "object".
        parts: The part names that masks or keypoints use.
        notes: What was dropped or assumed.
        errors: One message for each file that could not be used. Training refuses them.
        split: The split that was read, and `splits` all that the layout has.
        own_tree: Reads the tree that comes with the layout.
        lenient: Whether the tree may leave out keypoints, and parts of single objects.
        unsorted: The photos beside class folders, which only a file of labels can use.
        partial: Whether a part that a sample does not label is unknown, rather than absent.
        columns: Those that were named to read it, and `groups` each photo's cell in that column.
        concept_columns: The columns of tables that label concepts of these photos.
        used: The files, beside the samples' photos, that were read or are named in a note.
    """

    kind: str
    path: Path
    samples: list[Sample] = field(default_factory=list)
    objects: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    split: str | None = None
    splits: tuple[str, ...] = ()
    attribute_concepts: tuple[Concept, ...] = ()
    own_tree: Callable[[], ConceptTree] | None = None
    lenient: bool = False
    unsorted: list[Sample] = field(default_factory=list)
    partial: bool = False
    columns: Columns = NO_COLUMNS
    groups: dict[Path, str] = field(default_factory=dict)
    concept_columns: list[ConceptColumn] = field(default_factory=list)
    used: set[Path] = field(default_factory=set)

    @property
    def has_masks(self) -> bool:
        """Whether parts are labelled pixel by pixel."""
        return any(sample.region_parts for sample in self.samples)

    @property
    def has_points(self) -> bool:
        return any(sample.points for sample in self.samples)

    @property
    def has_boxes(self) -> bool:
        return any(sample.box for sample in self.samples)

    @property
    def value_range(self) -> ValueRange | None:
        """The range by which its photos of over 8 bits are scaled, unless it is the full one."""
        return find_range(sample.photo for sample in self.samples)

    def default_tree(self) -> ConceptTree | None:
        """Read the layout's own tree, or else make each object's part names its concepts."""
        if self.own_tree:
            return self.own_tree()
        pairs = {(s.object, self.parts[part]) for s in self.samples for part in s.parts}
        if not pairs:
            return None
        labelled = {name for name, _ in pairs}
        used = {part for _, part in pairs}
        # A class with no part label may have any part, unless blank masks say that it has none.
        others = {sample.object for sample in self.samples} - labelled
        pairs.update(product(others, [""] if self.kind == "masks" else used))
        rows = [Row(name.replace("_", " "), part.replace("_", " ")) for name, part in sorted(pairs)]
        return ConceptTree(rows, f"the part names of {self.path}")

    def note(self, text: str, names: Sequence[object], most: int = 5) -> None:
        """Add the note "text: names.", unless there are no names."""
        self.notes += noted(text, names, most)
        self.used.update(name for name in names if isinstance(name, Path))


def noted(text: str, names: Sequence[object], most: int = 5) -> list[str]:
    return [f"{text}: {listed(names, most)}."] if names else []


@contextmanager
def collecting(errors: list[str]) -> Iterator[None]:
    """Keep a UserError in `errors` and go on, so that one pass names every bad file."""
    try:
        yield
    except UserError as error:
        errors.append(str(error))


def sound_samples(samples: Sequence[Sample], errors: list[str], title: str) -> list[Sample]:
    """Check the samples, and return those that pass. A photo adds at most one error."""
    sound = []
    for photo, some in progress(group_by((one.photo, one) for one in samples).items(), title):
        with collecting(errors):
            frame = _decoded_frame(photo)
            for sample in some:
                sample.check(frame)
            sound += some
    return sound


def _decoded_frame(photo: Path) -> Frame:
    return read_photo(photo, max_side=16).frame


def photo_names(photos: Sequence[Path], root: Path) -> list[str]:
    """Name each photo by its path below `root`, less the suffix. Clashing names keep theirs."""
    paths = [photo.relative_to(root) for photo in photos]
    stems = [path.with_suffix("").as_posix() for path in paths]
    counts = Counter(stems)
    return [s if counts[s] == 1 else path.as_posix() for s, path in zip(stems, paths, strict=True)]


def common_names(files: Sequence[Path]) -> list[str]:
    """Name each file by its path below the folder that holds them all."""
    files = [absolute(file) for file in files]
    return photo_names(files, Path(os.path.commonpath({file.parent for file in files} or [""])))


def match_split(splits: Sequence[str], split: str) -> str | None:
    """Find `split` among `splits`, or else one that means the same, as `valid` does `val`."""
    same = sorted((s for s in splits if role_of(s) == role_of(split) != ""), key=len)
    return split if split in splits else next(iter(same), None)


def choose_split(folder: Path, splits: Sequence[str], split: str | None) -> str:
    """Check that the folder has `split`. The default is the only one, or else `train`."""
    if split is None:
        split = splits[0] if len(splits) == 1 else "train"
    if (found := match_split(splits, str(split))) is None:
        raise UserError(
            f"{folder} has no split {split!r}. It has: {listed(splits) or 'none'}. "
            "Name one of those with --split, or with split in a config."
        )
    return found


def raise_errors(errors: Sequence[str]) -> None:
    if len(errors) > 1:
        raise UserError(f"{errors[0]} ({len(errors) - 1} more: `oacbm check` lists them all.)")
    if errors:
        raise UserError(errors[0])
