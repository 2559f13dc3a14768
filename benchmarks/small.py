"""Measure what `oacbm benchmark` cannot: a cold start, new names, and an export's answers.

python -m benchmarks.small cold [--model FILE] [--fast]
python -m benchmarks.small names [--count 10000] [--fast]
python -m benchmarks.small onnx --model FILE.onnx
python -m benchmarks.small export --model FILE --onnx FILE.onnx [--count N]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from oacbm_mm import shipped
from oacbm_mm.concepts import read_tree
from oacbm_mm.concepts.cub import species_name
from oacbm_mm.datasets.layouts.cub import read_cub
from oacbm_mm.io.photos import read_photo
from oacbm_mm.memory import keep_freed_memory

BIRDS = Path("data/cub50")
RUNS = 5


def cold(args):
    """The first run fills the disk's cache, and converts the tower."""
    photo, seconds = read_cub(BIRDS, "test").samples[0].photo, []
    command = [sys.executable, "-m", "oacbm_mm.cli.main", "explain", photo, "--model", args.model]
    for _ in range(1 + RUNS):
        with TemporaryDirectory() as out:
            start = time.perf_counter()
            subprocess.check_output([*command, *["--fast"] * args.fast, "--out", out])
            seconds.append(time.perf_counter() - start)
    print(f"{median(seconds[1:]):.1f} s, from {min(seconds[1:]):.1f} to {max(seconds[1:]):.1f}")


def names(args):
    """Pair the shipped trees' parts with their attributes, and encode those from an empty cache."""
    from oacbm_mm.apis import ConceptInferencer
    from oacbm_mm.explain.vocabularies import as_tree

    trees = map(shipped.tree_path, ("oacbm_mm::food101", "oacbm_mm::partattrimagenet"))
    concepts = [concept for tree in trees for concept in read_tree(tree).concepts]
    parts, attributes = (sorted({one[n] for one in concepts} - {""}) for n in (0, 1))
    pairs = Random(0).sample([*product(parts, attributes)], args.count)
    tree = as_tree(f"{part}: {attribute}" for part, attribute in pairs)
    with TemporaryDirectory() as os.environ["OACBM_CACHE"]:
        grounder = ConceptInferencer(args.model, fast=args.fast).model.grounder
        start = time.perf_counter()
        grounder.vocabulary(tree)
        minutes = (time.perf_counter() - start) / 60
        texts = len([*Path(os.environ["OACBM_CACHE"]).rglob("*.safetensors")])
    print(f"{len(tree.concepts):,} names in {texts:,} prompts: {minutes:.1f} min")


def onnx(args):
    from oacbm_mm.towers.runtimes import onnx_session

    model, test = onnx_session(Path(args.model)), read_cub(BIRDS, "test").samples
    classes = json.loads(model.get_modelmeta().custom_metadata_map["oacbm"])["classes"]
    photos = (np.asarray(read_photo(one.photo).image)[None] for one in test)
    answers = [classes[model.run(["logits"], {"photos": photo})[0].argmax()] for photo in photos]
    right = np.array(answers) == [species_name(one.object) for one in test]
    print(f"Top-1 {100 * right.mean():.1f}")


def export(args):
    """Compare the file with `explain --no-crop` on test photos, a black frame and a white one."""
    from oacbm_mm.apis import ConceptInferencer
    from oacbm_mm.towers.runtimes import onnx_session

    test, model = read_cub(BIRDS, "test").samples, onnx_session(Path(args.onnx))
    files = [one.photo for one in Random(0).sample(test, min(args.count, len(test)))]
    frames = [np.full((300, 400, 3), level, np.uint8) for level in (0, 255)]
    explained = ConceptInferencer(args.model, device="cpu", crop=False)([*files, *frames])
    photos = [*(np.asarray(read_photo(file).image) for file in files), *frames]
    outputs = ["scores", "logits", "familiarity", "visible", "unknown"]
    rows = [model.run(outputs, {"photos": photo[None]}) for photo in photos]
    for name, column in zip(outputs, zip(*rows, strict=True), strict=True):
        wanted = np.array([getattr(one, name) for one in explained], float)
        print(f"{name}: {np.abs(np.concatenate(column) - wanted).max():.1e} at most")
    unknown = [row[-1].item() for row in rows]
    print(f"Unknown: {sum(unknown[:-2])} of {len(files)} photos, {sum(unknown[-2:])} of 2 frames")


if __name__ == "__main__":
    measures = {one.__name__: one for one in (cold, names, onnx, export)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", default=shipped.CLASSIFIER)
    parser.add_argument("--onnx")
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--count", type=int, default=10_000)
    args = parser.parse_args()
    keep_freed_memory()
    measures[args.measure](args)
