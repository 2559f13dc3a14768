"""Train and score a config. `oacbm train`, `oacbm test` and `tools/` all come here."""

import copy
import io
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import barrier, broadcast_object_list, is_main_process
from mmengine.runner import Runner

from oacbm_mm.engine import build_runner
from oacbm_mm.engine.checkpoints import latest_checkpoint, trained_checkpoint
from oacbm_mm.engine.configs import load_config, plain_errors
from oacbm_mm.engine.progress_hook import TimeLeftHook
from oacbm_mm.engine.scored_config import config_for
from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import Outputs, locked_folder
from oacbm_mm.io.storage import PathLike, write_json
from oacbm_mm.models.checkpoints import read_saved
from oacbm_mm.shipped import is_shipped, model_path

__all__ = ["load_config", "test", "train"]

_TRAIN = ("train_dataloader", "train_cfg", "optim_wrapper")
_VAL = ("val_dataloader", "val_cfg", "val_evaluator")
_TEST = ("test_dataloader", "test_cfg", "test_evaluator")
_RESULTS = ("metrics.json", "concepts.json", "per_concept.csv")
_RANK_VARIABLES = {"pytorch": "RANK", "slurm": "SLURM_PROCID", "mpi": "OMPI_COMM_WORLD_RANK"}


def train(
    cfg: Config,
    *,
    work_dir: PathLike | None = None,
    resume: bool | PathLike = False,
    amp: bool = False,
    validate: bool = True,
    auto_scale_lr: bool = False,
    launcher: str | None = None,
) -> Path:
    """Train, and return the best checkpoint, or else the last. `cfg` is left as it was.

    Args:
        work_dir: By default the config's `work_dir`, or else `work_dirs/<config name>`.
        resume: A checkpoint to go on from, or True for the latest in `work_dir` if there is one.
        amp: Mixed precision: float16 on a GPU, bfloat16 on a CPU.
    """
    cfg = _prepared(cfg, work_dir, launcher, needs=_TRAIN, drops=_TEST + (() if validate else _VAL))
    if amp:
        _use_amp(cfg)
    if auto_scale_lr:
        if "base_batch_size" not in (cfg.get("auto_scale_lr") or {}):
            raise UserError(
                "--auto-scale-lr needs the batch size that the learning rate was chosen for. "
                "Add --cfg-options auto_scale_lr.base_batch_size=N."
            )
        cfg.auto_scale_lr.enable = True
    with _locked(cfg, cfg.work_dir), plain_errors(cfg):
        _choose_start(cfg, resume)
        runner = build_runner(cfg)
        runner.register_hook(TimeLeftHook())
        runner.train()
    # Only the first process writes it, and the others can get here before it has.
    saved = [trained_checkpoint(runner) if is_main_process() else None]
    broadcast_object_list(saved)
    barrier()  # A process that exits straight after a broadcast can abort in gloo's threads.
    if saved[0] is None:
        raise UserError("Training saved no checkpoint. Set default_hooks.checkpoint in the config.")
    return saved[0]


def test(
    cfg: Config,
    checkpoint: PathLike | None = None,
    *,
    out: PathLike | None = None,
    show_dir: PathLike | None = None,
    show: bool = False,
    wait_time: float = 2.0,
    work_dir: PathLike | None = None,
    amp: bool = False,
    tta: bool = False,
    launcher: str | None = None,
    force: bool = False,
) -> dict[str, float]:
    """Score a checkpoint on `test_dataloader`, and return the metrics. No other split is read.

    Args:
        checkpoint: A file, a URL or a shipped model. None if the config sets `training_free`.
        out: A folder for `metrics.json`, `concepts.json` and the predicted label maps.
        show_dir: A folder for overlays. With `show` they are displayed, each for `wait_time` s.
        tta: Average each prediction with that of the mirrored photo.
        force: Replace the scores in `out` even if they were changed, or are not ours.
    """
    drops = (*_TRAIN, *_VAL, "param_scheduler")
    cfg = _prepared(cfg, work_dir, launcher, needs=_TEST, drops=drops)
    cfg = _with_weights(cfg, checkpoint)
    if amp:
        cfg.test_cfg.fp16 = True
    if tta:
        cfg.model.flip_tta = True
    if show or show_dir is not None:
        _draw(cfg, show, show_dir, wait_time)
    outputs = Outputs(out or ".", "test", () if out is None else _RESULTS, force)
    outputs.check()
    if out is not None:
        _save_label_maps(cfg.test_evaluator, str(out))
    # Not `work_dir`: scoring adds only a log to it, and may run beside the training.
    with _locked(cfg, out, show_dir), outputs.guard(), plain_errors(cfg):
        runner = build_runner(cfg)
        if checkpoint is None:
            runner.model.init_weights()
        metrics = _scores(runner.test())
        barrier()  # As in `train`: MMEngine's last step is to broadcast the metrics.
        if out is not None and is_main_process():
            _write_results(runner, metrics, Path(out))
            outputs.remove_stale(*_RESULTS)
    return metrics


test.__test__ = False  # type: ignore[attr-defined]  # Keeps pytest from collecting it.


def train_quietly(cfg: Config, work_dir: Path) -> Path:
    """Train or resume, showing progress in place of the log."""
    with redirect_stdout(io.StringIO()):
        fitted = cfg.train_cfg.get("type") == "FittingLoop"  # That shows its own progress.
        return train(cfg if fitted else with_progress(cfg), work_dir=work_dir, resume=True)


