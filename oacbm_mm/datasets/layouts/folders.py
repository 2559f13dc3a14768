"""Class folders: `<class>/<photo>`, perhaps below `train/`, `val/` and `test/`."""

from pathlib import Path

from oacbm_mm.datasets.layouts.source import UNNAMED, Sample, Source, choose_split, photo_names
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import find_photos, subfolders

_SPLITS = {"train", "val", "valid", "validation", "test"}


def read_folders(path: Path, split: str | None = None) -> Source:
    """Read each subfolder as a class. Photos with no subfolder are of one unnamed object."""
    root, source = _skip_wrappers(path), Source("folders", path)
    splits = tuple(folder.name for folder in _photo_folders(root))
    if splits and {name.lower() for name in splits} <= _SPLITS:
        source.split, source.splits = choose_split(root, splits, split), splits
        root = root / source.split
    photos = list(find_photos(root))
    if not photos:
        raise UserError(
            f"{root} holds no photo. Give class folders, a COCO file, a LabelMe folder, the "
            "mask layout or CUB."
        )
    pairs = list(zip(photo_names(photos, root), photos, strict=True))
    loose = [photo for photo in photos if photo.parent == root]
    if len(loose) == len(photos):
        source.notes.append(f"{root} has no class folders and no labels: all is one class.")
        source.objects, source.samples = (UNNAMED,), [Sample(*pair, UNNAMED) for pair in pairs]
        return source
    source.note("Skipped, as they are in no class folder", loose)
    source.objects = tuple(folder.name for folder in subfolders(root))
    source.samples = [Sample(n, photo, n.partition("/")[0]) for n, photo in pairs if "/" in n]
    return source


def _photo_folders(root: Path) -> list[Path]:
    return [folder for folder in subfolders(root) if any(find_photos(folder))]


def _skip_wrappers(root: Path) -> Path:
    """Step into a sole folder of folders, as in `food-101/images/<class>`."""
    while True:
        full = _photo_folders(root)
        if len(full) != 1 or full[0].name.lower() in _SPLITS:
            return root
        if any(photo.parent in (root, full[0]) for photo in find_photos(root)):
            return root
        root = full[0]
