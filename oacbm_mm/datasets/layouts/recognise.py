"""Telling which layout a path holds."""

from pathlib import Path

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts import cub, partseg
from oacbm_mm.datasets.layouts.coco import is_coco, read_coco
from oacbm_mm.datasets.layouts.files import read_json
from oacbm_mm.datasets.layouts.folders import read_folders
from oacbm_mm.datasets.layouts.labelme import is_labelme, read_labelme
from oacbm_mm.datasets.layouts.source import Source, choose_split, collecting, raise_errors
from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.photos import find_files, subfolders
from oacbm_mm.io.storage import PathLike


def read_source(
    path: PathLike, split: str | None = None, tree: ConceptTree | None = None
) -> Source:
    """Read class folders, a COCO file, a LabelMe folder, the mask layout or CUB.

    Faults of single files are kept in `Source.errors`; a fault of the whole raises UserError.

    Args:
        split: For a layout that has splits. By default `train`, or the only one.
        tree: The tree that will be used, if known. It tells which labels are whole objects.
    """
    path = Path(path).expanduser()
    source = _read_folder(path, split, tree) if path.is_dir() else _read_file(path, tree)
    if split is not None and not source.splits:
        raise UserError(f"{path} has no splits, so none called {split!r}. Leave split out.")
    return source


def _read_file(path: Path, tree: ConceptTree | None) -> Source:
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() != ".json":
        raise UserError(f"{path} is neither a folder nor a COCO .json file. Give one of those.")
    content = read_json(path)
    if is_labelme(content):
        raise UserError(f"{path} is the LabelMe file of one photo. Give its folder.")
    return read_coco(path, content, tree)


def _read_folder(path: Path, split: str | None, tree: ConceptTree | None) -> Source:
    if cub.find_root(path):
        return cub.read_cub(path, split)
    if _has_id_masks(path):
        return partseg.read_partseg(path, split, tree)
    coco_files, errors = [], list[str]()
    for file in find_files(path, [".json"]):
        content = None
        with collecting(errors):
            content = read_json(file)
        if is_labelme(content):
            return read_labelme(path, tree)
        if is_coco(content):
            coco_files.append(file)
    raise_errors(errors)  # or labelled photos would pass for class folders
    if coco_files:
        return _read_coco_files(path, coco_files, split, tree)
    return read_folders(path, split)


def _has_id_masks(path: Path) -> bool:
    """Look for PNGs, since COCO's own arrangement also has images/ and annotations/."""
    root = partseg.find_root(path)
    folders = subfolders(root / "annotations") if root else []
    return any(next(find_files(folder, [".png"]), None) for folder in folders)


def _read_coco_files(
    path: Path, files: list[Path], split: str | None, tree: ConceptTree | None
) -> Source:
    """Read the only file, or one of several in `train/` and other folders beside it."""
    if len(files) == 1:
        return read_coco(files[0], read_json(files[0]), tree)
    by_folder = {file.parent.name: file for file in files if file.parent.parent == path}
    if len(by_folder) < len(files) or "train" not in by_folder:
        raise UserError(
            f"{path} holds several COCO files: {listed(files)}. Name one of them, and give "
            "another to --val."
        )
    split = choose_split(path, tuple(by_folder), split)
    source = read_coco(by_folder[split], read_json(by_folder[split]), tree)
    source.split, source.splits = split, tuple(by_folder)
    return source
