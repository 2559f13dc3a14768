"""The time that training has left, and progress in place of MMEngine's log."""

from collections import deque
from statistics import fmean, median
from time import monotonic
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from oacbm_mm.io.cache import TensorCache
from oacbm_mm.io.progress import Progress
from oacbm_mm.registry import register


class TimeLeftHook(Hook):
    """Replaces MMEngine's `eta`, which takes every epoch to be as slow as the first.

    The time that recent steps spent filling the feature cache counts only until this epoch ends.
    """

    def before_train(self, runner: Runner) -> None:
        self._steps: deque[tuple[float, float]] = deque(maxlen=20)  # Seconds of work, of filling.
        self._last: tuple[float, float] | None = None

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        last, self._last = self._last, (monotonic(), TensorCache.seconds_filling)
        eta = 0.0
        if last is not None:  # The first step loads the towers, and tells nothing.
            filling = self._last[1] - last[1]
            self._steps.append((self._last[0] - last[0] - filling, filling))
            work, fills = zip(*self._steps, strict=True)
            left = runner.max_iters - runner.iter - 1
            in_epoch = min(left, -(runner.iter + 1) % len(runner.train_dataloader))
            eta = median(work) * left + fmean(fills) * in_epoch
        runner.message_hub.update_info("eta", eta)


@register("HOOKS")
class ProgressBarHook(Hook):
    """Shows the progress of all of training, or of scoring, on stderr."""

    priority = "LOW"  # After the time left is known.

    def before_train(self, runner: Runner) -> None:
        self.progress = Progress("Training", runner.max_iters, " steps", runner.iter)

    def before_test(self, runner: Runner) -> None:
        self.progress = Progress("Scoring", len(runner.test_dataloader), " batches")

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        loss = runner.message_hub.get_scalar("train/loss").mean(20)
        note = f"epoch {runner.epoch + 1}/{runner.max_epochs}, loss {loss:.3f}"
        self.progress.update(note, runner.message_hub.get_info("eta"))

    def after_test_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        self.progress.update()

    def after_run(self, runner: Runner) -> None:
        self.progress.close()
