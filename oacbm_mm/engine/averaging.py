"""MMEngine's and MMPretrain's `EMAHook`, on models whose state changes size as they train."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from mmengine.hooks import EMAHook
from mmengine.registry import MODELS
from mmengine.runner import Runner
from torch import nn


class _Trained(nn.Module):
    """A model's trained parameters and batch statistics, shared with it and under their names."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.requires_grad:
                self._parameters[name] = parameter
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            self._buffers.update(module._buffers)
        self._modules.update({name: _Trained(child) for name, child in module.named_children()})


def _hooks(runner: Runner) -> list[EMAHook]:
    return [hook for hook in runner.hooks if isinstance(hook, EMAHook)]


def average_only_trained(runner: Runner) -> None:
    """Narrow each hook's copy of the model, once the tree has given the model its sizes.

    The hook copies all of a model as the run begins, and expects no tensor to change its shape.
    """
    for hook in _hooks(runner):
        if isinstance(hook.src_model, _Trained):
            continue
        loaded = hook.ema_model.state_dict() if runner._has_loaded else {}
        hook.src_model = _Trained(hook.src_model)
        hook.ema_model = MODELS.build(hook.ema_cfg, default_args=dict(model=hook.src_model))
        for name, values in hook.ema_model.state_dict().items():
            if name in loaded and loaded[name].shape == values.shape:
                values.copy_(loaded[name])


@contextmanager
def averaged_weights(runner: Runner) -> Iterator[None]:
    """Give the model the weights that are scored and saved, to fit its other stages on those."""
    with ExitStack() as stack:
        for hook in _hooks(runner):
            stack.enter_context(_swapped(hook))
        yield


@contextmanager
def _swapped(hook: EMAHook) -> Iterator[None]:
    model, averages = hook.src_model.state_dict(keep_vars=True), hook.ema_model.module
    averages = averages.state_dict(keep_vars=True)
    own = {name: values.data.clone() for name, values in model.items()}
    for name, values in model.items():
        values.data.copy_(averages[name].data)
    yield
    for name, values in model.items():
        if torch.equal(values.data, averages[name].data.to(values.device)):
            values.data.copy_(own[name])
        else:  # Fitting set it, so both copies take that.
            averages[name].data = values.data.to(averages[name].device, copy=True)
