"""The models that come with the package, by name."""

from pathlib import Path

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

CLASSIFIER = "oacbm_mm::cub50"
GROUNDER = "oacbm_mm::adeparts"
FOLDER = Path(__file__).parent / "assets" / "models"

_PREFIX = "oacbm_mm::"


def is_shipped(name: PathLike) -> bool:
    return str(name).startswith(_PREFIX)


def model_path(name: PathLike) -> Path:
    """The existing file that `name` stands for: a checkpoint's path, or `oacbm_mm::NAME`."""
    if not is_shipped(name):
        path = Path(name).expanduser()
        if not path.is_file():
            raise UserError(
                f"No checkpoint file is at {name}. Give a .pth file that training wrote, "
                f"or a shipped model such as {CLASSIFIER}."
            )
        return path
    files = {_PREFIX + file.stem: file for file in sorted(FOLDER.glob("*.pth"))}
    if (found := files.get(str(name).lower().removesuffix(".pth"))) is None:
        fix = f"Use {' or '.join(files)}." if files else "Reinstall oacbm-mm, or give a .pth file."
        raise UserError(f"{name} is not among the models in {FOLDER}. {fix}")
    return found
