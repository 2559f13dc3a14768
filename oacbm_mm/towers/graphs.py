"""Torch modules as ONNX graphs, and those graphs in int8."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from PIL import Image
from torch import Tensor, nn

from oacbm_mm.errors import UserError

OPSET = 20
_MAX_BYTES = 1.9 * 2**30  # Protobuf's limit is 2 GiB.
# A product whose input gets this large makes a transformer's few huge tokens, and stays in float.
_HUGE = 256.0


def to_onnx(module: nn.Module, example: Tensor, **options: Any) -> onnx.ModelProto:
    """Export a module quietly, with attention in the plain form that runtimes fuse."""
    if sum(weight.nbytes for weight in module.parameters()) > _MAX_BYTES:
        raise UserError(
            "The weights are over the 2 GB that one ONNX file holds. Use smaller towers."
        )
    with torch.no_grad(), _quiet():
        program: Any = torch.onnx.export(
            module, (example,), dynamo=True, opset_version=OPSET, verbose=False, **options
        )
        model = program.model_proto
    # Torch guards each softmax against a fully masked row, and none of ours is.
    tests = {node.output[0] for node in model.graph.node if node.op_type == "IsNaN"}
    nodes = [node for node in model.graph.node if node.op_type != "IsNaN"]
    for node in nodes:
        del node.metadata_props[:]  # It holds this machine's paths.
        if node.op_type == "Where" and node.input[0] in tests:
            node.op_type, node.input[:] = "Identity", node.input[2:]
    _replace_nodes(model.graph, nodes)
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _replace_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    del graph.node[:]
    graph.node.extend(nodes)
    used = {name for node in nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def session(model: onnx.ModelProto) -> Any:
    """Open an ONNX Runtime session on the CPU, with the library's telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def synthetic_images(count: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Draw (count, H, W, 3) seeded stand-ins for photos of (width, height): four-scale noise."""
    rng = np.random.default_rng(0)

    def layer(cells: int) -> NDArray[np.float32]:
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        resampling = Image.Resampling.NEAREST if cells == 5 else Image.Resampling.BICUBIC
        return np.asarray(noise.resize(size, resampling), np.float32) - 128

    photos = [128 + 0.45 * sum(map(layer, (2, 5, 13, 40))) for _ in range(count)]
    return np.array(photos).clip(0, 255).astype(np.uint8)


def quantise(model: onnx.ModelProto, examples: Sequence[NDArray[np.float32]]) -> None:
    """Put the graph's products with weights in int8, with a scale for each token and each output.

    The examples only show which input channels are large or off centre. That hardly depends on the
    photo, and each token's own scale is found as the graph runs.
    """
    weights = {one.name: one for one in model.graph.initializer if len(one.dims) == 2}
    products = [n for n in model.graph.node if n.op_type == "MatMul" and n.input[1] in weights]
    inputs = _channel_statistics(
        model, list(dict.fromkeys(node.input[0] for node in products)), examples
    )
    outputs = {node.output[0] for node in products if node.input[0] in inputs}
    writer = _Int8Writer(model.graph)
    for node in model.graph.node:
        if node.output[0] in outputs:
            writer.product(
                node, numpy_helper.to_array(weights[node.input[1]]), *inputs[node.input[0]]
            )
        else:
            writer.nodes.append(node)
    _replace_nodes(model.graph, writer.nodes)


def _channel_statistics(
    model: onnx.ModelProto, names: list[str], examples: Sequence[NDArray[np.float32]]
) -> dict[str, tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """Measure each channel's centre and a divisor that evens out sizes. Skip huge values."""
    graph, count = model.graph, len(model.graph.output)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runner = session(model)
    del graph.output[count:]
    runs = [runner.run(names, {graph.input[0].name: example}) for example in examples]
    found = {}
    for name, *values in zip(names, *runs, strict=True):
        tokens = np.concatenate([one.reshape(-1, one.shape[-1]) for one in values])
        if np.abs(tokens).max() < _HUGE:
            centre = np.median(tokens, axis=0)
            sizes = np.abs(tokens - centre) + 1e-12
            typical = np.sqrt(np.square(sizes / sizes.max(axis=1, keepdims=True)).mean(axis=0))
            # As in SmoothQuant (Xiao et al. 2023). More than a fourth root harmed SigLIP.
            found[name] = centre, np.maximum(typical, np.median(typical)) ** 0.25
    return found


class _Int8Writer:
    """Collects nodes. Products are in the quantise-dequantise form, which runtimes fuse."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph, self.nodes = graph, list[onnx.NodeProto]()
        self._rounded: dict[str, tuple[str, str]] = {}

    def _add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name, names = f"int8_{len(self.nodes)}", []
        for number, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}_{number}")
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def product(self, node: onnx.NodeProto, weight: Any, centre: Any, divisor: Any) -> None:
        add, source = self._add, node.input[0]
        if source not in self._rounded:
            even = add("Mul", add("Sub", source, centre), 1 / divisor)
            top = add("ReduceMax", add("Abs", even), np.array([-1]))
            top, grid = add("Max", top, np.float32(1e-12)), (np.float32(1 / 127), np.uint8(128))
            rounded = add("QuantizeLinear", add("Div", even, top), *grid)
            self._rounded[source] = add("DequantizeLinear", rounded, *grid), top
        tokens, top = self._rounded[source]
        scaled = weight * divisor[:, None]
        # CPUs without VNNI add neighbouring products in 16 bits, so a pair must fit in 8 too.
        pairs = scaled[: len(scaled) - 1 : 2] + scaled[1::2]
        step = np.abs(np.concatenate([scaled, pairs])).max(axis=0).clip(min=1e-12) / 127
        whole = np.round(scaled / step).astype(np.int8)
        weights = add("DequantizeLinear", whole, step, np.zeros_like(whole[0]), axis=1)
        add("Add", add("Mul", add("MatMul", tokens, weights), top), centre @ weight)
        self.nodes[-1].output[0] = node.output[0]
