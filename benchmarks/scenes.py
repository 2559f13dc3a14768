"""Measure whole photos: birds made harder to find, the objects of ade-scenes, and the time.

python -m benchmarks.scenes birds [--photos N] [--split train] [--model FILE]
python -m benchmarks.scenes ade [--every N] [--start N] [--model FILE] [--fast]
python -m benchmarks.scenes time [--photos N] [--model FILE]
"""

import argparse
import random
import time
from collections import defaultdict

import numpy as np
from PIL import Image
from pycocotools.coco import COCO

from benchmarks.truth import DATA, show
from oacbm_mm import shipped
from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.concepts.cub import species_name
from oacbm_mm.datasets.layouts.cub import read_cub
from oacbm_mm.io.photos import find_photos
from oacbm_mm.io.progress import progress
from oacbm_mm.memory import keep_freed_memory
from oacbm_mm.structures.boxes import LARGE, MARGIN, area, iou, window_around

SIDE = 48


def rgb(path):
    return Image.open(path).convert("RGB")


def some_birds(split, count):
    samples = list(read_cub(DATA / "cub50", split).samples)
    random.Random(0).shuffle(samples)
    return samples[:count]


def in_a_scene(photo, scene, chance):
    """Paste the photo anywhere in a scene of three times its width and height."""
    scene = scene.resize((3 * photo.width, 3 * photo.height), Image.Resampling.BICUBIC)
    scene.paste(photo, [chance.randint(0, 2 * side) for side in photo.size])
    return scene


def on_clutter(photo, box, clutter):
    """Replace all outside the box."""
    clutter, window = clutter.resize(photo.size), window_around(box, 0, photo.size)
    clutter.paste(photo.crop(window), window)
    return clutter


def side_by_side(first, second):
    """Join two birds' photos at one height. Return that, and their boxes in it."""
    left, right = rgb(first.photo), rgb(second.photo)
    scale = left.height / right.height
    both = Image.new("RGB", (left.width + round(scale * right.width), left.height))
    both.paste(left)
    both.paste(right.resize((both.width - left.width, left.height)), (left.width, 0))
    return both, (first.box, tuple(np.multiply(second.box, scale) + [left.width, 0] * 2))


def is_right(explanation, sample):
    return explanation is not None and explanation.prediction == species_name(sample.object)


def birds(args):
    model, whole = (ConceptInferencer(args.model, cache=True, crop=way) for way in (None, False))
    samples, chance = some_birds(args.split, args.photos), random.Random(0)
    scenes = sorted(find_photos(DATA / "ade-scenes/val"))
    crops = sorted(find_photos(DATA / "ade-parts/images/val"))
    counts = defaultdict(list)
    for number, sample in enumerate(progress(samples, "Explaining", " birds")):
        photo = rgb(sample.photo)
        for name, picture in {
            "as it is": photo,
            "in a scene": in_a_scene(photo, rgb(chance.choice(scenes)), chance),
            "on clutter": on_clutter(photo, sample.box, rgb(chance.choice(crops))),
        }.items():
            counts[f"Top-1 {name}"].append(is_right(model(picture)[0], sample))
            counts[f"Top-1 {name}, with no crop"].append(is_right(whole(picture)[0], sample))
        known = [one for one in model(photo, all_objects=True)[0].objects if not one.unknown]
        counts["Exactly one known object"].append(len(known) == 1)
        if number % 2:
            picture, boxes = side_by_side(samples[number - 1], sample)
            notes = " ".join(model(picture)[0].notes)
            counts["A second bird is noted"].append("--all-objects explains each" in notes)
            objects = model(picture, all_objects=True)[0].objects
            for bird, box in zip(samples[number - 1 :], boxes, strict=False):
                over = [one for one in objects if iou(one.box, box) > 0]
                nearest = max(over, key=lambda one: iou(one.box, box), default=None)
                counts["Top-1 beside a second bird"].append(is_right(nearest, bird))
    for name, values in counts.items():
        show(name, 100 * np.mean(values))


def part_labels(explanation):
    """(H, W) each pixel's likeliest part within the object's mask, and -1 elsewhere."""
    view, part_of = explanation.view, explanation.tree.part_of
    x0, y0, x1, y1 = view.window

    def enlarged(values):
        return np.asarray(Image.fromarray(values).resize(view.size, Image.Resampling.BILINEAR))

    parts = range(len(explanation.tree.parts))
    maps = [enlarged(view.maps[explanation.map_of[part_of == one]].max(axis=0)) for one in parts]
    labels = np.full(explanation.size[::-1], -1)
    labels[y0:y1, x0:x1] = np.where(enlarged(view.object_mask) > 0.5, np.argmax(maps, axis=0), -1)
    return labels


