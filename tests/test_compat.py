import os
import subprocess
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader
from mmengine.utils.dl_utils import setup_env

from oacbm_mm import compat
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.errors import UserError
from tests.damage import flip_a_weight

ROOT = Path(__file__).parents[1]


def python(*words, **env):
    return subprocess.run(
        [sys.executable, *words], cwd=ROOT, env=os.environ | env, capture_output=True, text=True
    )


def load(path):
    return CheckpointLoader.load_checkpoint(str(path), "cpu")


class Call:
    """Unpickles as `function(*args)`."""

    def __init__(self, function, *args):
        self.recipe = (function, args)

    def __reduce__(self):
        return self.recipe


def test_both_model_zoos_import():
    from mmpretrain.models import ImageClassifier
    from mmpretrain.registry import MODELS as CLS
    from mmseg.models import EncoderDecoder
    from mmseg.registry import MODELS as SEG

    assert SEG.get("EncoderDecoder") is EncoderDecoder
    assert CLS.get("ImageClassifier") is ImageClassifier


def test_a_missing_operator_says_so_only_when_called(monkeypatch):
    monkeypatch.setattr(compat, "find_spec", lambda name: None)
    loader = SimpleNamespace()
    compat._stand_in_for_compiled_ops(loader)
    ops = loader.load_ext("_ext", ["nms", "get_compiler_version"])
    assert isinstance(ops.get_compiler_version(), str)
    with pytest.raises(UserError, match="nms needs a compiled mmcv"):
        ops.nms()


def test_mmcv_does_not_pass_for_compiled():
    import mmcv.ops
    from mmengine.utils.dl_utils import mmcv_full_available

    assert mmcv_full_available() == any(Path(mmcv.__file__).parent.glob("_ext*"))


def test_the_extension_is_looked_for_without_find_loader(tmp_path):
    (tmp_path / "_ext.py").touch()
    done = python(
        "-c",
        "import pkgutil; vars(pkgutil).pop('find_loader', None)\n"  # as in Python 3.14
        "import oacbm_mm, mmcv\n"
        "from mmcv.utils.ext_loader import check_ops_exist\n"
        "from mmengine.utils.dl_utils import mmcv_full_available\n"
        f"for mmcv.__path__ in [], [{str(tmp_path)!r}]:\n"
        "    print(check_ops_exist(), mmcv_full_available(), hasattr(pkgutil, 'find_loader'))",
    )
    assert done.stdout.splitlines() == ["False False False", "True True False"], done.stderr


@pytest.mark.parametrize(("default", "count"), [("forkserver", 0), ("fork", 1)])
def test_leaving_forkserver_warns_only_where_it_was_chosen(monkeypatch, default, count):
    started = []
    mp = SimpleNamespace(
        get_all_start_methods=lambda: [default, "spawn"],
        get_start_method=lambda allow_none: "forkserver",
        set_start_method=lambda method, force: started.append(method),
    )
    monkeypatch.setattr(setup_env, "mp", mp)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        compat._fork_without_warning(setup_env)
        setup_env.set_multi_processing("fork")
    assert (len(caught), started) == (count, ["fork"])


def test_nothing_is_mended_where_nothing_is_broken(monkeypatch):
    monkeypatch.setattr(compat, "find_spec", lambda name: find_spec("os"))
    monkeypatch.setattr(compat, "version", lambda name: "4.40.0")
    monkeypatch.setattr(compat, "pkgutil", SimpleNamespace(find_loader=find_spec))
    module = SimpleNamespace(WITH_MULTIMODAL=True)
    compat._restore_find_loader(module)
    compat._stand_in_for_compiled_ops(module)
    compat._turn_off_multimodal(module)
    compat._find_packages_with_importlib(module)
    assert vars(module) == {"WITH_MULTIMODAL": True}


def test_what_the_runner_saves_loads(tmp_path):
    tree = ConceptTree([Row("van", "wheel", "black")])
    assert tree.ownership.all()  # Cached arrays are pickled with it.
    torch.save([HistoryBuffer([1.0, 3.0], [1, 1]), np.float32(2), tree], tmp_path / "a.pth")
    history, scalar, loaded = load(tmp_path / "a.pth")
    assert (history.statistics("mean"), scalar, loaded) == (2, 2, tree)


