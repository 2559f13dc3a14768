"""Telling which format a path holds, and reading its splits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts.coco import find_coco
from oacbm_mm.datasets.layouts.cub import find_cub
from oacbm_mm.datasets.layouts.cvat import find_cvat
from oacbm_mm.datasets.layouts.folders import find_folders
from oacbm_mm.datasets.layouts.label_studio import find_label_studio
from oacbm_mm.datasets.layouts.labelme import find_labelme
from oacbm_mm.datasets.layouts.mask_folders import find_masks
from oacbm_mm.datasets.layouts.naming import ROLES, role_of
from oacbm_mm.datasets.layouts.partseg import find_partseg
from oacbm_mm.datasets.layouts.source import NO_COLUMNS, Columns, Source, choose_split, match_split
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.datasets.layouts.table_findings import Findings, choose_columns, read_findings
from oacbm_mm.datasets.layouts.tables import find_tables, read_groups
from oacbm_mm.datasets.layouts.voc import find_voc
from oacbm_mm.datasets.layouts.yolo import find_yolo
from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

# Each format's finder and description. The first that finds anything is taken.
FORMATS: dict[str, tuple[Callable[[Survey], Splits], str]] = {
    "cub": (find_cub, "the files of CUB-200-2011"),
    "partimagenet": (find_partseg, "masks in PartImageNet's layout"),
    "labelme": (find_labelme, "LabelMe files"),
    "coco": (find_coco, "COCO annotations"),
    "label-studio": (find_label_studio, "a Label Studio export"),
    "cvat": (find_cvat, "CVAT's XML"),
    "masks": (find_masks, "photos with masks"),
    "voc": (find_voc, "Pascal VOC's XML files"),
    "yolo": (find_yolo, "YOLO labels"),
    "table": (find_tables, "a table of labels"),
    "folders": (find_folders, "class folders"),
}
# Formats whose own files settle the matter.
CERTAIN = ("cub", "partimagenet")
# Formats in which --label-column names something.
_HEADED = ("label-studio", "table")


@dataclass
class Layout:
    """A data set whose format and splits are known. No label has been read yet."""

    path: Path
    format: str
    readers: Splits
    notes: list[str]
    survey: Survey
    groups: dict[Path, str] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the splits: training, validation and test, then any other."""
        order = (*ROLES, "")
        return tuple(sorted(filter(None, self.readers), key=lambda s: (order.index(role_of(s)), s)))

    def describe(self) -> str:
        splits = f"the splits {', '.join(self.splits)}" if self.splits else "no splits"
        what = FORMATS[self.format][1]
        return f"Read {self.path} as {what} (--format {self.format}), with {splits}."

    def read(self, split: str | None = None, tree: ConceptTree | None = None) -> Source:
        """Read one split: by default `train`, or the only one.

        Faults of single files are kept in `Source.errors`; a fault of the whole raises UserError.

        Args:
            tree: The tree that will be used, if known. It tells which labels are whole objects.
        """
        if split not in (None, "all") and not self.splits:
            raise UserError(
                f"{self.path} has no splits, so none called {split!r}. Leave split out."
            )
        whole = not self.splits or (split == "all" and "" in self.readers)
        name = "" if whole else choose_split(self.path, self.splits, split)
        source = self.readers[name](tree)
        source.split, source.splits = name or None, self.splits
        source.columns, source.groups = self.survey.columns, self.groups
        self.findings.add_to(source)
        source.notes[:0], self.notes = self.notes, []  # They are told once.
        return source


def open_layout(
    path: PathLike,
    format: str | None = None,
    split: str | None = None,
    known_photos: Sequence[Path] = (),
    columns: Columns = NO_COLUMNS,
    tree: ConceptTree | None = None,
) -> Layout:
    """Recognise the format of a folder or label file, unless `format` names one of `FORMATS`.

    Args:
        split: The split that will be read, if its folder or list has an unusual name.
        known_photos: The photos that the labels are of, where those lie elsewhere.
        columns: Headings in the data's table. That of the labels may be a Label Studio choice.
        tree: The tree that will be used, if known. It names a table's columns of concepts.
    """
    path = Path(path).expanduser()
    if format is not None and format not in FORMATS:
        raise UserError(f"The format {format!r} is unknown. Give one of: {', '.join(FORMATS)}.")
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if columns.label is not None and format not in (None, *_HEADED):
        raise UserError(f"--label-column reads a table, so leave out --format {format}.")
    split = None if split is None else str(split)
    survey = Survey(path, split, bool(format or columns.label), known_photos, columns)
    groups = read_groups(survey)
    choose_columns(survey, tree)
    names = iter([format] if format else _HEADED if columns.label else FORMATS)
    for name in names:
        if name == "folders":  # or labelled photos would pass for class folders
            survey.refuse_unreadable()
        before = set(survey.used)
        if readers := FORMATS[name][0](survey):
            findings, before = read_findings(survey), set(survey.used)
            layout = Layout(path, name, readers, list(survey.notes), survey, groups, findings)
            rest = [n for n in names if n != "table" or not findings.columns]
            others = [] if name in CERTAIN else [n for n in rest if _holds(survey, n)]
            layout.notes += [
                f"{path} also holds {FORMATS[other][1]}. To read that, give --format {other}."
                for other in others
            ]
            survey.used &= before
            return layout
        survey.used &= before
    survey.refuse_unreadable()
    if columns.label:
        raise UserError(
            f"--label-column is {columns.label!r}, but {path} holds no table that names its photos."
            " Put the table beside them, or leave the flag out."
        )
    if format:
        raise UserError(
            f"{path} does not hold {FORMATS[format][1]}. Leave out --format to have it "
            "recognised; docs/data.md describes each format."
        )
    raise UserError(
        f"{path} is neither a folder nor a COCO, Label Studio, CVAT or YOLO file, nor a table "
        "that names photos. Give the folder that holds the photos and their labels."
    )


def open_scored(
    path: PathLike, format: str | None, columns: Columns, tree: ConceptTree | None = None
) -> Layout:
    """Open the data to score on, which need not have the columns of groups and concepts."""
    *richer, least = dict.fromkeys(
        columns._replace(group=group, concepts=concepts)
        for group in (columns.group, None)
        for concepts in (columns.concepts, ())
    )
    for named in richer:
        with suppress(UserError):
            return open_layout(path, format, columns=named, tree=tree)
    return open_layout(path, format, columns=least, tree=tree)


def read_source(
    path: PathLike,
    split: str | None = None,
    tree: ConceptTree | None = None,
    format: str | None = None,
    columns: Columns = NO_COLUMNS,
) -> Source:
    """Read one split of the data at `path`. `open_layout` and `Layout.read` have the arguments."""
    return open_layout(path, format, split, columns=columns, tree=tree).read(split, tree)


def scoring_split(splits: tuple[str, ...]) -> str | None:
    """Choose the split to score on: that of validation, or else of testing."""
    return match_split(splits, "val") or match_split(splits, "test")


def _holds(survey: Survey, format: str) -> bool:
    with suppress(UserError):
        return format != "folders" and bool(FORMATS[format][0](survey))
    return False
