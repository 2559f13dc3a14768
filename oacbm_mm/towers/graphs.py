"""Torch modules as ONNX graphs."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from PIL import Image
from torch import Tensor, nn

from oacbm_mm.errors import UserError

from .runtimes import onnx_session

OPSET = 20
_MAX_BYTES = 1.9 * 2**30  # Protobuf's limit is 2 GiB.


def to_onnx(module: nn.Module, example: Tensor, **options: Any) -> onnx.ModelProto:
    """Export a module quietly, with attention in the plain form that runtimes fuse."""
    if sum(weight.nbytes for weight in module.parameters()) > _MAX_BYTES:
        raise UserError(
            "The weights are over the 2 GB that one ONNX file holds. Use smaller towers."
        )
    with torch.no_grad(), quiet():
        program: Any = torch.onnx.export(
            module,
            (example,),
            dynamo=True,
            opset_version=OPSET,
            verbose=False,
            optimize=True,
            **options,
        )
        model = program.model_proto
    # Torch masks each attention, and guards it against a fully masked row. Ours need neither.
    nodes = list(model.graph.node)
    tests = {node.output[0] for node in nodes if node.op_type == "IsNaN"}
    constants = (one for one in model.graph.initializer if len(one.dims) > 1)
    zeros = {one.name for one in constants if not numpy_helper.to_array(one).any()}
    attended = {node.input[0] for node in nodes if node.op_type == "Softmax"}
    for node in nodes:
        if node.op_type == "MatMul":  # `int8.quantise` tells by this which module it is of.
            notes = {note.key: note.value for note in node.metadata_props}
            node.doc_string = notes.get("pkg.torch.onnx.name_scopes", "")
        del node.metadata_props[:]  # It holds this machine's paths.
        if node.op_type == "Where" and node.input[0] in tests:
            node.op_type, node.input[:] = "Identity", node.input[2:]
        if node.op_type == "Add" and node.input[1] in zeros and node.output[0] in attended:
            node.op_type, node.input[:] = "Identity", node.input[:1]
    replace_nodes(model.graph, nodes)
    return model


@contextmanager
def quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def replace_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """Give the graph these nodes, less those and the weights that no output needs."""
    used, needed = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if used.intersection(node.output):
            needed.append(node)
            used.update(node.input)
    del graph.node[:]
    graph.node.extend(reversed(needed))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]


def session(model: onnx.ModelProto) -> Any:
    return onnx_session(model.SerializeToString())


def synthetic_images(count: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Draw (count, H, W, 3) seeded stand-ins for photos of (width, height): four-scale noise."""
    rng = np.random.default_rng(0)

    def layer(cells: int) -> NDArray[np.float32]:
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        resampling = Image.Resampling.NEAREST if cells == 5 else Image.Resampling.BICUBIC
        return np.asarray(noise.resize(size, resampling), np.float32) - 128

    photos = [128 + 0.45 * sum(map(layer, (2, 5, 13, 40))) for _ in range(count)]
    return np.array(photos).clip(0, 255).astype(np.uint8)
