"""Installed from a wheel or from a git URL, the package works outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oacbm_mm.engine.runs import load_config

ROOT = Path(__file__).parents[1]
CHECK = """
import oacbm_mm
from mmengine.config import Config
from oacbm_mm.shipped import config_path
print(oacbm_mm.__file__)
print(config_path("oacbm_mm::_base_/default_runtime.py"))
print(Config.fromfile("mine.py").default_scope)
"""


def run(*command, cwd, **env):
    return subprocess.check_output(command, cwd=cwd, env=os.environ | env, text=True)


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder) for path in paths}


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree as it stands, so that no build touches the checkout."""
    copy = tmp_path / "source"
    for folder in ("oacbm_mm", "configs", "tools"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, copy)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm.", cwd=copy)
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_package(source, tmp_path, route, tiny_options):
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
