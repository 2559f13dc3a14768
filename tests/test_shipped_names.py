from pathlib import Path

import pytest

from oacbm_mm.errors import UserError
from oacbm_mm.shipped import config_path, model_path, tree_path

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize(
    ("resolve", "folder", "pattern"),
    [
        (config_path, "configs", "*.py"),
        (model_path, "oacbm_mm/assets/models", "*.pth"),
        (tree_path, "oacbm_mm/assets/trees", "*.csv"),
    ],
)
def test_every_shipped_file_has_a_name(resolve, folder, pattern):
    files = list((ROOT / folder).rglob(pattern))
    assert files
    for file in files:
        name = file.relative_to(ROOT / folder).as_posix()
        for spelling in (name, name.upper(), name.removesuffix(file.suffix)):
            assert resolve(f"oacbm_mm::{spelling}").samefile(file)
        assert resolve(file) == file


@pytest.mark.parametrize(
    ("resolve", "name", "message"),
    [
        (config_path, "oacbm_cubs.py", "config. Use oacbm_mm::oacbm_cub or "),
        (model_path, "cub", "model. Use oacbm_mm::cub50 or oacbm_mm::cub200 or "),
        (tree_path, "cub50", "tree. Use "),
        (tree_path, "", "tree. Use "),
        (tree_path, "x" * 300, "tree. Use "),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_unknown_name_lists_the_nearest(resolve, name, message):
    with pytest.raises(UserError, match=f"oacbm_mm::{name} is not a shipped {message}"):
        resolve(f"oacbm_mm::{name}")