def with_progress(cfg: Config) -> Config:
    cfg = copy.deepcopy(cfg)
    cfg.custom_hooks = [*cfg.get("custom_hooks", ()), dict(type="ProgressBarHook")]
    return cfg


def _prepared(
    cfg: Config,
    work_dir: PathLike | None,
    launcher: str | None,
    needs: tuple[str, ...],
    drops: tuple[str, ...],
) -> Config:
    if missing := [key for key in ("model", *needs) if cfg.get(key) is None]:
        raise UserError(
            f"{cfg.filename or 'The config'} sets no {', '.join(missing)}, which this run needs. "
            "Give a whole config, such as those at the top of configs/."
        )
    cfg = copy.deepcopy(cfg)
    default = Path("work_dirs", Path(cfg.filename or "run").stem)
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or default)
    cfg.launcher = launcher or cfg.get("launcher", "none")
    for key in drops:
        cfg[key] = None
    return cfg


@contextmanager
def _locked(cfg: Config, *folders: PathLike | None) -> Iterator[None]:
    """Lock each folder once, in the first process. The others wait for it as they start."""
    rank = os.environ.get(_RANK_VARIABLES.get(cfg.launcher, ""), "0")
    distinct = {Path(folder).resolve(): folder for folder in folders if folder is not None}
    with ExitStack() as stack:
        if rank == "0" and is_main_process():
            for folder in distinct.values():
                stack.enter_context(locked_folder(folder))
        yield


def _use_amp(cfg: Config) -> None:
    kind = cfg.optim_wrapper.get("type", "OptimWrapper")
    if kind == "OptimWrapper":
        on_cpu = get_device() == "cpu"
        cfg.optim_wrapper.type = "BFloat16OptimWrapper" if on_cpu else "AmpOptimWrapper"
    elif kind not in ("AmpOptimWrapper", "BFloat16OptimWrapper"):
        raise UserError(f"--amp cannot replace the config's {kind}. Leave --amp out.")


def _choose_start(cfg: Config, resume: bool | PathLike) -> None:
    """Set `resume` and `load_from`, having checked the checkpoint that they name."""
    if not isinstance(resume, bool):
        cfg.resume, cfg.load_from = True, str(resume)
    elif resume or (cfg.get("resume") and not cfg.get("load_from")):
        latest = latest_checkpoint(Path(cfg.work_dir))
        cfg.resume = bool(latest)
        if latest:
            cfg.load_from = latest
    if cfg.get("load_from"):
        saved = _read_checkpoint(cfg.load_from)
        if cfg.get("resume") and "migrated_from" in saved.get("meta", {}):
            raise UserError(
                f"{cfg.load_from} is from an older release, whose training cannot be resumed. "
                "Start from it with load_from."
            )
        if cfg.get("resume") and not {"meta", "message_hub", "optimizer"} <= saved.keys():
            raise UserError(
                f"{cfg.load_from} holds weights but no optimiser state, so it cannot be resumed. "
                "Resume an epoch_N.pth or iter_N.pth, or start from it with load_from."
            )


def _with_weights(cfg: Config, checkpoint: PathLike | None) -> Config:
    cfg.resume, cfg.load_from = False, None
    if checkpoint is not None:
        cfg.load_from = str(model_path(checkpoint) if is_shipped(checkpoint) else checkpoint)
        return config_for(cfg, _read_checkpoint(cfg.load_from), cfg.load_from)
    if not cfg.get("training_free"):
        raise UserError(
            f"{cfg.filename or 'The config'} has weights to train, and no checkpoint was given. "
            "Name a .pth file after the config."
        )
    return cfg


def _read_checkpoint(source: str) -> Mapping[str, Any]:
    saved = read_saved(source)
    weights = saved.get("state_dict", saved) if isinstance(saved, Mapping) else None
    if not isinstance(weights, Mapping) or not any(map(torch.is_tensor, weights.values())):
        raise UserError(f"{source} holds no model weights. Give a .pth file that training wrote.")
    return saved


def _draw(cfg: Config, show: bool, show_dir: PathLike | None, wait_time: float) -> None:
    hooks = cfg.setdefault("default_hooks", {})
    ours = {"type": "ConceptVisualizationHook"}
    given = hooks.get("visualization") or {}
    cfg.default_hooks["visualization"] = {
        **(given if given.get("type") == ours["type"] else ours),
        "draw": True,
        "show": show,
        "wait_time": wait_time,
        "out_dir": None if show_dir is None else str(show_dir),
    }


def _save_label_maps(evaluator: Any, folder: str) -> None:
    if isinstance(evaluator, list | tuple):
        for metric in evaluator:
            _save_label_maps(metric, folder)
    elif evaluator.get("type", "Evaluator") == "Evaluator":
        _save_label_maps(evaluator["metrics"], folder)
    elif evaluator.get("type") == "HIoUMetric":
        evaluator["output_dir"] = folder


def _scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {
        key: float(value)
        for key, value in metrics.items()
        if key not in ("time", "data_time") and isinstance(value, Real) and math.isfinite(value)
    }


def _write_results(runner: Runner, metrics: dict[str, float], out: Path) -> None:
    write_json(out / "metrics.json", metrics)
    tree = getattr(runner.test_dataloader.dataset, "tree", None)
    tree = tree or getattr(runner.model, "tree", None)  # mmpretrain's own readers have none.
    if tree is not None:
        write_json(out / "concepts.json", [concept._asdict() for concept in tree.concepts])
