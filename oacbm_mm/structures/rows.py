"""Indexing and concatenation for dataclasses of tensors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

R = TypeVar("R", bound="Rows")


class Rows:
    """A dataclass whose fields are None, or hold one row an object."""

    shared: ClassVar[tuple[str, ...]] = ()
    """The fields that are the same for all objects."""

    def __getitem__(self: R, rows: Tensor | slice) -> R:
        return _map([self], lambda values: values[0][rows])

    def cpu(self: R) -> R:
        shared = {name: getattr(self, name).cpu() for name in self.shared}
        return _map([self], lambda values: values[0].cpu(), **shared)

    @classmethod
    def cat(cls: type[R], batches: Sequence[R]) -> R:
        def join(values: list[Any]) -> Any:
            return values[0].cat(values) if isinstance(values[0], Rows) else torch.cat(values)

        return _map(batches, join)


def _map(batches: Sequence[Any], function: Callable[[list[Any]], Any], **fields: Any) -> Any:
    for name, value in vars(batches[0]).items():
        if value is not None and name not in batches[0].shared:
            fields[name] = function([getattr(batch, name) for batch in batches])
    return replace(batches[0], **fields)
