"""A checkpoint as one ONNX file. docs/speed.md describes it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_sample_images
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.explain.explanation import UNTRAINED
from oacbm_mm.explain.exported import ExportedModel
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.vocabularies import Concepts
from oacbm_mm.io.depth import ValueRange
from oacbm_mm.io.frames import Size
from oacbm_mm.io.outputs import output_file
from oacbm_mm.io.photos import find_photos, read_photo, resize_photo
from oacbm_mm.io.storage import PathLike, replacing
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.towers import graphs
from oacbm_mm.towers.int8 import quantise
from oacbm_mm.towers.resizing import prepend_resizing

CHECKED_PHOTOS = 16
TOLERANCE = 0.005
FLAG_TOLERANCES = {"unknown": 0.0, "visible": 0.1}
"""Of the share that differ. A part that lies on its threshold may fall either way."""
INT8_TOLERANCES = {
    **dict.fromkeys(["scores", "maps", "object_mask", "evidence"], 0.05),
    **{"logits": 1.0, "familiarity": 0.2, "unknown": 0.5, "visible": 0.3, "features": 0.3},
}
"""Of mean differences. Rounding moves some single values far more, as at a mask's edge."""
_LONGEST_SIDE = 2048  # Of a photo that is checked.

Photos = NDArray[np.uint8]
"""(B, H, W, 3) RGB."""


@torch.no_grad()
def export(
    checkpoint: PathLike,
    out: PathLike,
    concepts: Concepts | None = None,
    options: Mapping[str, Any] | None = None,
    int8: bool = False,
    force: bool = False,
    photos: PathLike | None = None,
) -> dict[str, float]:
    """Write the file if it agrees with `explain`, and return each output's largest difference.

    For `unknown` and `visible` that is the share that differ. `ConceptInferencer` describes
    `concepts` and `options`.

    Args:
        int8: Store and run the towers in int8. The differences are then means.
        force: Replace `out` even if it was changed, or is not ours.
        photos: A photo, or a folder of which 16 are taken, to check the file on. By default
            scikit-learn's two sample photos.
    """
    if Path(out).is_dir() or Path(out).suffix != ".onnx":
        raise UserError(f"{out} cannot hold the export. Name a file that ends in .onnx.")
    if torch.__version__ < "2.7":  # It compares as a version.
        raise UserError(
            f"torch {torch.__version__} cannot export a model for any batch size. "
            "Upgrade it: pip install --upgrade torch torchvision."
        )
    with output_file(out, "export", force), replacing(out) as temporary:
        inferencer = ConceptInferencer(checkpoint, concepts, "cpu", options, crop=False)
        if inferencer.model.grounder.prunes(inferencer.tree):
            inferencer.model.grounder.keep_parts = None  # A graph maps every part.
        batches = _photos(photos, inferencer.value_range)
        # The photos may show no object, so the rest would hide a fault of the rounded towers.
        module, size = ExportedModel(inferencer, features=int8).eval(), inferencer.input_size
        if module.rule and not module.rule.trained:
            print(f"note: {UNTRAINED}", flush=True)
        model = _graph(module, size, int8)
        batches.append(graphs.synthetic_images(3, size))  # Not the batch size that was traced.
        differences = _check(model, module, inferencer, batches, int8)
        if int8:
            del model.graph.output[-1]
        onnx.helper.set_model_props(model, {"oacbm": json.dumps(module.metadata())})
        temporary.write_bytes(model.SerializeToString())
    return differences


def _photos(path: PathLike | None, value_range: ValueRange | None) -> list[Photos]:
    """Read each as a batch of its own. One of the default two is turned, to have a tall one."""
    if path is None:
        temple, flower = load_sample_images().images
        return [temple[None], np.rot90(flower).copy()[None]]
    if not (files := list(find_photos(path))):
        raise UserError(f"{path} holds no photo. Give a folder with JPEG, PNG or HEIC files.")
    count = min(len(files), CHECKED_PHOTOS)
    chosen = (files[number * len(files) // count] for number in range(count))
    return [np.array(read_photo(file, _LONGEST_SIDE, value_range).image)[None] for file in chosen]


def _pixels(photos: Photos, size: Size) -> Tensor:
    return as_inputs([resize_photo(photo, size) for photo in photos])


def _graph(module: ExportedModel, size: Size, int8: bool) -> onnx.ModelProto:
    examples = _pixels(graphs.synthetic_images(3, size), size)
    module(examples[:2])  # Encodes the text, which tracing cannot.
    model = graphs.to_onnx(
        module,
        examples[:2],
        input_names=["pixels"],
        output_names=module.names,
        dynamic_shapes=({0: torch.export.Dim("batch")},),
    )
    if int8:
        quantise(model, [*examples.numpy()[:, None]], within=".tower")
    prepend_resizing(model, size)
    return model


def _check(
    model: onnx.ModelProto,
    module: ExportedModel,
    inferencer: ConceptInferencer,
    batches: Sequence[Photos],
    int8: bool,
) -> dict[str, float]:
    """Sum up each output's differences from `explain`, and refuse any that is over its limit."""
    rows = list(_differences(graphs.session(model), module, inferencer, batches))
    limits = INT8_TOLERANCES if int8 else FLAG_TOLERANCES
    summary = {}
    for name in module.names:
        values = np.array([row[name] for row in rows])
        summary[name] = float(values.mean() if name in limits else values.max())
        if not summary[name] <= limits.get(name, TOLERANCE):
            fix = "Leave out --int8" if int8 else "Upgrade torch, onnxscript and onnxruntime"
            raise UserError(
                f"The export's {name} and explain's differ by {summary[name]:.2g}, so nothing was "
                f"written. {fix}, and try again."
            )
    return summary


def _differences(
    session: Any, module: ExportedModel, inferencer: ConceptInferencer, batches: Sequence[Photos]
) -> Iterator[dict[str, NDArray[np.float64]]]:
    """Yield each photo's absolute differences.

    That of a familiarity over 1 is relative, and a photo on the threshold may fall either way.
    """
    for photos in batches:
        outputs = session.run(module.names, {"photos": photos})
        explanations = inferencer.stream(list(photos), classify=module.rule is not None)
        for photo, explanation, *row in zip(photos, explanations, *outputs, strict=True):
            found = dict(zip(module.names, row, strict=True))
            wanted = module.expected(explanation, int(np.argmax(found.get("logits", 0))))
            if "features" in found:
                pixels = _pixels(photo[None], inferencer.input_size)
                wanted["features"] = module.model.grounder.encode(pixels).frozen[0].numpy()
            gaps = {x: np.abs(np.subtract(found[x], wanted[x], dtype=np.float64)) for x in found}
            if "familiarity" in gaps:
                gaps["familiarity"] /= (scale := max(1.0, abs(wanted["familiarity"])))
                if module.rule and (threshold := module.rule.threshold) is not None:
                    gaps["unknown"] *= abs(wanted["familiarity"] - threshold) > TOLERANCE * scale
            yield gaps
