"""Measure, on blood cells and magnetic tiles, what `oacbm fit` does not print.

python -m benchmarks.experts cells --model FILE [--fast]
python -m benchmarks.experts tiles --model FILE [--fast]

`--fast` must be as it was in fitting for the feature cache to serve.
"""

import argparse

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt, gaussian_filter
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from benchmarks.domains import flat, table
from benchmarks.truth import DATA, class_folders, show
from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.memory import keep_freed_memory

STAIN_BELOW = 75  # In the green channel, once its grain is smoothed.
NEAR = 20  # pixels


def at_peak(image, explanation, concept):
    x, y = explanation.peaks[concept].round().astype(int)
    return image[y, x]


def sensitivity(model, photos, names, wanted):
    model.set_sensitivity({wanted: 95})
    found = np.array([one.prediction == wanted for one in model(photos)])
    own = np.equal(names, wanted)
    low, high = binomtest(found[own].sum(), own.sum()).proportion_ci(method="wilson")
    show(
        f"{wanted} at 95: sensitivity [{100 * low:.1f}, {100 * high:.1f}]", 100 * found[own].mean()
    )
    show(f"{wanted} at 95: specificity", 100 * (~found[~own]).mean())


def cells(model):
    train, val, tree = table("train.csv"), table("val.csv"), model.tree
    photos, names = [DATA / "cells" / row["path"] for row in val], [row["label"] for row in val]
    explained, nucleus = model(photos), tree.part_of.tolist().index(tree.parts.index("nucleus"))
    greens = (np.asarray(Image.open(photo).convert("RGB"))[..., 1] for photo in photos)
    stains = (gaussian_filter(green, 1.5) < STAIN_BELOW for green in greens)
    on_stain = [at_peak(stain, one, nucleus) for stain, one in zip(stains, explained, strict=True)]
    show("The nucleus's peak lies on its stain", 100 * np.mean(on_stain))

    columns = [(one.facet, value) for one, value in zip(tree.concepts, tree.values, strict=True)]
    known, fresh = (
        np.array([[row[facet] == value for facet, value in columns] for row in rows], dtype=float)
        for rows in (train, val)
    )
    regression = LogisticRegression(max_iter=1000).fit(known, [row["label"] for row in train])
    show("Top-1 of a regression on the true values", 100 * regression.score(fresh, names))
    rule = explained[0].rule
    corrected = np.array(rule.classes)[rule.logits(fresh).argmax(axis=1)]
    show("Top-1 with every concept set to its true value", 100 * np.mean(corrected == names))
    sensitivity(model, photos, names, "Monocyte")


def tiles(model):
    photos, tree = flat(class_folders(DATA / "tiles/photos/val")), model.tree
    names, explained = [photo.parent.name for photo in photos], model(photos)
    near = []
    for photo, name, one in zip(photos, names, explained, strict=True):
        if name != "good":
            mask = np.asarray(Image.open(DATA / f"tiles/masks/{photo.stem}.png").convert("L"))
            concept = tree.ownership[tree.objects.index(name)].argmax()
            near.append(at_peak(distance_transform_edt(mask < 128), one, concept) <= NEAR)
    show("The true defect's peak lies within 20 px of it", 100 * np.mean(near))
    novel = model(flat(class_folders(DATA / "tiles/novel")))
    good = [one for one, name in zip(explained, names, strict=True) if name == "good"]
    for title, some in ((f"{len(novel)} tiles with a new defect", novel), ("Good tiles", good)):
        called_good = [one.prediction == "good" and not one.unknown for one in some]
        show(f"{title}: called good", 100 * np.mean(called_good))
        show(f"{title}: unknown", 100 * np.mean([one.unknown for one in some]))
    sensitivity(model, photos, names, "blowhole")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["cells", "tiles"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--fast", action="store_true", help="int8 towers")
    args = parser.parse_args()
    keep_freed_memory()
    measure = cells if args.data == "cells" else tiles
    measure(ConceptInferencer(args.model, fast=args.fast, cache=True))
