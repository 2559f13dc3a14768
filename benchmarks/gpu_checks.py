"""Check the GPU path, offline, on random weights of the real shapes and on drawn photos.

Run it from a checkout, as `python -m benchmarks.gpu_checks --out DIR`. It writes `gpu_checks.json`
after each check, and exits with 1 if any failed.
"""

import argparse
import copy
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DATASETS

from oacbm_mm.apis import runs
from oacbm_mm.datasets.shapes import draw_dataset
from oacbm_mm.engine.building import build_data, build_model, build_quietly
from oacbm_mm.engine.devices import chosen_device
from oacbm_mm.experiments.benchmark.explanations import differing_classes, time_explanations
from oacbm_mm.explain.inputs import named_sources
from oacbm_mm.io.storage import write_json
from oacbm_mm.models.checkpoints import read_checkpoint
from oacbm_mm.structures.grounding import Grounding
from tests import recipes, tiny

Figures = dict[str, float]

VIT_B = dict(hidden_size=768, num_hidden_layers=12, num_attention_heads=12, intermediate_size=3072)
VIT_S = dict(hidden_size=384, num_hidden_layers=12, num_attention_heads=6, intermediate_size=1536)
PAPER_CONCEPTS = 200


def configs(folder: Path, small: bool) -> dict[str, Config]:
    """The laptop recipe and the paper's. The language models stay tiny: they run once a text."""
    shapes = {
        "siglip": dict(VIT_B, image_size=224),
        "dinov2": dict(VIT_S, image_size=518),
        "llm2clip": dict(VIT_B, image_size=224, text_width=1280),
        "llama": {},
    }
    towers = {
        name: getattr(tiny, f"save_{name}")(folder / name, **({} if small else shape))
        for name, shape in shapes.items()
    }
    data = draw_dataset(
        folder / "data", train=16 if small else 40, val=10, size=64 if small else 384
    )
    tree = (data / "concepts.csv").read_text()
    extra = "".join(
        f",part {n % 20},look {n},seen\n" for n in range(0 if small else PAPER_CONCEPTS)
    )
    (folder / "large.csv").write_text(tree + extra)
    made = {}
    for name, file in (("laptop", "oacbm_adeparts.py"), ("paper", "oacbm_partattrimagenet.py")):
        cfg = made[name] = runs.load_config(recipes.CONFIGS / file)
        options = recipes.tiny_options(cfg, towers, data, size=32, epochs=2)
        sizes = () if small else (".size", ".label_size", ".batch_size")
        cfg.merge_from_dict({key: x for key, x in options.items() if not key.endswith(sizes)})
        for loader in recipes.LOADERS:
            cfg[loader].dataset.concepts = str(folder / "large.csv") if name == "paper" else None
        cfg.test_dataloader.dataset.split = "val"
        cfg.model.grounder.backbone.cache = False
        cfg.work_dir = str(folder / name)
        if small:
            cfg.model.grounder.neck.window = 2
    return made


def weights(checkpoint: Path) -> torch.Tensor:
    """All that steps move. Only the last epoch has the stages that are fitted at once."""
    state = read_checkpoint(checkpoint)["state_dict"]
    fitted = ("context.", "head.", "grounder.attributes.")
    stepped = (x for name, x in state.items() if not name.startswith(fitted))
    return torch.cat([x.flatten() for x in stepped if x.dtype == torch.float32])


def require(holds: Any, figures: Figures) -> Figures:
    if not holds:
        raise AssertionError(f"Out of bounds: {figures}")
    return figures


def trained(cfg: Config, name: str, **options: Any) -> Path:
    return runs.train(cfg, work_dir=Path(cfg.work_dir, name), validate=False, **options)


def resume(cfg: Config) -> Figures:
    """A resumed run ends far nearer to the unbroken one than an epoch of training moves it."""
    whole = trained(cfg, "whole")
    half = whole.with_name("epoch_1.pth")
    apart = (weights(trained(cfg, "resumed", resume=half)) - weights(whole)).norm().item()
    moved = (weights(half) - weights(whole)).norm().item()
    return require(apart < 0.1 * moved, {"apart": apart, "moved_in_an_epoch": moved})


def amp(cfg: Config) -> Figures:
    checkpoint = trained(cfg, "amp", amp=True)
    moved = (weights(checkpoint) - weights(checkpoint.with_name("epoch_1.pth"))).norm().item()
    mixed, plain = (runs.test(cfg, checkpoint, amp=one)["object/IoU"] for one in (True, False))
    figures = {"moved_in_an_epoch": moved, "object_iou_amp": mixed, "object_iou": plain}
    return require(0 < moved < torch.inf and abs(mixed - plain) < 2, figures)


