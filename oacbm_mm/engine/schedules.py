"""Resuming on the schedule that the config now asks for, where MMEngine restores the old one."""

import warnings
from collections.abc import Callable
from typing import Any

from mmengine.optim import OptimWrapperDict
from mmengine.runner import EpochBasedTrainLoop, Runner


def resume_on_schedule(runner: Runner, resume: Callable[[], None]) -> None:
    """Call `resume`, and keep its weights and momenta but not its rates or its schedule.

    The schedulers are stepped to the resumed epoch, so the rate is that of a run that had this
    config from the start. With the config unchanged, that is exactly the saved rate.
    """
    settings = [{k: v for k, v in group.items() if k != "params"} for group in _groups(runner)]
    schedulers = _schedulers(runner)
    fresh = [scheduler.state_dict() for scheduler in schedulers]
    resume()
    _count_steps(runner)
    if any(getattr(scheduler, "need_val_args", False) for scheduler in schedulers):
        # These follow past scores, which cannot be replayed. Their cuts apply to the new rate.
        for group, wanted in zip(_groups(runner), settings, strict=True):
            cut = group["lr"] / (group.get("initial_lr") or 1)
            group.update(wanted, lr=wanted["initial_lr"] * cut)
        for scheduler, state in zip(schedulers, fresh, strict=True):
            scheduler.end = state["end"]
        return
    for group, wanted in zip(_groups(runner), settings, strict=True):
        group.update(wanted)
    for scheduler, state in zip(schedulers, fresh, strict=True):
        scheduler.load_state_dict(state)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the optimiser has not stepped yet.
        for step in range(1, runner.iter + 1):
            ends_epoch = runner.epoch > 0 and step % len(runner.train_dataloader) == 0
            for by_epoch in (False, True)[: 1 + ends_epoch]:
                for scheduler in (one for one in schedulers if one.by_epoch == by_epoch):
                    scheduler.step()


def _count_steps(runner: Runner) -> None:
    """Count past epochs at their present length, so that the last step is still `max_iters`."""
    if not isinstance(loop := runner.train_loop, EpochBasedTrainLoop):
        return
    steps, loop._iter = loop.iter, loop.epoch * len(loop.dataloader)
    if steps != loop.iter and loop.epoch >= loop.max_epochs:
        warnings.warn(
            "The data or the batch size has changed, but the resumed run has no epoch left. "
            "Raise train_cfg.max_epochs, or leave out --resume.",
            stacklevel=1,
        )


def _groups(runner: Runner) -> list[dict[str, Any]]:
    wrapper = runner.optim_wrapper
    wrappers = wrapper.values() if isinstance(wrapper, OptimWrapperDict) else [wrapper]
    return [group for one in wrappers for group in one.param_groups]


def _schedulers(runner: Runner) -> list[Any]:
    given = runner.param_schedulers or []
    return [one for some in given.values() for one in some] if isinstance(given, dict) else given
