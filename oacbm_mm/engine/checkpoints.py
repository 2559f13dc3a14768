"""Checkpoints that survive a kill at any moment."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmengine.dist import is_main_process
from mmengine.fileio import LocalBackend
from mmengine.hooks import CheckpointHook
from mmengine.runner import IterBasedTrainLoop, Runner

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import is_whole, replacing, write_text
from oacbm_mm.registry import register


@register("HOOKS")
class AtomicCheckpointHook(CheckpointHook):
    """MMEngine's CheckpointHook, with the same arguments, for a local or mounted folder.

    Every file appears whole or not at all, an old checkpoint goes only once its successor is in
    place, and a validation that a kill cut short is made up for on resume.
    """

    last_ckpt: str | None

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if not isinstance(self.file_backend, LocalBackend):
            raise UserError(
                f"AtomicCheckpointHook cannot rename files in {self.out_dir}. "
                "Set default_hooks.checkpoint.type=CheckpointHook."
            )
        self.file_backend: _LateRemover = _LateRemover()
        if _validation_is_owed(runner):
            self.last_ckpt = runner.message_hub.get_info("last_ckpt")
            runner.val_loop.run()

    def _save_checkpoint(self, runner: Runner) -> None:
        with self._removing_last():
            super()._save_checkpoint(runner)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        if not hasattr(self, "file_backend"):  # `runner.val()` alone has nothing to save.
            return
        for key in self.save_best or []:
            if key != "auto" and key not in metrics:
                raise UserError(
                    f"default_hooks.checkpoint.save_best is {key!r}, which validation does not "
                    f"report. Use one of {', '.join(metrics)}."
                )
        runner.message_hub.update_info("last_validated_iter", runner.iter)
        step = runner.epoch if self.by_epoch else runner.iter
        last, self.last_ckpt = self.last_ckpt, None  # Keeps the base class from saving it too.
        with self._removing_last():
            super().after_val_epoch(_AtomicSaver(runner, runner.work_dir), metrics)
            self.last_ckpt = last
            # The checkpoint to resume from must know of this validation, and of a new best.
            is_current = last and Path(last).name == self.filename_tmpl.format(step)
            if is_current or (last and self.file_backend.pending):
                meta = {"epoch": runner.epoch, "iter": runner.iter}
                self._save_checkpoint_with_step(runner, step, meta)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, Any]) -> None:
        with TemporaryDirectory() as scratch:  # For the base class's own `last_checkpoint`.
            super()._save_checkpoint_with_step(_AtomicSaver(runner, scratch), step, meta)
        if is_main_process():
            write_text(Path(runner.work_dir, "last_checkpoint"), str(self.last_ckpt))

    @contextmanager
    def _removing_last(self) -> Iterator[None]:
        self.file_backend.pending = []
        yield
        for path in self.file_backend.pending:
            # A run resumed into a new folder leaves the old run's files alone.
            if is_main_process() and path.is_relative_to(self.out_dir):
                path.unlink(missing_ok=True)


def latest_checkpoint(work_dir: Path) -> str | None:
    """Find the checkpoint to resume from: the last one, or else the latest whole one before it."""
    if not (pointer := work_dir / "last_checkpoint").is_file():
        return None
    text = pointer.read_bytes().decode(errors="replace").strip("\0 \r\n")
    if "://" in text:
        return text
    last = Path(text)
    if (work_dir / last.name).is_file() or not last.parent.is_dir():  # It may have been moved.
        last = work_dir / last.name
    if last.is_file() and is_whole(last):
        return str(last)
    if step := re.fullmatch(r"(.*?)(\d+)(\D*\.pth)", last.name):
        folder, limit = last.parent, float(step[2])
        pattern = rf"{re.escape(step[1])}(\d+){re.escape(step[3])}"
    else:  # The pointer itself is cut short.
        last, folder, limit, pattern = pointer, work_dir, math.inf, r"(?:epoch|iter)_(\d+)\.pth"
    found = filter(None, (re.fullmatch(pattern, file.name) for file in folder.iterdir()))
    earlier = sorted((int(one[1]), folder / one[0]) for one in found if int(one[1]) < limit)
    whole = next((file for _, file in reversed(earlier) if is_whole(file)), None)
    outcome = f"goes on from {whole.name}" if whole else "starts afresh"
    warnings.warn(f"{last} is missing or damaged, so training {outcome}.", stacklevel=1)
    return str(whole) if whole else None


def trained_checkpoint(runner: Runner) -> Path | None:
    """Find the best checkpoint of a run that has ended, or else its last."""
    info = runner.message_hub.runtime_info
    for key in (*(key for key in info if key.startswith("best_ckpt")), "last_ckpt"):
        if path := info.get(key):
            beside = Path(runner.work_dir, Path(path).name)
            for file in filter(Path.is_file, dict.fromkeys((Path(path), beside))):
                if is_whole(file):
                    return file
                warnings.warn(f"{file} is damaged, and is passed over.", stacklevel=1)
    return None


def _validation_is_owed(runner: Runner) -> bool:
    """Whether the run was resumed at a step whose validation had not finished."""
    loop = runner.train_loop
    by_iter = isinstance(loop, IterBasedTrainLoop)
    step, end = (loop.iter, loop.max_iters) if by_iter else (loop.epoch, loop.max_epochs)
    if step == 0 or runner.val_loop is None:
        return False
    loop._decide_current_val_interval()
    due = step >= loop.val_begin and (step % loop.val_interval == 0 or step == end)
    return due and runner.message_hub.get_info("last_validated_iter") != runner.iter


class _LateRemover(LocalBackend):
    """Notes the files to remove instead of removing them."""

    def __init__(self) -> None:
        self.pending: list[Path] = []

    def remove(self, filepath: str | Path) -> None:
        self.pending.append(Path(filepath))


class _AtomicSaver:
    """The runner, but for saving through a temporary file."""

    def __init__(self, runner: Runner, work_dir: str) -> None:
        self._runner, self.work_dir = runner, work_dir

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if is_main_process():
            with replacing(Path(out_dir, filename)) as temporary:
                self._runner.save_checkpoint(str(temporary.parent), temporary.name, *args, **kwargs)
