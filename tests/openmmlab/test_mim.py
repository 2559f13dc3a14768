"""openmim's own commands, on an editable install and on a wheel.

mim needs an older setuptools, so each install gets an environment of its own. That sees this one's
packages and changes none of them. It needs PyPI.
"""

import json
import sys
import sysconfig
import tarfile
import zipfile
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from oacbm_mm import __version__
from oacbm_mm.apis import runs
from oacbm_mm.models.checkpoints import read_checkpoint
from tests.installs import copy_checkout, run

pytestmark = pytest.mark.slow
BIRDS = ["cub200", "cub200_small", "cub50", "cub50_small"]
NAMES = ["oacbm_mm", "oacbm-mm"]
# What mim imports. It also declares opendatalab, which pins a setuptools that torch refuses.
MIM_NEEDS = ["click", "colorama", "pandas", "requests", "tabulate", "setuptools>=77.0.3,<81"]


@pytest.fixture(scope="module", params=["editable", "wheel"])
def installed(request, tmp_path_factory):
    """`mim(*words)` of a new environment, and the `source` that is installed there."""
    root = tmp_path_factory.mktemp("with a space")
    source = copy_checkout(root / "source")
    run(sys.executable, "-m", "venv", "env", cwd=root)
    start = partial(run, cwd=root, PYTHONPATH="")
    (site,) = root.glob("env/lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = partial(start, root / "env/bin/python", "-m", "pip", "install", "--no-compile")
    pip(*MIM_NEEDS)
    editable = ["--editable"] if request.param == "editable" else []
    pip("--no-deps", "--ignore-installed", "openmim", *editable, source)
    # Importing mim makes a folder in the home directory.
    mim = partial(start, root / "env/bin/mim", HOME=str(root))
    return SimpleNamespace(mim=mim, source=source, editable=bool(editable))


def test_list_shows_the_package(installed):
    rows = [line.split()[:2] for line in installed.mim("list").splitlines()]
    assert ["oacbm-mm", __version__] in rows


@pytest.mark.parametrize("name", NAMES)
def test_search_gives_our_results(installed, name, tmp_path):
    out = tmp_path / "models.json"
    installed.mim("search", name, "--dataset", "cub-200-2011", "--json", out)
    columns = json.loads(out.read_text())
    top1 = columns["cub50/top_1_accuracy"]
    assert 100 > top1["cub50"] > top1["cub50_small"] > 80
    assert columns["weight"] == {name: f"oacbm_mm::{name}" for name in BIRDS}


@pytest.mark.usefixtures("full_calibration")  # As the other process has it.
def test_train_test_and_run_do_what_the_package_does(installed, tiny_options, shapes, tmp_path):
    config = "oacbm_adeparts.py"  # A bare name, which mim looks for in the package.
    options = tiny_options(runs.load_config(f"oacbm_mm::{config}"), shapes)
    flags = ["--work-dir", tmp_path / "mim", "--cfg-options"]
    flags += [f"{key}={value!r}" for key, value in options.items()]
    trained, published = tmp_path / "mim/epoch_1.pth", tmp_path / "published.pth"
    installed.mim("train", "oacbm_mm", config, "--no-validate", *flags)
    installed.mim("test", "oacbm-mm", config, "--checkpoint", trained, "--out", tmp_path, *flags)
    installed.mim("run", "oacbm_mm", "publish_model", trained, published)

    cfg = runs.load_config(f"oacbm_mm::{config}", options)
    direct = runs.train(cfg, work_dir=tmp_path / "direct", validate=False)
    expected, full, half = (read_checkpoint(p)["state_dict"] for p in (direct, trained, published))
    assert full.keys() == half.keys() == expected.keys()
    for key in filter(lambda key: torch.is_tensor(full[key]), full):
        torch.testing.assert_close(full[key], expected[key])
        torch.testing.assert_close(half[key], full[key], rtol=1e-3, atol=1e-6, check_dtype=False)
    assert published.stat().st_size < trained.stat().st_size / 2
    metrics = runs.test(cfg, trained, work_dir=tmp_path / "direct")
    assert metrics["oracle_obj/seen"] > 0
    assert json.loads((tmp_path / "metrics.json").read_text()) == pytest.approx(metrics)


def test_only_an_editable_install_follows_the_checkout(installed):
    index = installed.source / "model-index.yml"
    index.write_text(index.read_text().replace("Name: adeparts", "Name: renamed"))
    names = installed.mim("search", "oacbm_mm", "--valid-config")
    name = "renamed" if installed.editable else "adeparts"
    assert str([*BIRDS, name, f"{name}_paper"]) in names
    assert run("git", "status", "--short", cwd=installed.source) == " M model-index.yml\n"


def test_a_build_from_the_same_checkout_holds_each_config_once(installed, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, cwd=installed.source)
    (sdist,), (wheel,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.whl")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if ".mim" in name]
    with zipfile.ZipFile(wheel) as archive:
        copies = [name for name in archive.namelist() if name.endswith("/oacbm_cub.py")]
        assert copies == ["oacbm_mm/.mim/configs/oacbm_cub.py"]
        assert archive.read(f"oacbm_mm-{__version__}.dist-info/top_level.txt") == b"oacbm_mm\n"