def compiled(cfg: Config, backend: str) -> Figures:
    cfg = copy.deepcopy(cfg)
    cfg.compile = dict(backend=backend)
    checkpoint = trained(cfg, "compiled")
    moved = (weights(checkpoint) - weights(checkpoint.with_name("epoch_1.pth"))).norm().item()
    return require(0 < moved < torch.inf, {"moved_in_an_epoch": moved})


def batch_of(data: Any, count: int) -> dict[str, Any]:
    return pseudo_collate([data[number % len(data)] for number in range(count)])


@torch.no_grad()
def agreement(cfg: Config) -> Figures:
    """Scores, maps and mask, against the CPU's."""
    model, data = (
        build_model(cfg, trained(cfg, "whole", resume=True)),
        build_data(cfg, "test_dataloader"),
    )
    inputs = torch.stack(batch_of(data, 2)["inputs"]).float()

    def outputs(one: Grounding) -> dict[str, torch.Tensor]:
        return {"patch_scores": one.scores.patch, "maps": one.parts.maps, "mask": one.objects.masks}

    actual = outputs(model.extract_feat(inputs.to(get_device())))
    expected = outputs(model.cpu().extract_feat(inputs))
    apart = {name: (x.cpu() - expected[name]).abs().max().item() for name, x in actual.items()}
    return require(all(value < 0.01 for value in apart.values()), apart)


def rate(step: Callable[[], Any], photos: int, rounds: int) -> Figures:
    on_gpu, seconds = get_device() == "cuda", []
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(rounds + 1):
        start = time.perf_counter()
        step()
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    memory = {"peak_memory_mb": torch.cuda.max_memory_allocated() / 1e6} if on_gpu else {}
    return {"batch": photos, "photos_a_second": photos / median(seconds[1:]), **memory}


def speed(cfg: Config, training: bool, rounds: int) -> Figures:
    """From decoded photos: to label maps and class, or through one step of the optimiser."""
    model = build_model(cfg, trained(cfg, "whole", resume=True)).train(training)
    loader = cfg.train_dataloader if training else cfg.test_dataloader
    batch = batch_of(build_quietly(DATASETS, cfg, loader.dataset), loader.batch_size)
    step = partial(model.test_step, batch)
    if training:
        step = partial(model.train_step, batch, build_optim_wrapper(model, cfg.optim_wrapper))
    with torch.set_grad_enabled(training):
        return rate(step, loader.batch_size, rounds)


@torch.no_grad()
def explaining(cfg: Config, small: bool) -> Figures:
    """Its speed beside the bare towers, and its classes beside the CPU, as in `benchmark`."""
    model, device = trained(cfg, "whole", resume=True), chosen_device()
    photos = named_sources(Path(cfg.test_dataloader.dataset.data_root, "images"))
    files = [name for name, _ in islice(photos, 4 if small else None)]
    found = time_explanations(model, files, None, 1 if small else 5, device, frozen=False)
    unlike = differing_classes(model, files, device)
    share, seconds = found["speed_over_towers/given"], found["timings"]["explain/eager/given"]
    figures = {"photos_a_second": 1 / seconds["median"], "speed_over_towers": share, **unlike}
    return require((small or share >= 0.5) and all(x < 0.5 for x in unlike.values()), figures)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--small", action="store_true", help="tiny towers, also on a CPU")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="checks with one in their name")
    args = parser.parse_args(argv)
    if get_device() != "cuda" and not args.small:
        parser.error("No CUDA GPU was found. --small tries the script itself on a CPU.")
    checks: dict[str, Callable[[Config], Figures]] = {
        "resume": resume,
        "agreement": agreement,
        "amp": amp,
        "inference": partial(speed, training=False, rounds=1 if args.small else 10),
        "explain": partial(explaining, small=args.small),
        "training": partial(speed, training=True, rounds=1 if args.small else 10),
        "compile": partial(compiled, backend="eager" if args.small else "inductor"),
    }
    device = torch.cuda.get_device_name() if get_device() == "cuda" else "cpu"
    results: dict[str, Any] = {}
    with TemporaryDirectory() as folder:
        os.environ["OACBM_CACHE"] = os.path.join(folder, "cache")
        made = configs(Path(folder), args.small)
        for key, check, cfg in [(f"{r}/{n}", c, made[r]) for n, c in checks.items() for r in made]:
            if args.only and not any(word in key for word in args.only):
                continue
            try:
                results[key] = {"passed": True, **check(cfg)}
            except Exception as error:  # One failure must not cost the rest of a short loan.
                traceback.print_exc()
                results[key] = {"passed": False, "error": repr(error)}
            print(key, results[key], flush=True)
            write_json(Path(args.out, "gpu_checks.json"), {"device": device, "checks": results})
    return int(not results or not all(one["passed"] for one in results.values()))


if __name__ == "__main__":
    sys.exit(main())
