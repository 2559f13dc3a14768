"""State whose size follows a vocabulary, and so is not kntensors when a module is built."""

import json
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn


class Resizable(nn.Module):
    """A module whose own parameters and buffers take the shapes of those that it loads.

    The Parameter objects stay the same, so an optimiser that holds them still does.
    """

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        tensors = chain(self.named_parameters(recurse=False), self.named_buffers(recurse=False))
        for name, tensor in tensors:
            if prefix + name in state_dict:
                tensor.data = tensor.new_zeros(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class Fitted(Resizable):
    """State that is empty until it is fitted.

    A subclass keeps `meta`, plain data that is None while it is empty.
    """

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        self.meta = JsonBuffer()
        for name in buffers:
            self.register_buffer(name, torch.empty(0))

    @property
    def is_fitted(self) -> bool:
        return self.meta.value is not None

    def store(self, meta: Any, **buffers: Tensor) -> None:
        self.meta.set(meta)
        for name, values in buffers.items():
            setattr(self, name, values.float().contiguous().to(self.meta.data.device))

    def clear(self) -> None:
        self.store(None, **{name: torch.empty(0) for name, _ in self.named_buffers(recurse=False)})


class JsonBuffer(Resizable):
    """Plain data, `value`, that travels in a state dict, as a tensor of JSON bytes."""

    data: Tensor

    def __init__(self, value: Any = None) -> None:
        super().__init__()
        self.register_buffer("data", torch.empty(0, dtype=torch.uint8))
        self.set(value)

    def set(self, value: Any) -> None:
        encoded = bytearray(json.dumps(value).encode())
        self.data = torch.frombuffer(encoded, dtype=torch.uint8).to(self.data.device)
        self._decode()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self._decode()

    def _decode(self) -> None:
        self.value = json.loads(self.data.cpu().numpy().tobytes())
