"""A progress bar in place of MMEngine's log."""

import sys
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from oacbm_mm.registry import register


def _bar(title: str, total: int, done: int = 0) -> tqdm:
    pace = 0.5 if sys.stderr.isatty() else 20  # In a file, the updates pile up.
    return tqdm(desc=title, total=total, initial=done, unit=" steps", mininterval=pace, miniters=1)


@register("HOOKS")
class ProgressBarHook(Hook):
    """One bar on stderr for all of training, and one for scoring."""

    def before_train(self, runner: Runner) -> None:
        self.bar = _bar("Training", runner.max_iters, runner.iter)

    def before_test(self, runner: Runner) -> None:
        self.bar = _bar("Scoring", len(runner.test_dataloader))

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        loss = runner.message_hub.get_scalar("train/loss").mean(20)
        note = f"epoch {runner.epoch + 1}/{runner.max_epochs}, loss {loss:.3f}"
        self.bar.set_postfix_str(note, refresh=False)
        self.bar.update()

    def after_test_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        self.bar.update()

    def after_run(self, runner: Runner) -> None:
        self.bar.close()
