"""What a CPU can tell of `explain` on a GPU.

python -m benchmarks.host after [--photos N] [--model FILE]      the time that follows the model
python -m benchmarks.host copies [--photos N] [--model FILE]     the copies to the host
python -m benchmarks.host precision [--photos N] [--model FILE]  the answers in half precision
"""

import argparse
import time

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from benchmarks.scenes import some_birds
from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.explain.records import Recorder
from oacbm_mm.memory import keep_freed_memory

BATCH = 32
HALVES = (torch.float16, torch.bfloat16)
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution")


def birds(args, count):
    return [str(one.photo) for one in some_birds(args.split, args.photos or count)]


@torch.no_grad()
def after(args):
    """Run the model once, and then time the rest on a batch of its results."""
    inferencer = ConceptInferencer(args.model, device="cpu", crop=False, cache=True)
    sources = [(file, file) for file in birds(args, BATCH)]
    ((pictures, _),) = inferencer._pictures(sources, len(sources), False, True)
    views = inferencer._encode(pictures)
    groundings = list(inferencer.model.groundings(views, inferencer.tree))
    inferencer.model.groundings, inferencer._encode = lambda *_: groundings, lambda _: views
    inferencer._pictures = lambda *_: [(pictures, [])]
    record = Recorder()
    ways = {
        "explanations": lambda one: one.prediction,
        "and their to_json()": lambda one: one.to_json(),
        "and its text": lambda one: record(one, for_page=False),
        "and the report's page": record,
    }
    print(f"{len(inferencer.tree.concepts)} concepts, {len(inferencer.tree.objects)} classes")
    for name, use in ways.items():
        seconds = []
        for _ in range(3 if use is record else 15):
            start = time.process_time()
            for one in inferencer.stream([]):
                use(one)
            seconds.append(time.process_time() - start)
        print(f"{name}: {1e3 * np.median(seconds) / len(pictures):.2f} ms a photo")


def copies(args):
    from tests import second_device

    files = birds(args, 4)
    for name, crop, every in (
        ("whole", False, False),
        ("default", None, False),
        ("all", None, True),
    ):
        inferencer = ConceptInferencer(args.model, crop=crop, batch_size=len(files))
        inferencer(files[0], all_objects=every)  # What is worked out once does not count.
        second_device.copies.clear()
        inferencer(files, all_objects=every)
        print(f"{name}: {len(second_device.copies)} for {len(files)} photos", second_device.copies)


class AsTensorCores(TorchDispatchMode):
    """Sums the products of halves in float32, and rounds the result. Few CPUs have such kernels."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, first = function.overloadpacket.__name__, next(iter(tree_leaves(args)), None)
        dtype = getattr(first, "dtype", None)
        if dtype not in HALVES or not (name in PRODUCTS or "attention" in name):
            return function(*args, **(kwargs or {}))
        wide = tree_map(lambda x: x.float() if getattr(x, "dtype", None) == dtype else x, args)
        result = function(*wide, **(kwargs or {}))
        return (result[0].to(dtype), *result[1:]) if isinstance(result, tuple) else result.to(dtype)


def precision(args):
    inferencer, files = ConceptInferencer(args.model, device="cpu", crop=False), birds(args, 40)
    exact = inferencer(files)
    for inferencer.precision in HALVES:
        with AsTensorCores():
            pairs = list(zip(inferencer(files), exact, strict=True))
        scores = np.abs([a.scores - b.scores for a, b in pairs])
        logits = np.abs([a.logits - b.logits for a, b in pairs])
        print(
            f"{inferencer.precision}, {len(files)} photos: "
            f"{sum(a.label != b.label for a, b in pairs)} differ in class, "
            f"{sum(a.unknown != b.unknown for a, b in pairs)} in unknown; "
            f"scores by {scores.mean():.5f} on average and {scores.max():.4f} at most; "
            f"logits by {logits.mean():.4f} and {logits.max():.3f}",
            flush=True,
        )


if __name__ == "__main__":
    measures = {"after": after, "copies": copies, "precision": precision}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model")
    parser.add_argument("--photos", type=int)
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    keep_freed_memory()
    measures[args.measure](args)
