"""A checkpoint as one ONNX file. docs/speed.md describes it."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import compose, parser
from torch import Tensor, nn

from oacbm_mm.errors import UserError
from oacbm_mm.explain.explanation import UNTRAINED
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.vocabularies import Concepts
from oacbm_mm.io.outputs import output_file
from oacbm_mm.io.photos import resize_photo
from oacbm_mm.io.storage import PathLike, replacing
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.models.heads.base import rule_logits
from oacbm_mm.towers import graphs
from oacbm_mm.towers.int8 import quantise

FORMAT_VERSION = 1
TOLERANCE = 0.01
INT8_TOLERANCES = {
    "logits": 1.0,
    "scores": 0.05,
    "maps": 0.05,
    "object_mask": 0.05,
    "features": 0.3,
}
"""Of mean differences. Rounding moves some single values far more, as at a mask's edge."""

# Pillow's bicubic filter: along the width and then the height, each rounded to 8 bits.
_PREPROCESSING = """
<ir_version: 10, opset_import: ["" : {opset}]>
preprocessing (uint8[batch, height, width, 3] photos) => (float[batch, 3, {height}, {width}] out) {{
    low = Constant <value = float {{0}}> ()
    high = Constant <value = float {{255}}> ()
    width_alone = Constant <value = int64[1] {{{width}}}> ()
    height_alone = Constant <value = int64[1] {{{height}}}> ()
    planes = Transpose <perm = [0, 3, 1, 2]> (photos)
    floats = Cast <to = 1> (planes)
    kept = Shape <end = 3> (floats)
    first_size = Concat <axis = 0> (kept, width_alone)
    first = Resize <{filter}> (floats, , , first_size)
    clipped = Clip (first, low, high)
    narrow = Round (clipped)
    leading = Shape <end = 2> (floats)
    second_size = Concat <axis = 0> (leading, height_alone, width_alone)
    second = Resize <{filter}> (narrow, , , second_size)
    bounded = Clip (second, low, high)
    out = Round (bounded)
}}
"""
_FILTER = 'mode = "cubic", antialias = 1, cubic_coeff_a = -0.5, exclude_outside = 1'


class _Answers(nn.Module):
    """(B, 3, H, W) RGB in 0..255 to the file's outputs."""

    def __init__(self, inferencer: ConceptInferencer, int8: bool) -> None:
        super().__init__()
        self.model, self.readout, tree = inferencer.model, inferencer.head.readout, inferencer.tree
        self.model.set_vocabulary(tree)
        self.rule = inferencer.head.rule(tree) if tree.objects else None
        self.names = ["logits"] * bool(self.rule) + ["scores", "maps", "object_mask"]
        # Noise may show no object, so the rest would hide a fault of the towers. The file drops it.
        self.names += ["features"] * int8

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        one = self.model.extract_feat(pixels)
        answers: tuple[Tensor, ...] = (
            one.scores.under(self.readout),
            one.parts.maps,
            one.objects.masks[:, 0],
        )
        answers += (one.features.frozen,) * ("features" in self.names)
        return answers if self.rule is None else (rule_logits(self.rule, answers[0]), *answers)


