"""What pruning and reduced JPEG decoding cost in accuracy, on the shipped models."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image

from oacbm_mm import shipped
from oacbm_mm.apis.benchmark import SIZES
from oacbm_mm.apis.runs import load_config
from oacbm_mm.engine.building import build_data, build_model
from oacbm_mm.evaluation.tally import Tally
from oacbm_mm.experiments.benchmark.distractors import with_distractors
from oacbm_mm.explain.inputs import read_picture
from oacbm_mm.io.progress import progress
from oacbm_mm.memory import keep_freed_memory

KEYS = [f"{one}/hIoU" for one in ("pred_all", "pred_obj", "oracle_all", "oracle_obj")]


def show(title: str, tally: Tally) -> None:
    figures = tally.figures()
    keys = [key for key in (*KEYS, "accuracy/top1") if key in figures]
    print(title, *(f"{key} {figures[key][0]:.2f}" for key in keys), sep="  ", flush=True)


def pruning(concepts: int) -> None:
    """ade-parts `val` with the benchmark's distractors, pruned and unpruned."""
    cfg = load_config("oacbm_mm::oacbm_adeparts.py")
    model = build_model(cfg, shipped.model_path(shipped.GROUNDER))
    tree = with_distractors(model.grounder, model.tree, concepts, SIZES[concepts])
    data = build_data(cfg, "test_dataloader", concepts=tree)
    model.set_vocabulary(data.tree)
    tallies = {"pruned": Tally(data.tree), "unpruned": Tally(data.tree)}
    for number in progress(range(len(data)), "Scoring", " photos"):
        item = data[number]
        features = model.grounder.encode(item["inputs"][None].float())
        for name, tally in tallies.items():
            grounding = model.grounder.ground(features, data.tree, prune=name == "pruned")
            tally.add(model.postprocess_result(grounding, [item["data_samples"]]))
    for name, tally in tallies.items():
        show(f"{concepts} concepts, {name}:", tally)


def decoding(every: int) -> None:
    """ade-parts `val`, enlarged to JPEGs of 12 megapixels, decoded in full and reduced."""
    cfg = load_config("oacbm_mm::oacbm_adeparts.py", {"model.grounder.backbone.cache": False})
    model = build_model(cfg, shipped.model_path(shipped.GROUNDER))
    data = build_data(cfg, "test_dataloader")
    tallies = {"full": Tally(data.tree), "reduced": Tally(data.tree)}
    with TemporaryDirectory() as folder:
        file = Path(folder, "large.jpg")
        for number in progress(range(0, len(data), every), "Scoring", " photos"):
            sample = data[number]["data_samples"]
            photo = Image.open(sample.img_path).convert("RGB")
            scale = (12e6 / (photo.width * photo.height)) ** 0.5
            photo.resize([round(side * scale) for side in photo.size]).save(file, quality=92)
            for name, tally in tallies.items():
                pixels = read_picture("", file, sample.img_shape[::-1], name == "reduced").pixels
                inputs = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
                tally.add(model.predict(inputs, [sample]))
    for name, tally in tallies.items():
        show(f"{name} decoding:", tally)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shortcut", choices=["pruning", "decoding"])
    parser.add_argument("--concepts", type=int, choices=list(SIZES), default=1000, help="pruning")
    parser.add_argument("--every", type=int, default=1, help="decoding: take every nth photo")
    args = parser.parse_args()
    keep_freed_memory()
    with torch.no_grad():
        pruning(args.concepts) if args.shortcut == "pruning" else decoding(args.every)