@pytest.mark.parametrize("source", ["file", "url"])
@pytest.mark.parametrize("payload", ["call", "getattr"])
def test_a_pickle_that_would_run_code_is_refused(tmp_path, monkeypatch, source, payload):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    marker, path = tmp_path / "ran", tmp_path / "a.pth"
    calls = {"call": Call(open, str(marker), "w"), "getattr": Call(getattr, HistoryBuffer, "mro")}
    torch.save({"meta": calls[payload]}, path)
    with pytest.raises(UserError, match=r"a\.pth.*could run code"):
        if source == "file":
            load(path)
        else:  # What every URL scheme calls.
            sys.modules["mmengine.runner.checkpoint"].load_from_http(path.as_uri())
    assert not marker.exists()


def test_resume_is_handed_no_config_to_run(tmp_path):
    torch.save({"meta": {"config": "x = 1", "epoch": 1}}, tmp_path / "a.pth")
    assert load(tmp_path / "a.pth") == {"meta": {"epoch": 1}}


@pytest.mark.parametrize("length", [0, 3, 600, -30])
def test_a_checkpoint_cut_short_is_named(tmp_path, length):
    path = tmp_path / "a.pth"
    torch.save({"weight": torch.zeros(9000)}, path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=r"a\.pth is not a checkpoint"):
        load(path)


@pytest.mark.parametrize("source", ["file", "url"])
def test_a_checkpoint_with_one_wrong_bit_is_refused(tmp_path, monkeypatch, source):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.save({"weight": torch.rand(9)}, path := tmp_path / "a.pth")
    flip_a_weight(path)
    from_url = sys.modules["mmengine.runner.checkpoint"].load_from_http
    with pytest.raises(UserError, match=r"a\.pth is damaged"):
        load(path) if source == "file" else from_url(path.as_uri())


def test_a_checkpoint_with_no_checksums_loads(tmp_path):
    torch.save([1], tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    try:
        torch.save([1], tmp_path / "quick.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert load(tmp_path / "old.pth") == load(tmp_path / "quick.pth") == [1]


def test_a_checkpoint_is_not_blamed_for_a_lack_of_memory(tmp_path, monkeypatch):
    torch.save([1], tmp_path / "a.pth")
    monkeypatch.setattr(torch, "load", lambda *_, **__: torch.empty(2**60))
    with pytest.raises(UserError, match="ran out of memory"):
        load(tmp_path / "a.pth")


@pytest.mark.parametrize("package", ["mmseg", "mmpretrain", "oacbm_mm"])
def test_bases_in_packages_resolve(tmp_path, package):
    (tmp_path / "mine.py").write_text(f"_base_ = '{package}::_base_/default_runtime.py'")
    cfg = Config.fromfile(tmp_path / "mine.py")
    assert cfg.log_level == "INFO"
    assert cfg.visualizer.get("_scope_") == (None if package == "oacbm_mm" else package)


def test_a_missing_libgl_gives_the_fix(tmp_path):
    (tmp_path / "cv2.py").write_text(
        "raise ImportError('libGL.so.1: cannot open shared object file: No such file')"
    )
    done = python("tools/train.py", "any.py", PYTHONPATH=str(tmp_path))
    assert done.returncode == 2
    assert "libGL.so.1" in done.stderr.splitlines()[-1]
    assert done.stderr.endswith("pip install --force-reinstall --no-deps opencv-python-headless\n")
    assert "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "import oacbm_mm, mmseg.registry, mmpretrain.registry",
        "import mmseg.registry, mmpretrain.registry, mmengine.runner, oacbm_mm",
    ],
)
def test_our_classes_are_found_in_either_import_order(imports):
    done = python(
        "-c",
        f"{imports}\n"
        "for stack in mmpretrain.registry, mmseg.registry:\n"
        "    print(stack.MODELS.get('HCMaskHead').__name__, stack.HOOKS.get('ExactResumeHook'))",
    )
    assert done.stdout.count("HCMaskHead <class 'oacbm_mm.") == 2, done.stderr
