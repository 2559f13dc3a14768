"""The device that a model runs on."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from mmengine.device import get_device
from mmengine.device import utils as mmengine_devices

from oacbm_mm.errors import UserError

Device = str | torch.device | None

_in_use: list[torch.device] = []  # Not a context variable: `teach` fits in a thread.


def chosen_device(name: Device = None) -> torch.device:
    """Check the named device. By default it is that of `using_device`, or a GPU if there is one.

    Apple's `mps` has never been run, so it is no default.
    """
    if name is None:
        name = _in_use[-1] if _in_use else "cpu" if get_device() == "mps" else get_device()
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0][:120]
        raise UserError(
            f"The device {name!r} cannot be used ({cause}). Give cpu, or a GPU such as cuda:0."
        ) from None
    return device


@contextmanager
def using_device(name: Device) -> Iterator[None]:
    """Make it the process's default, also for MMEngine's Runner, which takes no device."""
    device, before = chosen_device(name), mmengine_devices.DEVICE
    _in_use.append(device)
    mmengine_devices.DEVICE = device.type
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    finally:
        mmengine_devices.DEVICE = before
        _in_use.pop()
