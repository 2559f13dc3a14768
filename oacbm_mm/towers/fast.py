"""Frozen modules in int8, converted once and kept in the cache."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from oacbm_mm.io.storage import cache_root, replacing

from .base import VisionTower
from .runtimes import Graph

_VERSION = 2
_OUTPUTS = ("patches", "pooled")


def in_int8(module: nn.Module, name: str, examples: Callable[[], Sequence[Tensor]]) -> Graph:
    """Give the module's int8 form for inputs of one shape. Its first call converts it.

    Args:
        name: Identifies the module's weights and that shape, and is fit for a file name.
        examples: Gives a few inputs, which show the sizes of the module's channels.
    """

    def convert(file: Path) -> None:
        from . import graphs, int8  # They are slow to import.

        print("Converting a tower to int8. This takes half a minute, once.", file=sys.stderr)
        inputs = [one.contiguous() for one in examples()]
        model = graphs.to_onnx(module, inputs[0].to(next(module.parameters())))
        int8.quantise(model, [one.cpu().numpy() for one in inputs])
        with replacing(file) as temporary:
            temporary.write_bytes(model.SerializeToString())

    return Graph(cache_root() / "graphs" / f"int8-v{_VERSION}-{name}.onnx", convert)


class FastTower:
    """Runs a vision tower in int8, at any size.

    Args:
        key: Identifies the tower's weights, and is fit for a file name.
    """

    def __init__(self, tower: VisionTower, key: str) -> None:
        self.tower, self.key, self.fingerprint = tower, key, f"int8-v{_VERSION}-{key}"
        self._sizes: dict[tuple[int, int], Graph] = {}

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        if (size := (pixels.shape[3], pixels.shape[2])) not in self._sizes:
            name = f"{self.key}-{size[0]}x{size[1]}"
            self._sizes[size] = in_int8(self.tower, name, lambda: _stand_ins(size))
        return dict(zip(_OUTPUTS, self._sizes[size](pixels.split(1)), strict=True))


def _stand_ins(size: tuple[int, int]) -> Sequence[Tensor]:
    from .graphs import synthetic_images

    return (torch.from_numpy(synthetic_images(3, size)).permute(0, 3, 1, 2) / 255).split(1)
