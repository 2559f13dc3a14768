"""Builds the Runner so that mistakes show early, and so that several CPU processes can train."""

import os
import textwrap
import uuid
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed
from mmengine.optim import BaseOptimWrapper
from mmengine.registry import DATASETS, DefaultScope
from mmengine.runner import Runner, set_random_seed

from oacbm_mm.engine.schedules import resume_on_schedule
from oacbm_mm.errors import UserError

_MISFIT = "The model and loaded state dict do not match exactly"
_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def build_runner(cfg: Config) -> Runner:
    """Build a Runner, reading the data sets before the model is built or downloaded.

    Changes `cfg`. Every data loader in it is built, so set those that the run has no use for
    to None.
    """
    _name_run(cfg)
    _suit_machine(cfg)
    if cfg.get("launcher", "none") != "none":
        _prepare_processes(cfg)
    datasets = _build_datasets(cfg)
    runner = _CheckedRunner.from_cfg(cfg)
    for key, dataset in datasets.items():
        # The runner deep-copies this entry before building it; a function is not copied.
        getattr(runner, f"_{key}")["dataset"] = {"type": lambda built=dataset: built}
    return runner


def _name_run(cfg: Config) -> None:
    """Name the run afresh: MMEngine keeps logs, scores and visualizers in globals by name."""
    tag = uuid.uuid4().hex[:6]
    cfg.experiment_name = f"{cfg.get('experiment_name') or Path(cfg.filename or 'run').stem}_{tag}"
    default = {"type": "Visualizer", "vis_backends": [{"type": "LocalVisBackend"}]}
    cfg.visualizer = {**(cfg.get("visualizer") or default), "name": f"visualizer_{tag}"}


def _suit_machine(cfg: Config) -> None:
    """Drop the settings of workers where there are none, and refuse what needs a missing GPU."""
    for loader in filter(None, map(cfg.get, _LOADERS)):
        if not loader.get("num_workers"):
            for key in (
                "persistent_workers",
                "prefetch_factor",
                "multiprocessing_context",
                "timeout",
            ):
                loader.pop(key, None)
    kind = (cfg.get("optim_wrapper") or {}).get("type")
    if kind in ("AmpOptimWrapper", "ApexOptimWrapper") and get_device() == "cpu":
        raise UserError(
            f"{cfg.filename or 'The config'}: {kind} needs a GPU, and none was found. Set "
            "optim_wrapper.type=OptimWrapper without its settings, and add --amp for bfloat16."
        )


def _prepare_processes(cfg: Config) -> None:
    if cfg.launcher == "pytorch" and "RANK" not in os.environ:
        raise UserError(
            "--launcher pytorch found no RANK in the environment. "
            "Start the run with tools/dist_train.sh, tools/dist_test.sh or torchrun."
        )
    if get_device() != "cpu":
        return
    if cfg.launcher != "pytorch":
        raise UserError(
            f"--launcher {cfg.launcher} needs GPUs, and none was found. "
            "On CPUs, start the run with tools/dist_train.sh or tools/dist_test.sh."
        )
    if not is_distributed():  # MMEngine's own start-up selects a CUDA device.
        torch.distributed.init_process_group("gloo")
    cfg.model_wrapper_cfg = {
        "type": "MMDistributedDataParallel",
        "broadcast_buffers": False,
        "find_unused_parameters": cfg.get("find_unused_parameters", False),
        **(cfg.get("model_wrapper_cfg") or {}),
        "device_ids": None,
    }


def _build_datasets(cfg: Config) -> dict[str, Any]:
    if (seed := cfg.get("randomness", {}).get("seed")) is not None:
        set_random_seed(seed)
    datasets = {}
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        for key in _LOADERS:
            if cfg.get(key) is None:
                continue
            datasets[key] = DATASETS.build(cfg[key].dataset)
            if len(datasets[key]) == 0:
                raise UserError(f"{key}.dataset has no samples. Check its data_root and split.")
    return datasets


class _CheckedRunner(Runner):
    """The standard Runner, but for three checks and how it resumes."""

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        resume = partial(super().resume, filename, *args, **kwargs)
        if isinstance(self.optim_wrapper, BaseOptimWrapper):  # Only training builds it.
            resume_on_schedule(self, resume)
        else:
            resume()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> Any:
        """Weights that do not fit are an error, unless the config sets `partial_load = True`."""
        kwargs.setdefault("strict", not self.cfg.get("partial_load", False))
        try:
            return super().load_checkpoint(filename, *args, **kwargs)
        except RuntimeError as error:
            if not str(error).startswith(_MISFIT):
                raise
            found = textwrap.shorten(str(error).removeprefix(_MISFIT), 300)
            raise UserError(
                f"{filename} does not fit the config's model ({found}). Use the config that it "
                "was trained with, or set partial_load=True to load only the weights that fit."
            ) from error

    def wrap_model(self, model_wrapper_cfg: Any, model: torch.nn.Module) -> torch.nn.Module:
        """Scoring shares no gradients, and DDP refuses a model with nothing to train."""
        if self.distributed and self._train_loop is None:
            return model.to(get_device())
        return super().wrap_model(model_wrapper_cfg, model)

    def dump_config(self) -> None:
        """Overwrite neither a user's own file nor, when scoring, the training run's copy."""
        source, folder = Path(self.cfg.filename or "run.py"), Path(self.work_dir).resolve()
        if self._train_loop is None or source.resolve().parent == folder or self.rank:
            return
        # Each run leaves the same text beside its log, which tells an earlier copy.
        copies = (file.read_bytes() for file in folder.glob("*/vis_data/config.py"))
        if (target := folder / source.name).is_file() and target.read_bytes() not in copies:
            warnings.warn(f"{target} is left as it is. The log has this config.", stacklevel=1)
        else:
            super().dump_config()