@torch.no_grad()
def export(
    checkpoint: PathLike,
    out: PathLike,
    concepts: Concepts | None = None,
    options: Mapping[str, Any] | None = None,
    int8: bool = False,
    force: bool = False,
) -> dict[str, float]:
    """Write the file if it agrees with torch, and return each output's largest difference.

    `ConceptInferencer` describes `concepts` and `options`.

    Args:
        int8: Store and run the towers in int8. The differences are then means.
        force: Replace `out` even if it was changed, or is not ours.
    """
    if Path(out).is_dir() or Path(out).suffix != ".onnx":
        raise UserError(f"{out} cannot hold the export. Name a file that ends in .onnx.")
    if torch.__version__ < "2.7":  # It compares as a version.
        raise UserError(
            f"torch {torch.__version__} cannot export a model for any batch size. "
            "Upgrade it: pip install --upgrade torch torchvision."
        )
    with output_file(out, "export", force), replacing(out) as temporary:
        inferencer = ConceptInferencer(checkpoint, concepts, "cpu", options)
        answers, (width, height) = _Answers(inferencer, int8).eval(), inferencer.input_size
        if answers.rule and not answers.rule.trained:
            print(f"note: {UNTRAINED}", flush=True)
        model = _graph(answers, (width, height))
        if int8:
            quantise(
                model, [*graphs.synthetic_images(3, (width, height))[:, None]], within=".tower"
            )
        differences = _differences(model, answers, (width, height), np.mean if int8 else np.max)
        limits = INT8_TOLERANCES if int8 else dict.fromkeys(differences, TOLERANCE)
        if wrong := [name for name, value in differences.items() if not value <= limits[name]]:
            fix = "Leave out --int8" if int8 else "Upgrade torch, onnxscript and onnxruntime"
            raise UserError(
                f"The export's {wrong[0]} differ from torch's by {differences[wrong[0]]:.2g}, so "
                f"nothing was written. {fix}, and try again."
            )
        if int8:
            del model.graph.output[-1]
        onnx.helper.set_model_props(model, {"oacbm": json.dumps(_about(answers))})
        temporary.write_bytes(model.SerializeToString())
    return differences


def _pixels(photos: Any, size: tuple[int, int]) -> Tensor:
    return as_inputs([resize_photo(photo, size) for photo in photos])


def _graph(answers: _Answers, size: tuple[int, int]) -> onnx.ModelProto:
    example = _pixels(graphs.synthetic_images(2, size), size)
    answers(example)  # Encodes the text, which tracing cannot.
    model = graphs.to_onnx(
        answers,
        example,
        input_names=["pixels"],
        output_names=answers.names,
        dynamic_shapes=({0: torch.export.Dim("batch")},),
    )
    text = _PREPROCESSING.format(opset=graphs.OPSET, width=size[0], height=size[1], filter=_FILTER)
    before = compose.add_prefix(parser.parse_model(text), "before_", rename_inputs=False)
    before.graph.node[-1].output[0] = "pixels"
    nodes = [*before.graph.node, *model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.graph.input[0].CopyFrom(before.graph.input[0])
    return model


def _differences(
    model: onnx.ModelProto, answers: _Answers, size: tuple[int, int], summary: Callable[..., Any]
) -> dict[str, float]:
    """At another batch size than the traced one, and on a photo that needs resizing.

    Resizing may round a few pixels otherwise than Pillow, so there only the mean is compared.
    """
    runner, largest = graphs.session(model), dict.fromkeys(answers.names, 0.0)
    wide = (size[0] * 3 // 2, size[1] * 5 // 4)
    for photos, reduce in (
        (graphs.synthetic_images(3, size), summary),
        (graphs.synthetic_images(1, wide), np.mean),
    ):
        theirs, ours = runner.run(None, {"photos": photos}), answers(_pixels(photos, size))
        for name, one, other in zip(answers.names, theirs, ours, strict=True):
            largest[name] = float(np.maximum(largest[name], reduce(np.abs(one - other.numpy()))))
    return largest


def _about(answers: _Answers) -> dict[str, Any]:
    grounder, tree = answers.model.grounder, answers.model.tree
    return {
        "format_version": FORMAT_VERSION,
        "classes": list(answers.rule.classes) if answers.rule else [],
        "concepts": [concept._asdict() for concept in tree.concepts],
        "map_of": grounder.reader.queries(grounder.vocabulary(tree)).concept_to_query.tolist(),
        "readout": answers.readout,
        "trained": bool(answers.rule and answers.rule.trained),
        "weight": answers.rule.weight.tolist() if answers.rule else [],
        "bias": answers.rule.bias.tolist() if answers.rule else [],
    }
