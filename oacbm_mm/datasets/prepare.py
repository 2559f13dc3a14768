"""Putting the public data sets where the configs expect them, and checking them there."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

_STAGING = ".unpacking"


class _Piece(NamedTuple):
    """A file or folder in an archive. A folder is the right one if it holds the glob `proof`."""

    name: str
    proof: str
    archive: str
    address: str
    hub: str = ""

    def is_at(self, path: Path) -> bool:
        return any(path.glob(self.proof)) if self.proof else path.is_file()


class _Source(NamedTuple):
    """Pieces that go into `root/parent`, and a reader that counts the photos of each split."""

    parent: str
    pieces: tuple[_Piece, ...]
    data_root: str
    count_photos: Callable[[Path, str], int]
    splits: tuple[str, ...] = ("train", "test")


def prepare(
    name: str, root: PathLike = "data", archives: Sequence[PathLike] = ()
) -> tuple[Path, dict[str, int]]:
    """Unpack what is missing of a source, then read it. Returns `data_root` and photos by split.

    Archives are unpacked into a hidden folder, where a killed call resumes. Their contents move
    into place only when whole, and move back if the reader refuses them.
    """
    if name not in SOURCES:
        raise UserError(f"No data set is called {name!r}. Choose from {', '.join(SOURCES)}.")
    source, base = SOURCES[name], Path(root).expanduser()
    parent, data_root = base / source.parent, base / source.data_root
    staging = parent / _STAGING / source.pieces[-1].name
    missing = [piece for piece in source.pieces if not _is_in_place(piece, parent)]
    given = [Path(archive).expanduser() for archive in archives]
    staged = _stage(name, missing, given, staging) if missing else {}
    for piece, path in staged.items():
        path.replace(parent / piece.name)
    try:
        photos = {split: source.count_photos(data_root, split) for split in source.splits}
    except UserError as error:
        for piece, path in staged.items():
            (parent / piece.name).replace(path)
        advice = f"What was unpacked is set aside in {staging}."
        if not staged:
            advice = f"To unpack it afresh, move {parent / source.pieces[-1].name} away."
        raise UserError(f"{error} {advice}") from error
    if staging.exists():
        shutil.rmtree(staging)
        if not any(staging.parent.iterdir()):
            staging.parent.rmdir()
    return data_root, photos


def _is_in_place(piece: _Piece, parent: Path) -> bool:
    target = parent / piece.name
    if piece.is_at(target):
        return True
    if target.is_file() or any(target.glob("*")):
        raise UserError(f"{target} is in the way, and is not the data. Move it elsewhere.")
    return False


def _stage(
    name: str, pieces: Sequence[_Piece], archives: Sequence[Path], staging: Path
) -> dict[_Piece, Path]:
    """Unpack the archives and find each piece in them, at the top or one folder down."""
    for archive in archives:
        if not archive.is_file():
            raise UserError(f"{archive} is not a file. Give --archive the path of a zip or tar.")
    sources = archives or [_download(name, piece) for piece in pieces if piece.hub]
    folders = [_unpack(archive, staging) for archive in sources]
    found = {
        piece: path
        for piece in pieces
        for folder in folders
        for path in (*folder.glob(f"*/{piece.name}"), folder / piece.name)
        if piece.is_at(path)
    }
    if absent := [piece for piece in pieces if piece not in found]:
        lacking = " and ".join(piece.name for piece in absent)
        where = f", which is not in {' or '.join(map(str, sources))}" if sources else ""
        raise UserError(f"{name} needs {lacking}{where}. {_directions(name, absent, archives)}")
    return found


def _unpack(archive: Path, staging: Path) -> Path:
    from oacbm_mm.datasets.archives import unpack  # Here, to keep `oacbm --help` quick.

    status = archive.stat()
    identity = repr((archive.resolve(), status.st_size, status.st_mtime_ns))
    folder = staging / hashlib.sha256(identity.encode()).hexdigest()[:12]
    try:
        unpack(archive, folder)
    except UserError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _download(name: str, piece: _Piece) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(piece.hub, piece.archive, repo_type="dataset"))
    except Exception as error:  # The hub's transports share no error class.
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"Could not download {piece.archive} ({cause}). {_directions(name, [piece])}"
        ) from error


def _directions(name: str, pieces: Sequence[_Piece], given: Sequence[Path] = ()) -> str:
    addresses = {piece.archive: piece.address for piece in pieces}
    fetch = " and ".join(f"{archive} from {address}" for archive, address in addresses.items())
    if given:
        return f"Download {fetch} and name it after --archive too."
    return f"Download {fetch} and run: oacbm data prepare {name} --archive {' '.join(addresses)}"


def _count(reader: str, folder: Path, split: str, **options: Any) -> int:
    from oacbm_mm.datasets import readers

    return len(getattr(readers, reader)(folder, split, test_mode=True, **options))


def _count_cifar100(folder: Path, split: str) -> int:
    from mmpretrain.datasets import CIFAR100
    from mmpretrain.datasets.utils import check_md5

    # The reader unpickles these files, so only the official ones may reach it.
    meta = (CIFAR100.meta["filename"], CIFAR100.meta["md5"])
    for name, md5 in (*CIFAR100.train_list, *CIFAR100.test_list, meta):
        path = folder / CIFAR100.base_folder / name
        if not path.is_file() or not check_md5(str(path), md5):
            raise UserError(f"{path} is missing or not the official file. Get {CIFAR100.url} anew.")
    return len(CIFAR100(str(folder), split, download=False))


def _count_food101(folder: Path, split: str) -> int:
    from mmpretrain.datasets import Food101

    fix = "Use the official food-101.tar.gz."
    try:
        dataset = Food101(str(folder), split)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder}/meta/{split}.txt is unusable ({error}). {fix}") from error
    for index in range(len(dataset)):
        photo = Path(dataset.get_data_info(index)["img_path"])
        if not photo.is_file() or not photo.stat().st_size:
            raise UserError(f"{photo} is in meta/{split}.txt, but is missing or empty. {fix}")
    return len(dataset)


_CUB_ARCHIVE = (
    "CUB_200_2011.tgz",
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
)
_CUB = (
    _Piece("attributes.txt", "", *_CUB_ARCHIVE),
    _Piece("CUB_200_2011", "images", *_CUB_ARCHIVE),
)
_CUB70_MASKS = _Piece(
    "AnnotationMasksPerclass",
    "*",
    "AnnotationMasksPerclass.tar.xz",
    "https://github.com/hamedbehzadi/CUB70-PartSegmentationDataset",
)
_PARTIMAGENET = _Piece(
    "PartImageNet",
    "annotations",
    "PartImageNet_Seg.zip",
    "https://huggingface.co/datasets/turkeyju/PartImageNet",
    hub="turkeyju/PartImageNet",
)
_CIFAR100 = _Piece(
    "cifar-100-python",
    "train",
    "cifar-100-python.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
)
_FOOD101 = _Piece(
    "food-101", "meta", "food-101.tar.gz", "https://data.vision.ee.ethz.ch/cvl/food-101.tar.gz"
)
_count_partimagenet = partial(_count, "PartSegDataset", concepts="oacbm_mm::partattrimagenet")
_VAL = ("train", "val")

SOURCES = {
    "partimagenet": _Source("", (_PARTIMAGENET,), "PartImageNet", _count_partimagenet, _VAL),
    "cub70": _Source("cub", (*_CUB, _CUB70_MASKS), "cub", partial(_count, "CUB70Dataset"), _VAL),
    "cub": _Source("cub", _CUB, "cub", partial(_count, "CUBDataset")),
    "cifar100": _Source("cifar100", (_CIFAR100,), "cifar100", _count_cifar100),
    "food101": _Source("", (_FOOD101,), "food-101", _count_food101),
}
