"""How time and memory grow: with photos, with concepts, and without the feature cache."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmseg.structures import SegDataSample
from PIL import Image

from oacbm_mm import shipped
from oacbm_mm.apis import ConceptInferencer, runs
from oacbm_mm.apis.benchmark import SIZES
from oacbm_mm.experiments.benchmark.distractors import with_distractors
from oacbm_mm.experiments.benchmark.explanations import CAMERA_SIZE
from oacbm_mm.explain.report import write_outputs
from oacbm_mm.io.photos import find_photos
from oacbm_mm.memory import keep_freed_memory

PHOTOS = Path("data/ade-parts/images/val")


def peak() -> str:
    """Of this process, on Linux."""
    return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


def photos(folder: Path, count: int) -> None:
    """`oacbm explain` on `count` photos and on ten times as many, each in a process of its own."""
    files = list(find_photos(PHOTOS))
    for some in (files[:count], files[: 10 * count]):
        words = ["explain", *some, "--model", shipped.GROUNDER, "--out", folder]
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "oacbm_mm.cli.main", *words], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        print(
            f"{len(some)} photos: {seconds:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB, status {status}"
        )


@torch.no_grad()
def concepts(folder: Path, _: int) -> None:
    """One photo of 12 megapixels under 10,000 concepts: its report, then its label maps."""
    Image.open(next(find_photos(PHOTOS))).resize(CAMERA_SIZE).save(file := folder / "large.jpg")
    inferencer = ConceptInferencer(shipped.GROUNDER, crop=False)
    tree = with_distractors(inferencer.model.grounder, inferencer.tree, 10_000, SIZES[10_000])
    write_outputs(inferencer.stream(file, tree), folder)
    print(f"Report: {peak()}")
    inferencer.model.set_vocabulary(tree)
    pixels = torch.frombuffer(
        bytearray(Image.open(file).resize((336, 336)).tobytes()), dtype=torch.uint8
    )
    sample = SegDataSample(metainfo={"ori_shape": CAMERA_SIZE[::-1]})
    inferencer.model.predict(pixels.view(1, 336, 336, 3).permute(0, 3, 1, 2).float(), [sample])
    print(f"Label maps of {sample.pred_sem_seg.shape}: {peak()}")


def epoch(folder: Path, count: int) -> None:
    """An epoch over `count` photos with no cache, and on a full one. Start-up is not timed."""

    @HOOKS.register_module()
    class Clock(Hook):
        def before_train_epoch(self, runner: object) -> None:
            seconds.append(-time.perf_counter())

        def after_train_epoch(self, runner: object) -> None:
            seconds[-1] += time.perf_counter()

    def timed(name: str, cache: bool) -> float:
        """The median of three epochs. The one before them warms up, and fills the cache."""
        options = {"model.grounder.backbone.cache": cache, "train_cfg.max_epochs": 4}
        options |= {"train_dataloader.dataset.indices": count, "log_level": "WARNING"}
        cfg = runs.load_config(f"oacbm_mm::{name}", options)
        cfg.custom_hooks.append(dict(type="Clock"))
        runs.train(cfg, work_dir=folder / f"{name}-{cache}", validate=False)
        return statistics.median(seconds[-3:])

    keep_freed_memory()
    seconds: list[float] = []
    for name in ("oacbm_adeparts.py", "oacbm_cub.py"):
        uncached, cached = timed(name, False), timed(name, True)
        print(f"{name}: uncached {uncached:.1f} s, cached {cached:.1f} s, {uncached / cached:.1f}x")


if __name__ == "__main__":
    jobs = {"photos": photos, "concepts": concepts, "epoch": epoch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=list(jobs))
    parser.add_argument("--photos", type=int, default=40)
    args = parser.parse_args()
    with TemporaryDirectory() as temporary:
        jobs[args.job](Path(temporary), args.photos)
