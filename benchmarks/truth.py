"""Measure what `oacbm audit` cannot: unknown photos, new classes, edits, and petal colours.

python -m benchmarks.truth birds [--model FILE] [--fast]
python -m benchmarks.truth flowers --model FILE
python -m benchmarks.truth rounding [--model FILE] [--every 7]
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.concepts.colours import colour_of
from oacbm_mm.concepts.cub import read_cub_attributes, species_name
from oacbm_mm.concepts.edits import with_class
from oacbm_mm.datasets.layouts.cub import read_cub
from oacbm_mm.io.photos import find_photos
from oacbm_mm.memory import keep_freed_memory
from oacbm_mm.models.distilled import DistilledGrounder

DATA = Path("data")
SHOTS = 5
MARGIN = 0.05  # On each side of a bird's box. The photos of cub-new have about as much.


def show(name, value):
    print(f"{name:<66}{value:6.1f}", flush=True)


def class_folders(root):
    return {folder.name: sorted(find_photos(folder)) for folder in sorted(root.iterdir())}


def top1(explanations, names):
    return 100 * np.mean([one.prediction == n for one, n in zip(explanations, names, strict=True)])


def cut_and_stretched(sample):
    photo, box = Image.open(sample.photo).convert("RGB"), np.reshape(sample.box, (2, 2))
    box = (box + MARGIN * np.outer([-1, 1], box[1] - box[0])).clip(0, photo.size)
    return photo.crop(box.ravel().tolist()).resize((227, 227), Image.Resampling.BICUBIC)


def lost_to_each(model, trees, explanations, names):
    """Top-1 lost under each tree's rule. A new class changes no score but through the mask."""
    scores, before = np.stack([one.scores for one in explanations]), top1(explanations, names)
    rules = map(model.head.rule, trees)
    answers = (np.array(rule.classes)[rule.logits(scores).argmax(axis=1)] for rule in rules)
    return [before - 100 * np.mean(some == names) for some in answers]


def takes_new_concepts(model):
    return not isinstance(model.model.grounder, DistilledGrounder)


