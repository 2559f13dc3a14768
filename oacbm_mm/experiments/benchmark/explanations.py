"""Timing whole explanations, from files to JSON, beside the bare towers and a ResNet-50."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from oacbm_mm.errors import DownloadError
from oacbm_mm.experiments.benchmark import black_box
from oacbm_mm.experiments.benchmark.timing import Job, interleaved, ratio
from oacbm_mm.explain.hardware import CPU_PHOTOS
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.inputs import read_picture
from oacbm_mm.io.frames import Size
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.blocks import as_inputs

CAMERA_SIZE = (4000, 3000)
_GPU_BATCHES = 8  # Enough that the first one's decoding, which nothing hides, counts little.


def read_inputs(files: Sequence[str], size: Size) -> Tensor:
    return as_inputs([read_picture(file, file, size).pixels for file in files])


def time_explanations(
    model: PathLike,
    files: Sequence[str],
    folder: Path | None,
    rounds: int,
    device: torch.device,
    frozen: bool,
) -> dict[str, Any]:
    """Give the `timings` and their ratios. The fast path and the ResNet-50 run only on a CPU.

    Args:
        folder: For temporary files. Without it, there are no large photos and no ResNet-50.
        frozen: Whether the towers can run in int8.
    """
    ways = {"eager": ConceptInferencer(model, device=device, crop=False)}
    eager, on_cpu = ways["eager"], device.type == "cpu"
    if not on_cpu:
        files = list(islice(cycle(files), _GPU_BATCHES * eager.batch_size()))
    elif frozen:
        ways["fast"] = ConceptInferencer(model, fast=True, crop=False)
        _explain(ways["fast"], files)  # Converts the towers, which is no part of its memory.
    sets = (
        {"given": files, "12mp": _enlarged(files, folder)}
        if on_cpu and folder
        else {"given": files}
    )
    jobs: dict[str, Job] = {
        f"explain/{way}/{name}": (partial(_explain, inferencer, some), len(some))
        for name, some in sets.items()
        for way, inferencer in ways.items()
    }
    jobs["explain/towers/given"] = _bare_towers(eager, files, device)
    if eager.model.proposer:
        jobs |= _with_proposer(model, files, device)
    rivals = _resnets(files, folder) if on_cpu and folder else {}
    times = interleaved(jobs | rivals, rounds, "Explanations", device)
    pairs = {
        "speed_over_towers/given": ("explain/towers/given", "explain/eager/given"),
        "proposer_over_eager/given": ("explain/proposer/given", "explain/eager/given"),
    }
    pairs |= {f"eager_over_fast/{x}": (f"explain/eager/{x}", f"explain/fast/{x}") for x in sets}
    pairs |= {f"{way}_over_{x}": (f"explain/{way}/given", x) for way, x in product(ways, rivals)}
    return {
        "timings": times,
        "explain_batch_size": eager.batch_size(),
        "explain_precision": str(eager.precision).removeprefix("torch."),
        **{key: ratio(times[a], times[b]) for key, (a, b) in pairs.items() if {a, b} <= {*times}},
    }


def differing_classes(
    model: PathLike, files: Sequence[str], device: torch.device
) -> dict[str, Any]:
    """Give the percentage of photos whose class on the device is not that on the CPU."""
    labels = []
    for place in (device, "cpu"):
        inferencer = ConceptInferencer(model, device=place, crop=False)
        if not inferencer.tree.objects:
            return {}
        labels.append(torch.tensor([one.label for one in inferencer.stream(files)]))
    return {f"classes_unlike_cpu/{len(files)}": 100 * labels[0].ne(labels[1]).float().mean().item()}


def _explain(inferencer: ConceptInferencer, files: Sequence[str]) -> None:
    for explanation in inferencer.stream(iter(files), classify=bool(inferencer.tree.objects)):
        explanation.to_json()


def _enlarged(files: Sequence[str], folder: Path) -> list[str]:
    """Save each photo as a camera's JPEG."""
    large = [str(folder / f"{number}.jpg") for number in range(len(files))]
    for file, target in zip(files, large, strict=True):
        photo = read_picture(file, file, (1, 1)).thumbnail
        photo.resize(CAMERA_SIZE, Image.Resampling.BICUBIC).save(target, quality=92)
    return large


def _bare_towers(inferencer: ConceptInferencer, files: Sequence[str], device: torch.device) -> Job:
    """Run them at the inferencer's batch size and precision, on pixels that are on the device."""
    batches = read_inputs(files, inferencer.input_size).to(device).split(inferencer.batch_size())
    half = inferencer.precision != torch.float32

    def run() -> None:
        with torch.autocast(device.type, inferencer.precision) if half else nullcontext():
            for batch in batches:
                inferencer.model.grounder.backbone(batch)

    return run, len(files)


def _with_proposer(model: PathLike, files: Sequence[str], device: torch.device) -> dict[str, Job]:
    inferencer = ConceptInferencer(model, device=device, crop=True)
    try:
        _explain(inferencer, files[:1])
    except DownloadError as error:
        warnings.warn(f"The proposer is not timed, since {error}", stacklevel=1)
        return {}
    return {"explain/proposer/given": (partial(_explain, inferencer, files), len(files))}


def _resnets(files: Sequence[str], folder: Path) -> dict[str, Job]:
    batches = (read_inputs(files, (black_box.SIDE,) * 2) / 255).split(CPU_PHOTOS)
    return {
        f"resnet50/{name}": (partial(lambda run: [*map(run, batches)], run), len(files))
        for name, run in black_box.ways(batches[0][:1], folder).items()
    }
