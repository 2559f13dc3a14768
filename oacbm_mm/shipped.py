"""Resolve `oacbm_mm::NAME` to a config, model or tree that comes with the package."""

import difflib
import os
from pathlib import Path

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

CLASSIFIER = "oacbm_mm::cub200"
GROUNDER = "oacbm_mm::adeparts"
STUDENT_TOWER = "facebook/dinov2-small"

_PREFIX = "oacbm_mm::"
_PACKAGE = Path(__file__).resolve().parent
FOLDER = _PACKAGE / "assets" / "models"


def is_shipped(name: PathLike) -> bool:
    return str(name).startswith(_PREFIX)


def config_path(name: PathLike) -> Path:
    """Resolve a path, or `oacbm_mm::x.py` for the shipped `configs/x.py`."""
    installed = _PACKAGE / ".mim" / "configs"
    folder = installed.resolve() if installed.is_dir() else _PACKAGE.parent / "configs"
    return _resolve(name, "config", folder, ".py")


def tree_path(name: PathLike) -> Path:
    """Resolve a path, or a shipped tree such as `oacbm_mm::food3`."""
    return _resolve(name, "tree", _PACKAGE / "assets" / "trees", ".csv")


def model_path(name: PathLike) -> Path:
    """Resolve an existing checkpoint's path, or a shipped model such as `oacbm_mm::cub50`."""
    path = _resolve(name, "model", FOLDER, ".pth")
    if not path.is_file():
        raise UserError(
            f"No checkpoint file is at {name}. Give a .pth file that training wrote, "
            f"or a shipped model such as {CLASSIFIER}."
        )
    return path


def _resolve(name: PathLike, kind: str, folder: Path, suffix: str) -> Path:
    """Find a shipped name in `folder`, in any case and with or without its suffix."""
    if not is_shipped(name):
        return Path(name).expanduser()
    given = str(name).removeprefix(_PREFIX)
    stem = given.lower().removesuffix(suffix)
    for path in (folder / (stem + suffix), folder / given):
        if os.path.isfile(path):
            return path
    stems = [p.relative_to(folder).with_suffix("").as_posix() for p in folder.rglob(f"*{suffix}")]
    nearest = [_PREFIX + one for one in difflib.get_close_matches(stem, stems, n=5, cutoff=0)]
    fix = f"Use {' or '.join(nearest)}" if nearest else "Reinstall oacbm-mm"
    raise UserError(f"{name} is not a shipped {kind}. {fix}, or give a file's path.")