def true_parts(parts, target, names, shape):
    """(H, W) the object's parts by their number in `names`, the smaller on top, and else -1."""
    labels = np.full(shape, -1)
    own = [one for one in parts.imgToAnns[target["image_id"]] if one["object_id"] == target["id"]]
    for one in sorted(own, key=lambda one: -one["area"]):
        labels[parts.annToMask(one) > 0] = names[one["category_id"]]
    return labels


def ade(args):
    name, root = args.model or shipped.GROUNDER, DATA / "ade-scenes"
    options = dict(cache=True, fast=args.fast)
    model, whole = (ConceptInferencer(name, crop=way, **options) for way in (None, False))
    objects, parts = (COCO(root / f"{kind}_val.json") for kind in ("objects", "parts"))
    names = {number: model.tree.parts.index(one["name"]) for number, one in parts.cats.items()}
    count, found, answers = len(model.tree.parts) + 1, [], []
    confusion = defaultdict(lambda: np.zeros((count, count)))
    for image in progress(list(objects.imgs.values())[args.start :: args.every], "Grounding"):
        photo = rgb(root / image["file_name"])
        answer = model.encode(photo).ground(all_objects=True).objects
        answers.append(len(answer))
        for target in objects.imgToAnns[image["id"]]:
            x, y, width, height = target["bbox"]
            if area(box := (x, y, x + width, y + height)) < SIDE**2:
                continue
            nearest = max(answer, key=lambda one: iou(one.box, box), default=None)
            overlap = iou(nearest.box, box) if nearest else 0
            found.append(overlap >= 0.5)
            window = window_around(box, MARGIN, photo.size)
            crop = whole.encode(photo.crop(window)).ground().placed(window, photo.size, photo)
            truth = true_parts(parts, target, names, photo.size[::-1])
            counted = (truth >= 0) | (objects.annToMask(target) == 0)
            for way, one in {"found": nearest if overlap else None, "true": crop}.items():
                labels = part_labels(one) if one else np.full_like(truth, -1)
                np.add.at(confusion[way], (truth[counted], labels[counted]), 1)
    show("Objects", len(found))
    show("Found at a box IoU of 0.5", 100 * np.mean(found))
    show("Answers a photo", np.mean(answers))
    for way, table in confusion.items():
        hits, truths, guesses = table.diagonal()[:-1], table.sum(1)[:-1], table.sum(0)[:-1]
        ious = hits[truths > 0] / (truths + guesses - hits)[truths > 0]
        show(f"Part mIoU in the {way} crops", 100 * ious.mean())


def timed(args):
    """Time each photo both ways. Birds whose labelled box is large are also counted apart."""
    crops = sorted(find_photos(DATA / "ade-parts/images/val"))
    samples = some_birds(args.split, args.photos)
    large = [area(one.box) >= LARGE * np.prod(rgb(one.photo).size) for one in samples]
    runs = [(args.model or shipped.CLASSIFIER, [one.photo for one in samples], large)]
    if not args.model:
        runs.append((shipped.GROUNDER, random.Random(0).sample(crops, args.photos), []))
    for name, photos, apart in runs:
        ways, seconds = [ConceptInferencer(name, crop=way) for way in (None, False)], []
        ways[0](photos[0], all_objects=True), ways[1](photos[0])  # That loads the detector.
        for photo in photos:
            for model in ways:
                start = time.process_time()
                model(photo)
                seconds.append(time.process_time() - start)
        found, whole = np.reshape(seconds, (-1, 2)).T
        show(f"{name}: percent of the time with no crop, median", 100 * np.median(found / whole))
        show(f"{name}: the same in all", 100 * found.sum() / whole.sum())
        if any(apart):
            share = 100 * found[apart].sum() / whole[apart].sum()
            show(f"{name}: the same on the {sum(apart)} large birds", share)


if __name__ == "__main__":
    measures = {"birds": birds, "ade": ade, "time": timed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model")
    parser.add_argument("--fast", action="store_true", help="int8 towers, for ade")
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--split", default="test")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--start", type=int, default=0)
    args = parser.parse_args()
    keep_freed_memory()
    measures[args.measure](args)
