"""A frozen tower in int8, run by OpenVINO."""

import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import cache_root, replacing

from .base import VisionTower

# On import, OpenVINO reports to its makers through this package, unless that cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
try:
    import openvino
except ImportError:
    raise UserError('Fast towers need OpenVINO. Run: pip install "oacbm-mm[fast]"') from None

# Each core installs a signal stack and frees it when dropped. With several, the process is left
# with a freed one, and its next signal is a crash.
_CORE = openvino.Core()
_VERSION = 1
_OUTPUTS = ("patches", "pooled")


class FastTower:
    """Runs a tower in int8. The first call at a size converts it, and the cache keeps that.

    Args:
        key: Identifies the tower's weights, and is fit for a file name.
    """

    def __init__(self, tower: VisionTower, key: str) -> None:
        self.tower, self.fingerprint = tower, f"int8-v{_VERSION}-{key}"
        self._queues: dict[tuple[int, ...], Any] = {}

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        # Each core takes photos of its own, unless there are too few to go round.
        threads = torch.get_num_threads()
        streams = max(n for n in range(1, threads + 1) if not (len(pixels) % n or threads % n))
        if (key := (*pixels.shape[-2:], threads, streams)) not in self._queues:
            self._queues[key] = self._compile(*key)
        queue, results = self._queues[key], {}

        def keep(request: Any, row: int) -> None:
            results[row] = [request.get_tensor(name).data.copy() for name in _OUTPUTS]

        queue.set_callback(keep)
        for row, photo in enumerate(pixels.float().cpu().contiguous().numpy()):
            queue.start_async([photo[None]], row)
        queue.wait_all()
        columns = zip(*(results[row] for row in range(len(pixels))), strict=True)
        return {
            name: torch.from_numpy(np.concatenate(column)).to(pixels.device)
            for name, column in zip(_OUTPUTS, columns, strict=True)
        }

    def _compile(self, height: int, width: int, threads: int, streams: int) -> Any:
        file = cache_root() / "graphs" / f"{self.fingerprint}-{width}x{height}.onnx"
        try:
            graph = _CORE.read_model(file)
        except RuntimeError:  # It is missing or damaged.
            with replacing(file) as temporary:
                temporary.write_bytes(self._convert(height, width))
            graph = _CORE.read_model(file)
        settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
        settings |= {"ENABLE_CPU_PINNING": False}
        # By default some CPUs would also drop what is left in float to 16 bits.
        settings |= {"INFERENCE_PRECISION_HINT": "f32"}
        return openvino.AsyncInferQueue(_CORE.compile_model(graph, "CPU", settings), streams)

    def _convert(self, height: int, width: int) -> bytes:
        from . import graphs

        print("Converting a tower to int8. This takes half a minute, once.", file=sys.stderr)
        images = graphs.synthetic_images(3, (width, height)) / np.float32(255)
        examples = images.transpose(0, 3, 1, 2)[:, None]
        example = torch.from_numpy(examples[0]).contiguous().to(self.tower.mean.device)
        model = graphs.to_onnx(self.tower, example, output_names=list(_OUTPUTS))
        graphs.quantise(model, list(np.ascontiguousarray(examples)))
        return model.SerializeToString()
