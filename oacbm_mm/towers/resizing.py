"""`resize_photo` as an ONNX graph, to the last bit.

ONNX's own Resize rounds some hundred pixels of a photo otherwise, which moves scores by 0.002.
"""

import numpy as np
import onnx
from onnx import parser

from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import resize_photo

# Pillow filters one axis at a time, and clips each result to 8 bits. From version 13 the height
# goes first if it loses over twice what the width does. That order alone moves scores by 0.02.
_GRAPH = """
resizing (uint8[batch, height, width, 3] photos) => (float[batch, 3, {height}, {width}] pixels)
<
    double zero = {{0}}, double half = {{0.5}}, double one = {{1}}, double two = {{2}},
    double three = {{3}}, double white = {{255}}, double unit = {{4194304}}, int64[1] last = {{1}},
    double new_height = {{{height}}}, double new_width = {{{width}}}, bool may = {{{tall_first}}},
    int64 height_axis = {{1}}, int64 width_axis = {{2}}
>
{{
    shape = Shape (photos)
    sides = Cast <to = 11> (shape)
    {weights}
    width_columns = Transpose (width_weights)
    lost_height = Sub (old_height, new_height)
    lost_width = Sub (old_width, new_width)
    doubled = Mul (lost_width, two)
    bound = Max (doubled, zero)
    tall = Greater (lost_height, bound)
    height_first = And (tall, may)
    planes = Transpose <perm = [0, 3, 1, 2]> (photos)
    exact = Cast <to = 11> (planes)
    resized = If (height_first) <
        then_branch = by_height () => (double[?, 3, ?, ?] b) {{ {by_height} }},
        else_branch = by_width () => (double[?, 3, ?, ?] d) {{ {by_width} }}
    >
    pixels = Cast <to = 1> (resized)
}}
"""
# The (new, old) bicubic weights of an axis, in Pillow's 22 bits. In doubles their sums are exact.
# At a distance d, twice the filter is (1 - d)(2 + 2d - 3d²) up to 1, and (1 - d)(2 - d)² up to 2.
_WEIGHTS = """
    old_{x} = Gather (sides, {x}_axis)
    {x}_scale = Div (old_{x}, new_{x})
    {x}_spread = Max ({x}_scale, one)
    {x}_olds = Range (half, old_{x}, one)
    {x}_news = Range (half, new_{x}, one)
    {x}_centres = Mul ({x}_news, {x}_scale)
    {x}_column = Unsqueeze ({x}_centres, last)
    {x}_offsets = Sub ({x}_olds, {x}_column)
    {x}_scaled = Div ({x}_offsets, {x}_spread)
    {x}_distances = Abs ({x}_scaled)
    {x}_d = Min ({x}_distances, two)
    {x}_tripled = Mul ({x}_d, three)
    {x}_slope = Sub (two, {x}_tripled)
    {x}_curve = Mul ({x}_slope, {x}_d)
    {x}_inner = Add ({x}_curve, two)
    {x}_rest = Sub (two, {x}_d)
    {x}_outer = Mul ({x}_rest, {x}_rest)
    {x}_is_near = Less ({x}_d, one)
    {x}_piece = Where ({x}_is_near, {x}_inner, {x}_outer)
    {x}_root = Sub (one, {x}_d)
    {x}_filter = Mul ({x}_piece, {x}_root)
    {x}_total = ReduceSum ({x}_filter, last)
    {x}_shares = Div ({x}_filter, {x}_total)
    {x}_units = Mul ({x}_shares, unit)
    {x}_whole = Round ({x}_units)
    {x}_weights = Div ({x}_whole, unit)
"""
_PASS = """
    {out}_sums = MatMul ({factors})
    {out}_raised = Add ({out}_sums, half)
    {out}_whole = Floor ({out}_raised)
    {out} = Clip ({out}_whole, zero, white)
"""


def _resizing_graph(size: Size) -> onnx.GraphProto:
    """Turn (B, H, W, 3) uint8 `photos` of any size into (B, 3, height, width) float `pixels`."""

    def passes(**factors: str) -> str:
        return "".join(_PASS.format(out=out, factors=pair) for out, pair in factors.items())

    text = _GRAPH.format(
        width=size[0],
        height=size[1],
        tall_first=int(_resizes_tall_first()),
        weights="".join(_WEIGHTS.format(x=axis) for axis in ("height", "width")),
        by_height=passes(a="height_weights, exact", b="a, width_columns"),
        by_width=passes(c="exact, width_columns", d="height_weights, c"),
    )
    return parser.parse_graph(text)


def prepend_resizing(model: onnx.ModelProto, size: Size) -> None:
    """Have a model whose input is `pixels` of this (width, height) take `photos` instead."""
    before = _resizing_graph(size)
    _prefix_names(before)
    nodes = [*before.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(before.initializer)
    model.graph.input[0].CopyFrom(before.input[0])


def _prefix_names(graph: onnx.GraphProto) -> None:
    """Keep them apart from a model's. `onnx.compose` misses those that a branch takes in."""

    def renamed(name: str) -> str:
        return name if name in ("photos", "pixels") else f"resizing_{name}"

    for value in (*graph.initializer, *graph.output):
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prefix_names(attribute.g)


def _resizes_tall_first() -> bool:
    tall = np.random.default_rng(0).integers(0, 256, (24, 6, 3), dtype=np.uint8)
    width_first = resize_photo(resize_photo(tall, (8, 24)), (8, 8))
    return not np.array_equal(resize_photo(tall, (8, 8)), width_first)
