"""ONNX graphs in int8."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .graphs import quiet, replace_nodes, session
from .runtimes import import_onnxruntime

# A product whose input gets this large makes a transformer's few huge tokens, and stays in float.
_HUGE = 256.0

Floats = NDArray[np.float32]


def quantise(model: onnx.ModelProto, examples: Sequence[NDArray[Any]], within: str = "") -> None:
    """Put the graph's products with weights in int8, with a scale for each token and each output.

    The examples only show which input channels are large or off centre. That hardly depends on the
    photo, and each token's own scale is found as the graph runs.

    Args:
        within: Leave the products of modules whose name lacks this.
    """
    writer = _Int8Writer(model.graph)
    products = [
        node
        for node in model.graph.node
        if node.op_type == "MatMul" and within in node.doc_string
        if writer.constant(node.input[1], axes=2) is not None
    ]
    names = list(dict.fromkeys(node.input[0] for node in products))
    inputs = _channel_statistics(model, names, examples)
    outputs = {node.output[0] for node in products if node.input[0] in inputs}
    for node in model.graph.node:
        if node.output[0] in outputs:
            writer.product(node, *inputs[node.input[0]])
        elif node.output[0] not in writer.absorbed:
            writer.nodes.append(node)
    replace_nodes(model.graph, writer.nodes)


def _channel_statistics(
    model: onnx.ModelProto, names: list[str], examples: Sequence[NDArray[Any]]
) -> dict[str, tuple[Floats, Floats]]:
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
    """Collects nodes. Products are in the quantise-dequantise form, which runtimes fuse.

    ONNX Runtime makes a pass over memory for each scale and offset, so they are folded together.

    Attributes:
        absorbed: The outputs of the nodes that a product has taken in.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph, self.nodes, self.absorbed = graph, list[onnx.NodeProto](), set[str]()
        self._constants = {one.name: one for one in graph.initializer}
        self._makers = {node.output[0]: node for node in graph.node}
        self._readers: dict[str, list[Any]] = {one.name: [None] for one in graph.output}
        for node in graph.node:
            for name in node.input:
                self._readers.setdefault(name, []).append(node)
        self._rounded: dict[str, tuple[str, str]] = {}

    def constant(self, name: str, axes: int = 1) -> Any:
        """Give the values of that name, if they are constant and have this many axes."""
        one = self._constants.get(name)
        return numpy_helper.to_array(one) if one and len(one.dims) == axes else None

    def _add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        name, names = f"int8_{len(self.nodes)}", []
        for number, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{name}_{number}")
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def _evened(self, source: str, centre: Floats, divisor: Floats) -> str:
        """Give `(source - centre) / divisor`. After a layer norm, that takes no further step."""
        norm = self._makers.get(source)
        if norm and norm.op_type == "LayerNormalization" and len(norm.input) == 3:
            scale, bias = map(self.constant, norm.input[1:])
            if scale is not None and bias is not None:
                settings = {one.name: helper.get_attribute_value(one) for one in norm.attribute}
                affine = scale / divisor, (bias - centre) / divisor
                return self._add(norm.op_type, norm.input[0], *affine, **settings)
        return self._add("Mul", self._add("Sub", source, centre), 1 / divisor)

    def _absorb(self, output: str, weight: Floats) -> tuple[str, Floats, Floats]:
        """Take in the constant scales and offsets that follow. Returns the output, weight, bias."""
        bias = np.zeros_like(weight[0])
        while len(readers := self._readers[output]) == 1 and (node := readers[0]):
            values = self.constant(node.input[-1]) if node.op_type in ("Add", "Mul") else None
            if values is None:
                break
            is_scale = node.op_type == "Mul"
            weight, bias = (weight * values, bias * values) if is_scale else (weight, bias + values)
            self.absorbed.add(output := node.output[0])
        return output, weight, bias

    def product(self, node: onnx.NodeProto, centre: Floats, divisor: Floats) -> None:
        add, source = self._add, node.input[0]
        output, weight, bias = self._absorb(node.output[0], self.constant(node.input[1], axes=2))
        if source not in self._rounded:
            even = self._evened(source, centre, divisor)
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
        add("Add", add("Mul", add("MatMul", tokens, weights), top), centre @ weight + bias)
        self.nodes[-1].output[0] = output


def quantise_convolutions(source: Path, out: Path, example: Floats) -> None:
    """Write a convolutional net in int8, by ONNX Runtime's own static method."""
    library = import_onnxruntime("onnxruntime.quantization")
    feeds = iter([{onnx.load(source).graph.input[0].name: example}])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    with quiet():
        unsigned = library.QuantType.QUInt8
        library.quantize_static(source, out, reader, per_channel=True, activation_type=unsigned)
