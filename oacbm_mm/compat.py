"""Faults of the OpenMMLab stack on today's torch and Python, mended in this process only.

Each repair runs when the module that it concerns has been imported, and only where its fault is
present. Nothing here imports torch or the stack by itself.
"""

import errno
import os
import pickle
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import urlparse

from wrapt import register_post_import_hook

from oacbm_mm.errors import UserError, raise_if_shortage
from oacbm_mm.io.storage import refuse_damaged


def install() -> None:
    """Arrange every repair. `import oacbm_mm` calls this."""
    sys.meta_path.insert(0, _OpenCVFinder())
    register_post_import_hook(_stand_in_for_compiled_ops, "mmcv.utils.ext_loader")
    register_post_import_hook(_turn_off_multimodal, "mmpretrain.utils.dependency")
    register_post_import_hook(_load_checkpoints_safely, "mmengine.runner.checkpoint")
    register_post_import_hook(_find_packages_with_importlib, "mmengine.config.config")
    register_post_import_hook(_restore_find_loader, "mmengine.utils.dl_utils.misc")
    register_post_import_hook(_restore_find_loader, "mmcv.utils.ext_loader")
    register_post_import_hook(_fork_without_warning, "mmengine.utils.dl_utils.setup_env")


# mmseg imports mmcv.ops unguarded, and mmcv-lite has no compiled extension.


def _stand_in_for_compiled_ops(ext_loader: Any) -> None:
    if find_spec("mmcv._ext") is None:
        ext_loader.load_ext = lambda name, funcs: SimpleNamespace(
            **{func: _missing_op(func) for func in funcs}
        )


def _missing_op(name: str) -> Callable[..., str]:
    def op(*args: Any, **kwargs: Any) -> str:
        if name in ("get_compiler_version", "get_compiling_cuda_version"):
            return "not compiled"
        raise UserError(
            f"The operator {name} needs a compiled mmcv, and mmcv-lite is installed. "
            "Choose a component without it, or replace mmcv-lite with mmcv 2.1."
        )

    return op


# MMEngine and mmcv look for that extension with `pkgutil.find_loader`, which Python 3.14 removed.


def _restore_find_loader(module: Any) -> None:
    if not hasattr(pkgutil, "find_loader"):
        module.pkgutil = SimpleNamespace(find_loader=find_spec)


# Python 3.14 defaults to "forkserver", and MMEngine warns of it as if the user had chosen it.


def _fork_without_warning(setup_env: Any) -> None:
    if setup_env.mp.get_all_start_methods()[0] == "forkserver":
        warnings.filterwarnings("ignore", "Multi-processing start method `fork` .* `forkserver`")


# mmpretrain's BLIP code cannot be imported beside transformers 5.


def _turn_off_multimodal(dependency: Any) -> None:
    if dependency.WITH_MULTIMODAL and int(version("transformers").split(".")[0]) >= 5:
        dependency.WITH_MULTIMODAL = False


# MMEngine's checkpoints hold log buffers and arrays, which torch's safe loader does not know,
# and it reads those behind a URL with the loader that runs code. Torch checks no CRC.


def _load_checkpoints_safely(checkpoint: Any) -> None:
    import torch

    from oacbm_mm.models.migration import migrate

    def load_from_local(filename: str, map_location: Any = None) -> Any:
        refuse_damaged(path := os.path.expanduser(filename))
        with open(path, "rb") as file, _only_data(filename):
            saved = torch.load(file, map_location=map_location, weights_only=True)
            return migrate(_without_program(saved))

    def load_url(url: str, model_dir: str | None = None, **kwargs: Any) -> Any:
        folder = model_dir or os.path.join(torch.hub.get_dir(), "checkpoints")
        name = kwargs.get("file_name") or os.path.basename(urlparse(url).path)
        kwargs |= dict(weights_only=True, progress=kwargs.get("progress") and sys.stderr.isatty())
        with _only_data(url):
            saved = torch.hub.load_state_dict_from_url(url, folder, **kwargs)
        refuse_damaged(os.path.join(folder, name))
        return migrate(_without_program(saved))

    checkpoint.CheckpointLoader.register_scheme("", load_from_local, force=True)
    checkpoint.load_url = load_url


def _without_program(saved: Any) -> Any:
    """`Runner.resume` would run `meta["config"]`, a relic of MMCV 1, as Python."""
    if isinstance(saved, dict) and isinstance(saved.get("meta"), dict):
        saved["meta"].pop("config", None)
    return saved


@contextmanager
def _only_data(source: str) -> Iterator[None]:
    from torch.serialization import get_safe_globals, safe_globals

    known = get_safe_globals()  # Leaving the context forgets what it was given.
    try:
        with safe_globals([entry for entry in _allow_list() if entry not in known]):
            yield
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{source} is not a checkpoint of tensors and plain data, and was not loaded: "
            "anything else could run code. Give a .pth file that training wrote."
        ) from error
    except (RuntimeError, EOFError, LookupError, ValueError, OSError) as error:
        raise_if_shortage(error)
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # a seek past either end
            raise
        raise UserError(
            f"{source} is not a checkpoint, or is cut short or damaged. "
            "Give a .pth file that training wrote, or copy it again."
        ) from error


def _allow_list() -> list[Any]:
    import numpy as np
    from mmengine.logging import HistoryBuffer

    rebuild_array, rebuild_scalar = np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]
    return [
        HistoryBuffer,
        (_history_statistic, "builtins.getattr"),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bhilqBHILQefdU"},
        rebuild_array,
        rebuild_scalar,
        (rebuild_array, "numpy.core.multiarray._reconstruct"),  # as numpy 1 named them
        (rebuild_scalar, "numpy.core.multiarray.scalar"),
    ]


def _history_statistic(owner: object, name: str) -> Any:
    """Stands for `getattr`, through which a HistoryBuffer pickles its four statistics."""
    from mmengine.logging import HistoryBuffer

    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise pickle.UnpicklingError(f"getattr of {name!r} is not allowed")
    return getattr(HistoryBuffer, name)


# MMEngine resolves `mmseg::` bases with pkg_resources, which setuptools no longer has.


def _find_packages_with_importlib(config: Any) -> None:
    if find_spec("pkg_resources") is None:
        config.is_installed = lambda package: _package_folder(package) is not None
        config.get_installed_path = _package_folder


def _package_folder(package: str) -> str | None:
    from mmengine.config.utils import MODULE2PACKAGE

    modules = {distribution: module for module, distribution in MODULE2PACKAGE.items()}
    spec = find_spec(modules.get(package, package))
    return os.path.dirname(spec.origin) if spec and spec.origin else None


# mmcv pulls in the desktop build of OpenCV, which needs libGL.


class MissingLibraryError(UserError, ImportError):
    """OpenCV needs a system library that this machine lacks."""


class _OpenCVFinder:
    """Adds the fix to the error, whichever package is the first to import cv2."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "cv2" else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            try:
                execute(module)
            except ImportError as error:
                library, found, _ = str(error).partition(": cannot open shared object file")
                if not found:
                    raise
                raise MissingLibraryError(
                    f"OpenCV's desktop build needs {library}, which this machine lacks. Run: "
                    "pip install --force-reinstall --no-deps opencv-python-headless"
                ) from None

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