def birds(model):
    test = read_cub(DATA / "cub50", "test").samples
    names, new = [species_name(one.object) for one in test], class_folders(DATA / "cub-new/test")
    strangers = [photo for photos in new.values() for photo in photos]
    new_names = [species_name(name) for name, photos in new.items() for _ in photos]
    known, cut, others = (
        model(some)
        for some in ([one.photo for one in test], map(cut_and_stretched, test[::2]), strangers)
    )
    show("Top-1", top1(known, names))
    familiarity = [one.familiarity for one in (*cut, *others)]
    show("Unknown AUROC", 100 * roc_auc_score([1] * len(cut) + [0] * len(others), familiarity))
    folders = ("flowers/test", "ade-parts/images/val", "car-parts/testset", "food3/food-101/images")
    every = (sorted(find_photos(DATA / folder)) for folder in folders)
    no_bird = model([photo for some in every for photo in some[1 :: len(some) // 30]])
    tenth = np.quantile([one.familiarity for one in known], 0.1)
    show(
        "No bird, and under 90% of known birds",
        100 * np.mean([x.familiarity < tenth for x in no_bird]),
    )
    for kind, some in (("Known birds", known), ("New species", others), ("No bird", no_bird)):
        show(f"{kind}: unknown", 100 * np.mean([one.unknown for one in some]))

    files = "cub50/attributes.txt", "cub-names/classes.txt"
    table = DATA / "cub-names/class_attribute_labels_continuous.txt"
    rows = read_cub_attributes(*(DATA / file for file in files), table)[0].rows
    described = ConceptTree(row for row in rows if row.id in new or not row.object)
    show("New species, from their rows", top1(model(strangers, described), new_names))
    added = ([*model.tree.rows, *(row for row in rows if row.id == key)] for key in new)
    lost = lost_to_each(model, map(ConceptTree, added), known, names)
    show("Lost by adding one from its rows: mean", np.mean(lost))
    show("Lost by adding one from its rows: most", np.max(lost))
    if takes_new_concepts(model):
        concept = Row("Cardinal", "crown", "crested", id="017.Cardinal")
        edited = model([one.photo for one in test], ConceptTree([*model.tree.rows, concept]))
        show("Lost by adding a concept", top1(known, names) - top1(edited, names))

    old = len(model.tree.objects)
    for name, photos in class_folders(DATA / "cub-new/train").items():
        model.add_class(species_name(name), photos=photos[:SHOTS])
    after, rule = model(strangers), model.head.rule(model.tree)
    chosen = [rule.classes[old + one.logits[old:].argmax()] for one in after]
    show(f"New species, from {SHOTS} photos each", 100 * np.mean(np.array(chosen) == new_names))
    show("The same among all classes", top1(after, new_names))
    show("The same: unknown", 100 * np.mean([one.unknown for one in after]))
    logits = rule.logits(np.stack([one.scores for one in known]))
    right = np.array([one.prediction for one in known]) == names
    taken = (logits[:, old:] > logits[:, :old].max(axis=1, keepdims=True)) & right[:, None]
    show("Lost by adding one from photos: mean", 100 * taken.mean())
    show("Lost by adding one from photos: most", 100 * taken.mean(axis=0).max())
    show("Lost by adding all", 100 * taken.any(axis=1).mean())


def yellow_to_blue(path):
    hsv = cv2.cvtColor(np.array(Image.open(path).convert("RGB")), cv2.COLOR_RGB2HSV)
    hsv[..., 0][(hsv[..., 0] >= 15) & (hsv[..., 0] <= 35) & (hsv[..., 1] > 90)] = 112
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def flowers(model):
    test = class_folders(DATA / "flowers/test")
    tree, photos = model.tree, [photo for some in test.values() for photo in some]
    names, explained = [photo.parent.name for photo in photos], model(photos)
    show("Top-1", top1(explained, names))
    scores = 100 * np.stack([one.scores for one in explained])
    owned = tree.ownership[[tree.objects.index(name) for name in names]]
    colours = np.array([bool(colour_of(concept)) for concept in tree.concepts])
    others = colours & ~owned & (owned & colours).any(axis=1, keepdims=True)
    show("Mean score of the petal colour that the tree gives", scores[owned & colours].mean())
    show("Mean score of its other colours", scores[others].mean())
    show("Mean score of any other concept that the class owns", scores[owned & ~colours].mean())
    show("Mean score of any other that it does not own", scores[~owned & ~colours].mean())
    if takes_new_concepts(model):
        wider = ConceptTree([*tree.rows, Row("", "petal", "blue")])
        yellow = [concept.name for concept in tree.concepts].index("petal: yellow")
        painted = [yellow_to_blue(photos[n]) for n in np.flatnonzero(owned[:, yellow])[::2]]
        blue = [one.scores[-1] > one.scores[yellow] for one in model(painted, wider)]
        show("Yellow petals made blue, and called blue sooner than yellow", 100 * np.mean(blue))
        for row in (Row("daisy", "leaf", "spoon-shaped"), Row("iris", "stem", "thick")):
            edited = model(photos, ConceptTree([*tree.rows, row]))
            show(
                f"Lost by adding {row.concept.name!r}", top1(explained, names) - top1(edited, names)
            )
    buttercup = [one for one in tree.concepts if one.attribute in ("yellow", "cup-shaped")]
    edited = model(photos, with_class(tree, "buttercup", buttercup))
    show("Lost by adding a buttercup", top1(explained, names) - top1(edited, names))
    cars = sorted(find_photos(DATA / "car-parts/testset"))[::5]
    show("Known flowers: unknown", 100 * np.mean([one.unknown for one in explained]))
    show("Cars: unknown", 100 * np.mean([one.unknown for one in model(cars)]))
    show(
        "Highest score of a blank grey picture",
        100 * model(Image.new("RGB", (224, 224), "grey"))[0].scores.max(),
    )


def rounding(name, every):
    """Compare `--fast` with fp32 on the bird photos, by the default path of `oacbm explain`."""
    photos = [sample.photo for sample in read_cub(DATA / "cub50", "test").samples[::every]]
    models = (ConceptInferencer(name, fast=fast, cache=True) for fast in (False, True))
    exact, fast = (np.stack([x.scores for x in model(photos)]) for model in models)
    moved = abs(exact - fast)
    print(f"Of {moved.size:,} scores, {(moved > 0.1).sum()} move by over 0.1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["birds", "flowers", "rounding"])
    parser.add_argument("--model", default="oacbm_mm::cub50")
    parser.add_argument("--fast", action="store_true", help="int8 towers")
    parser.add_argument(
        "--every", type=int, default=7, help="the step between photos, for rounding"
    )
    args = parser.parse_args()
    keep_freed_memory()
    if args.data == "rounding":
        raise SystemExit(rounding(args.model, args.every))
    measure = birds if args.data == "birds" else flowers
    measure(ConceptInferencer(args.model, fast=args.fast, cache=True, crop=False))
