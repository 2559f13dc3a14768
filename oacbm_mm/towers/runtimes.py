"""Running an ONNX file on the CPU, with each core on inputs of its own."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_Run = Callable[[Sequence[NDArray[Any]]], list[list[NDArray[Any]]]]
"""Maps each of some inputs to the graph's outputs."""


def fast_runtime() -> str:
    """Name the runtime whose int8 suits this CPU. OpenVINO's is slower than float under AVX2."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "openvino" if wide and find_spec("openvino") else "onnxruntime"


def thread_count() -> int:
    """Give torch's, which follows `OMP_NUM_THREADS`, but no more than a container's quota."""
    return min(torch.get_num_threads(), _usable_cores())


@cache
def _usable_cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


class Graph:
    """An ONNX file with one input, in the `fast_runtime`, on `thread_count` threads.

    Args:
        write: Writes the file, if it is missing or damaged.
    """

    def __init__(self, file: Path, write: Callable[[Path], None] | None = None) -> None:
        self.file, self.write = file, write
        self._runs: dict[tuple[int, int], _Run] = {}

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Give each of the graph's outputs, joined over the inputs."""
        # Each core takes inputs of its own, unless there are too few to go round.
        threads = thread_count()
        streams = max(n for n in range(1, threads + 1) if not (len(inputs) % n or threads % n))
        if (threads, streams) not in self._runs:
            self._runs[threads, streams] = self._open(threads, streams)
        rows = self._runs[threads, streams]([x.float().cpu().contiguous().numpy() for x in inputs])
        columns = map(np.concatenate, zip(*rows, strict=True))
        return [torch.from_numpy(column).to(inputs[0].device) for column in columns]

    def _open(self, threads: int, streams: int) -> _Run:
        load = _openvino if fast_runtime() == "openvino" else _onnxruntime
        if self.write:
            with suppress(Exception):  # The runtimes' errors share no base.
                return load(self.file, threads, streams)
            self.write(self.file)
        return load(self.file, threads, streams)


def import_onnxruntime(module: str = "onnxruntime") -> Any:
    """Import ONNX Runtime, or a part of it, with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_module(module)


def onnx_session(model: Path | bytes, threads: int | None = None) -> Any:
    """Open an ONNX Runtime session on the CPU, by default on `thread_count` threads."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads or thread_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Torch runs next.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _onnxruntime(file: Path, threads: int, streams: int) -> _Run:
    session = onnx_session(file, threads - streams + 1)  # A calling thread works too.
    name, callers = session.get_inputs()[0].name, ThreadPoolExecutor(streams)
    return lambda inputs: list(callers.map(lambda one: session.run(None, {name: one}), inputs))


@cache
def _openvino_core() -> Any:
    """Each core installs a signal stack and frees it when dropped.

    With several, the process is left with a freed one, and its next signal is a crash.
    """
    # On import, OpenVINO reports to its makers through this package, if it can be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino.Core()


def _openvino(file: Path, threads: int, streams: int) -> _Run:
    settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    settings |= {"ENABLE_CPU_PINNING": False}
    # By default some CPUs would also drop what is left in float to 16 bits.
    settings |= {"INFERENCE_PRECISION_HINT": "f32"}
    # Compiling takes seconds. OpenVINO keeps the result, and replaces it if it is damaged.
    settings |= {"CACHE_DIR": str(file.parent)}
    core = _openvino_core()
    from openvino import AsyncInferQueue

    queue = AsyncInferQueue(core.compile_model(file, "CPU", settings), streams)

    def run(inputs: Sequence[NDArray[Any]]) -> list[list[NDArray[Any]]]:
        results = {}

        def keep(request: Any, row: int) -> None:
            results[row] = [tensor.data.copy() for tensor in request.output_tensors]

        queue.set_callback(keep)
        for row, one in enumerate(inputs):
            queue.start_async([one], row)
        queue.wait_all()
        return [results[row] for row in range(len(inputs))]

    return run
