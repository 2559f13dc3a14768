"""What an explanation costs beside the towers, and a ResNet-50. docs/speed.md has the method."""

import copy
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import MODELS
from PIL import Image
from torch import Tensor

from oacbm_mm import shipped
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.shapes import draw_dataset
from oacbm_mm.engine.building import build_quietly
from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError
from oacbm_mm.experiments.benchmark import black_box
from oacbm_mm.experiments.benchmark.cost_plot import write_cost_plot
from oacbm_mm.experiments.benchmark.distractors import with_distractors
from oacbm_mm.experiments.benchmark.timing import Job, interleaved, ratio
from oacbm_mm.explain.inferencer import BATCH_PHOTOS, ConceptInferencer
from oacbm_mm.explain.inputs import named_sources, read_picture
from oacbm_mm.io.frames import Size
from oacbm_mm.io.outputs import output_folder
from oacbm_mm.io.storage import PathLike, write_json
from oacbm_mm.layers.blocks import as_inputs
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
CAMERA_SIZE = (4000, 3000)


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
) -> dict[str, Any]:
    """Write `benchmark.json` and `benchmark.png` in `out`, and return what the former holds.

    Args:
        photos: A folder, of which eight photos are used. By default they are drawn.
        joint: Also time the paper-size neck, which takes most of the time and memory.
        fast: Also time whole explanations with and without the fast path, and a ResNet-50.
        force: Replace those files even if they were changed, or are not ours.
    """
    if rounds < 1:
        raise UserError(f"--rounds is {rounds}. Give 1 or more.")
    with output_folder(out, "benchmark", ["benchmark.json", "benchmark.png"], force):
        results = _measure(model, photos, rounds, joint, fast)
        write_json(Path(out, "benchmark.json"), results)
        write_cost_plot(results["timings"], Path(out, "benchmark.png"))
    return results


def _measure(
    model: PathLike, photos: PathLike | None, rounds: int, joint: bool, fast: bool
) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        files = _eight(photos or draw_dataset(Path(folder, "drawn"), BATCH, BATCH, 320) / "images")
        ours, about = load_model(shipped.model_path(model))
        results = _vocabularies(ours, about, files, rounds, joint)
        del ours
        frozen = not about["model"]["grounder"]["backbone"].get("tuned_blocks")
        if fast and frozen:
            whole = _end_to_end(model, files, Path(folder), rounds)
            results = {**results, **whole, "timings": results["timings"] | whole["timings"]}
    return {
        "format_version": FORMAT_VERSION,
        "machine": platform.machine(),
        "torch": str(torch.__version__),
        "threads": torch.get_num_threads(),
        "precision": "float32",
        "fast_runtime": fast_runtime(),
        **dict(sorted(results.items())),
    }


def _eight(folder: PathLike) -> list[str]:
    """Evenly spaced, and repeated if there are fewer."""
    names = [name for name, _ in named_sources(folder)]
    return [names[number * len(names) // BATCH] for number in range(BATCH)]


def _inputs(files: Sequence[str], size: Size) -> Tensor:
    return as_inputs([read_picture(file, file, size).pixels for file in files])


def _vocabularies(
    ours: ConceptModel, about: Mapping[str, Any], files: Sequence[str], rounds: int, joint: bool
) -> dict[str, Any]:
    inputs = _inputs(files, tuple(about["preprocessing"]["size"]))
    sizes = [one for one in SIZES.items() if ours.grounder.reader.prunable or one[0] <= JOINT_LIMIT]
    if isinstance(ours.grounder, DistilledGrounder):  # It takes no other vocabulary.
        sizes, joint = [], False
    grown = (with_distractors(ours.grounder, ours.tree, *counts) for counts in sizes)
    trees = {len(tree.concepts): tree for tree in (ours.tree, *grown)}
    paper = _paper_size(ours, about) if joint else None
    jobs: dict[str, Job] = {}
    for batch in (BATCH, 1):
        jobs[f"towers/batch{batch}"] = partial(ours.grounder.backbone, inputs[:batch]), batch
        for count, tree in trees.items():
            jobs[f"ours/{count}/batch{batch}"] = _predicting(ours, tree, inputs[:batch]), batch
    small = [count for count in trees if paper and count <= JOINT_LIMIT]
    for count in small:
        jobs[f"joint/{count}/batch1"] = _predicting(paper, trees[count], inputs[:1]), 1
    times = interleaved(jobs, rounds, "Vocabularies")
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


def _end_to_end(model: PathLike, files: Sequence[str], folder: Path, rounds: int) -> dict[str, Any]:
    """From files to explanations: the photos as they are, and enlarged to a camera's JPEGs."""
    large = [str(folder / f"{number}.jpg") for number in range(len(files))]
    for file, target in zip(files, large, strict=True):
        photo = read_picture(file, file, (1, 1)).thumbnail
        photo.resize(CAMERA_SIZE, Image.Resampling.BICUBIC).save(target, quality=92)
    ways = {
        name: ConceptInferencer(model, None, "cpu", fast=name == "fast", crop=False)
        for name in ("eager", "fast")
    }
    classify, sets = bool(ways["eager"].tree.objects), {"given": files, "12mp": large}

    def explain(inferencer: ConceptInferencer, some: Sequence[str]) -> None:
        for explanation in inferencer.stream(iter(some), classify=classify):
            explanation.to_json()

    explain(ways["fast"], files)  # Converts the towers, which is no part of its memory.
    jobs: dict[str, Job] = {
        f"explain/{way}/{name}": (partial(explain, inferencer, some), len(some))
        for name, some in sets.items()
        for way, inferencer in ways.items()
    }
    batches = (_inputs(files, (black_box.SIDE,) * 2) / 255).split(BATCH_PHOTOS)
    rivals = black_box.ways(batches[0][:1], folder)
    for name, run in rivals.items():
        jobs[f"resnet50/{name}"] = partial(lambda run: [*map(run, batches)], run), len(files)
    times = interleaved(jobs, rounds, "Explanations")
    gains = {
        f"eager_over_fast/{name}": ratio(*(times[f"explain/{way}/{name}"] for way in ways))
        for name in sets
    }
    for way, name in product(ways, rivals):
        pair = times[f"explain/{way}/given"], times[f"resnet50/{name}"]
        gains[f"{way}_over_resnet50/{name}"] = ratio(*pair)
    return {"timings": times, **gains}
