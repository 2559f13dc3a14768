"""Installed from a wheel or from a git URL, the package works outside the checkout."""

import json
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from oacbm_mm.apis.runs import load_config
from tests.installs import copy_checkout, run

WEIGHTS_LICENCE = "LicenseRef-OACBM-NonCommercial"
CHECK = """
import oacbm_mm
from mmengine.config import Config
from oacbm_mm.shipped import config_path
print(oacbm_mm.__file__)
print(config_path("oacbm_mm::_base_/default_runtime.py"))
print(Config.fromfile("mine.py").default_scope)
"""


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_package(tmp_path, route, tiny_options):
    source = copy_checkout(tmp_path / "source")
    package_files = files(source / "oacbm_mm")
    if route == "wheel":  # Built from the sdist, which tests that too.
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
        (what,) = (source / "dist").glob("oacbm_mm-*.whl")
    else:
        what = f"git+{source.as_uri()}"
    site = tmp_path / "site"
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation")
    run(*pip, "--no-compile", "--target", site, what, cwd=tmp_path)

    package = site / "oacbm_mm"
    assert package_files <= files(package)
    assert files(package / ".mim" / "configs") == files(source / "configs")
    assert (package / ".mim" / "model-index.yml").is_file()
    (installed,) = distributions(path=[str(site)])
    assert installed.metadata["License-Expression"] == f"Apache-2.0 AND {WEIGHTS_LICENCE}"
    assert "non-commercial" in installed.read_text(f"licenses/LICENSES/{WEIGHTS_LICENCE}.txt")
    assert "cub50.pth" in installed.read_text("licenses/NOTICE")
    outside = dict(cwd=tmp_path, PYTHONPATH=str(site))
    assert "train" in run(site / "bin" / "oacbm", "--help", **outside)
    (tmp_path / "mine.py").write_text("_base_ = 'oacbm_mm::_base_/default_runtime.py'")
    module, base, scope = run(sys.executable, "-c", CHECK, **outside).splitlines()
    assert Path(module).is_relative_to(site)
    assert Path(base).is_relative_to(site)
    assert scope == "mmseg"

    options = tiny_options(load_config("oacbm_mm::oacbm_demo.py"))
    words = [f"{key}={value!r}" for key, value in options.items()]
    run(site / "bin" / "oacbm", "demo", "--out", "demo", "--cfg-options", *words, **outside)
    assert "pred_all/hIoU" in json.loads((tmp_path / "demo" / "metrics.json").read_text())
