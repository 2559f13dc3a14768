"""A stand-in for a GPU, which computes on the CPU and raises where CUDA would.

Importing this makes it the process's default device for good, so it needs a process of its own:

    python -m pytest -p tests.second_device tests/explain

It shows tensors that are mixed or not fetched, and counts the waits for the device. It shows
nothing of a GPU's speed, memory, kernels or half precision.
"""

import copy
import sys
import traceback

import torch
from mmengine.device import utils as mmengine_devices
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

NAME = "second"
aten = torch.ops.aten

copies = []
"""For each time that values, or a size, were brought to the host, our function that did it."""

_INDEX = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, *_):
        return torch.get_rng_state()

    def set_rng_state(self, state, *_):
        torch.set_rng_state(state)


backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
DEVICE = torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    """Says that it is on the device, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, *args, **(kwargs or {}))

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, values):
        torch.Tensor.data.__set__(self, values)
        self.host = values.host

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.host!r})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update(copy.deepcopy({**vars(self), "host": None}) | {"host": twin.host})
        return memo.setdefault(id(self), twin)


def _check(function, args, kwargs):
    """CUDA takes a CPU's scalars and indices, and no other tensor or generator of the CPU's."""
    if function.overloadpacket is aten.copy_:
        return
    if function.overloadpacket in _INDEX:
        if not isinstance(args[0], OnDevice):
            raise RuntimeError(f"{function}: a tensor on the CPU is indexed from the device.")
        args = (args[0], *args[2:])
    written = args[0] if function._schema.is_mutable else None
    for one in tree_leaves((args, kwargs)):
        on_cpu = isinstance(one, torch.Tensor) and not isinstance(one, OnDevice)
        if isinstance(one, torch.Generator) or (on_cpu and (one.ndim or one is written)):
            raise RuntimeError(f"{function}: expected all tensors to be on the same device.")


def _waits(function, args):
    if function.overloadpacket is aten.index:
        return any(isinstance(x, OnDevice) and x.dtype == torch.bool for x in args[1])
    if function.overloadpacket is aten.copy_:
        return not isinstance(args[0], OnDevice)
    return not _WAITS.isdisjoint(function.tags)


def _run(function, *args, **kwargs):
    leaves = kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cpu"
    _check(function, args, kwargs)
    if _waits(function, args) or (leaves and function is aten._to_copy.default):
        names = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        copies.append(next((x.co_name for x in names if "oacbm_mm" in x.co_filename), ""))
    given = {}

    def unwrap(one):
        if isinstance(one, torch.Tensor):
            host = one.host if isinstance(one, OnDevice) else one
            given[id(host)] = one
            return host
        return torch.device("cpu") if isinstance(one, torch.device) else one

    def wrap(one):
        if leaves or not isinstance(one, torch.Tensor):
            return one
        if not (function._schema.is_mutable and id(one) in given):
            return OnDevice(one)
        if (written := given[id(one)]).shape != one.shape or written.stride() != one.stride():
            written.data = OnDevice(one)
        return written

    with torch.autocast("cpu", enabled=False):
        return tree_map(wrap, function(*tree_map(unwrap, args), **tree_map(unwrap, kwargs)))


_library = torch.library.Library("_", "IMPL")
_library.fallback(_run, "PrivateUse1")  # For what makes a tensor from none, such as `empty`.
# `torch.tensor` copies with Python's dispatch switched off.
_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_copy_from", lambda source, to, *_: _run(aten.copy_.default, to, source), "PrivateUse1")
# A checkpoint that is mapped to the device stays on the CPU, from where `load_state_dict` copies.
torch.serialization.register_package(
    0, lambda _: None, lambda storage, place: storage if place.startswith(NAME) else None
)
mmengine_devices.DEVICE = NAME
