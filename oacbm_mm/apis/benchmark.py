"""What an explanation costs beside the towers, and a ResNet-50. docs/speed.md has the method."""

import copy
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import MODELS
from torch import Tensor

from oacbm_mm import shipped
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.shapes import draw_dataset
from oacbm_mm.engine.building import build_quietly
from oacbm_mm.engine.configs import load_config
from oacbm_mm.engine.devices import Device, chosen_device
from oacbm_mm.errors import UserError
from oacbm_mm.experiments.benchmark.cost_plot import write_cost_plot
from oacbm_mm.experiments.benchmark.distractors import with_distractors
from oacbm_mm.experiments.benchmark.explanations import (
    differing_classes,
    read_inputs,
    time_explanations,
)
from oacbm_mm.experiments.benchmark.timing import Job, interleaved, ratio
from oacbm_mm.explain.inputs import named_sources
from oacbm_mm.io.outputs import output_folder
from oacbm_mm.io.storage import PathLike, write_json
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.towers.runtimes import fast_runtime

__all__ = ["benchmark"]

FORMAT_VERSION = 1
SIZES = {1_000: 200, 10_000: 1_000}
"""The concepts, and their parts, of the vocabularies beside the model's own."""
BATCH = 8
JOINT_LIMIT = 1_000
COMPARED = 400
"""The most photos whose classes on another device are compared with the CPU's."""


@torch.no_grad()
def benchmark(
    out: PathLike,
    *,
    model: PathLike = shipped.GROUNDER,
    photos: PathLike | None = None,
    rounds: int = 5,
    joint: bool = True,
    fast: bool = True,
    force: bool = False,
    device: Device = None,
) -> dict[str, Any]:
    """Write `benchmark.json` and `benchmark.png` in `out`, and return what the former holds.

    Args:
        photos: A folder, of which eight photos are used. By default they are drawn.
        joint: Also time the paper-size neck, which takes most of the time and memory.
        fast: Also time whole explanations and, on a CPU, the fast path and a ResNet-50.
        force: Replace those files even if they were changed, or are not ours.
        device: By default a GPU, if there is one.
    """
    if rounds < 1:
        raise UserError(f"--rounds is {rounds}. Give 1 or more.")
    with output_folder(out, "benchmark", ["benchmark.json", "benchmark.png"], force):
        results = _measure(model, photos, rounds, joint, fast, chosen_device(device))
        write_json(Path(out, "benchmark.json"), results)
        write_cost_plot(results["timings"], Path(out, "benchmark.png"))
    return results


def _measure(
    model: PathLike,
    photos: PathLike | None,
    rounds: int,
    joint: bool,
    fast: bool,
    device: torch.device,
) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        photos = photos or draw_dataset(Path(folder, "drawn"), BATCH, BATCH, 320) / "images"
        names = [name for name, _ in named_sources(photos)]
        files, (ours, about) = _spaced(names, BATCH), load_model(shipped.model_path(model))
        results = _vocabularies(ours, about, files, rounds, joint, device)
        del ours
        if fast:
            frozen = not about["model"]["grounder"]["backbone"].get("tuned_blocks")
            whole = time_explanations(model, files, Path(folder), rounds, device, frozen)
            results = {**results, **whole, "timings": results["timings"] | whole["timings"]}
        if fast and device.type != "cpu":
            results |= differing_classes(model, _spaced(names, min(len(names), COMPARED)), device)
    return {
        "format_version": FORMAT_VERSION,
        "machine": platform.machine(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else str(device),
        "torch": str(torch.__version__),
        "threads": torch.get_num_threads(),
        "precision": "float32",
        "fast_runtime": fast_runtime(),
        **dict(sorted(results.items())),
    }


def _spaced(names: Sequence[str], count: int) -> list[str]:
    """Take this many, evenly spaced, and repeated if there are fewer."""
    return [names[number * len(names) // count] for number in range(count)]


def _vocabularies(
    ours: ConceptModel,
    about: Mapping[str, Any],
    files: Sequence[str],
    rounds: int,
    joint: bool,
    device: torch.device,
) -> dict[str, Any]:
    inputs = read_inputs(files, tuple(about["preprocessing"]["size"])).to(device)
    sizes = [one for one in SIZES.items() if ours.grounder.reader.prunable or one[0] <= JOINT_LIMIT]
    if isinstance(ours.grounder, DistilledGrounder):  # It takes no other vocabulary.
        sizes, joint = [], False
    grown = (with_distractors(ours.grounder, ours.tree, *counts) for counts in sizes)
    trees = {len(tree.concepts): tree for tree in (ours.tree, *grown)}
    paper = _paper_size(ours, about).to(device) if joint else None
    ours.to(device)
    jobs: dict[str, Job] = {}
    for batch in (BATCH, 1):
        jobs[f"towers/batch{batch}"] = partial(ours.grounder.backbone, inputs[:batch]), batch
        for count, tree in trees.items():
            jobs[f"ours/{count}/batch{batch}"] = _predicting(ours, tree, inputs[:batch]), batch
    small = [count for count in trees if paper and count <= JOINT_LIMIT]
    for count in small:
        jobs[f"joint/{count}/batch1"] = _predicting(paper, trees[count], inputs[:1]), 1
    times = interleaved(jobs, rounds, "Vocabularies", device)
    results: dict[str, Any] = {"timings": times}
    for count in trees:
        for key, batch in (("ratio", BATCH), ("ratio_batch1", 1)):
            pair = times[f"ours/{count}/batch{batch}"], times[f"towers/batch{batch}"]
            results[f"{key}/{count}"] = ratio(*pair)
    for count in small:
        pair = times[f"joint/{count}/batch1"], times[f"ours/{count}/batch1"]
        results[f"joint_over_ours/{count}"] = ratio(*pair)
    return results


def _predicting(model: Any, tree: ConceptTree, inputs: Tensor) -> Callable[[], Any]:
    def predict() -> Any:
        model.set_vocabulary(tree)
        return model.predict(inputs)

    return predict


def _paper_size(ours: ConceptModel, about: Mapping[str, Any]) -> ConceptModel:
    """The very same towers and text under the paper's mask head and neck, with random weights."""
    config = copy.deepcopy(about["model"])
    paper = load_config("oacbm_mm::_base_/models/oacbm_paper.py").model.grounder
    config["grounder"] |= {key: paper[key] for key in ("adapter", "mask_head", "neck")}
    config["grounder"]["attributes"] = None
    model = build_quietly(MODELS, Config({"default_scope": about["scope"]}), config)
    model.grounder.backbone, model.grounder.text = ours.grounder.backbone, ours.grounder.text
    return model.eval()
