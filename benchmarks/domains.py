"""Measure what a model says that it does not know, on flowers, blood cells and magnetic tiles.

python -m benchmarks.domains --out DIR [--fast]

Each model is fitted from class labels alone, and the other two domains are its strangers. Every
photo is read whole.
"""

import argparse
import csv
import io
from contextlib import redirect_stdout
from pathlib import Path
from random import Random

import numpy as np
from mmengine.registry import DATASETS, DefaultScope
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.truth import DATA, class_folders, show
from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.fit import fit
from oacbm_mm.concepts import ConceptTree, Row, read_tree
from oacbm_mm.memory import keep_freed_memory

CELLS = {"train": 100, "val": 60}  # The first photos of each class.
STRANGERS = 50  # From each of the other domains.
NEW_CONCEPTS = {
    "flowers": ["stem: thick", "petal: glossy"],
    "cells": ["membrane: smooth", "nucleus: dark"],
    "tiles": ["frayed edge: rough and crumbling", "surface: grey"],
}


def table(name):
    with open(DATA / "cells" / name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def cell_folders(split):
    folders = {}
    for row in table(f"{split}.csv"):
        folders.setdefault(row["label"], []).append(DATA / "cells" / row["path"])
    return {name: photos[: CELLS[split]] for name, photos in sorted(folders.items())}


def domains():
    """Each one's tree, training photos and fresh photos."""
    flowers, tiles = DATA / "flowers", DATA / "tiles/photos"
    return {
        "flowers": (
            read_tree(flowers / "concepts.csv"),
            *(class_folders(flowers / split) for split in ("train", "test")),
        ),
        "cells": (read_tree(DATA / "cells/concepts.csv"), *map(cell_folders, CELLS)),
        "tiles": (
            read_tree(DATA / "tiles/concepts.csv"),
            *(class_folders(tiles / split) for split in ("train", "val")),
        ),
    }


def linked(folders, root):
    for name, photos in folders.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for photo in map(Path, photos):
            if not (root / name / photo.name).exists():
                (root / name / photo.name).symlink_to(photo.resolve())
    return root


def flat(folders):
    return [Path(photo) for photos in folders.values() for photo in photos]


def fitted(tree, train, fresh, count, out, fast):
    """Fit on a seeded `count` photos a class. With a `val`, `fit` holds none of them out."""
    train = {name: Random(0).sample(x, min(count, len(x))) for name, x in train.items()}
    val = linked({name: photos[-1:] for name, photos in fresh.items()}, out / "val")
    options = {"model.proposer": None, "model.grounder.backbone.fast": fast}
    with redirect_stdout(io.StringIO()):
        fit(linked(train, out / "train"), out / "run", tree, val, options=options)
    return out / "run/model.pth"


def right(model, fresh):
    explained = model(flat(fresh))
    names = [name.replace("_", " ").lower() for name, photos in fresh.items() for _ in photos]
    answers = [x.prediction.replace("_", " ").lower() for x in explained]
    return explained, np.equal(answers, names)


def unknown_photos(title, model, fresh, strangers):
    explained, correct = right(model, fresh)
    unknown = np.array([x.unknown for x in explained])
    show(f"{title}: top-1", 100 * correct.mean())
    show(f"{title}: answered rightly", 100 * (correct & ~unknown).mean())
    show(f"{title}: fresh photos called unknown", 100 * unknown.mean())
    show(f"{title}: strangers called unknown", 100 * np.mean([x.unknown for x in model(strangers)]))
    show(f"{title}: unreadable concepts", (~explained[0].readable).sum())


def true_reasons(model, fresh):
    """Set the cells' reasons against their annotators' labels."""
    rows = {DATA / "cells" / row["path"]: row for row in table("val.csv")}
    columns = {(x["part"], x["attribute"]): (x["facet"], x["value"]) for x in table("concepts.csv")}
    wanted, photos = [columns[concept.key] for concept in model.tree.concepts], flat(fresh)
    truth = np.array([[rows[photo][key] == value for key, value in wanted] for photo in photos])
    explained, classes = model(photos), np.array([rows[photo]["label"] for photo in photos])
    reasons = [(n, r) for n, x in enumerate(explained) for r in x.reasons()[:3] if not r.absent]
    show("cells: stated reasons a photo", len(reasons) / len(photos))
    for title, states in (("stated reasons", None), ("those not worded as unsure", "present")):
        false = [not truth[n, r.concept] for n, r in reasons if states in (None, r.state)]
        show(f"cells: {title} that are false", 100 * np.mean(false))
    scores, aucs = np.stack([x.scores for x in explained]), []
    for members in (classes == name for name in fresh):
        sides = np.minimum(truth[members].sum(axis=0), (~truth[members]).sum(axis=0))
        aucs += [
            roc_auc_score(truth[members, k], scores[members, k])
            for k in np.flatnonzero(sides >= 10)
        ]
    show("cells: within-class AUC", 100 * np.mean(aucs))


def lost_to_edits(name, model, fresh, others):
    """Add a class from a new concept, with and without photos, or give an old class one."""

    def edits():
        for text in NEW_CONCEPTS[name]:
            yield lambda model, text=text: model.add_class("new", [text])
            yield lambda model, text=text: model.add_class("new", [text], others[:5])
            row = Row(next(iter(tree.objects)), *text.split(": "))
            yield lambda model, row=row: model.edit(ConceptTree([*tree.rows, row]))

    before, tree, losses = right(model, fresh)[1].mean(), model.tree, []
    state = {key: value.clone() for key, value in model.model.state_dict().items()}
    for edit in edits():
        edit(model)
        losses.append(before - right(model, fresh)[1].mean())
        model.model.load_state_dict(state)
        model.edit(tree)
    show(f"{name}: most top-1 lost to one of {len(losses)} edits", 100 * max(losses))


def copies(train, root):
    """Store each photo three times: as it is, halved, and compressed again."""
    for name, photos in train.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number, photo in enumerate(map(Image.open, photos[:10])):
            photo.save(root / name / f"{number}_a.png")
            photo.reduce(2).save(root / name / f"{number}_b.png")
            photo.save(root / name / f"{number}_c.jpg", quality=40)
    sides = []
    for take in ("held", "rest"):
        settings = dict(data_root=root, concepts=DATA / "flowers/concepts.csv")
        with DefaultScope.overwrite_default_scope("mmpretrain"):
            holdout = dict(fraction=0.2, take=take)
            data = DATASETS.build(dict(type="UserDataset", holdout=holdout, **settings))
        sides.append([data.get_data_info(n)["img_path"][:-6] for n in range(len(data))])
    show(
        f"Of {len(sides[0])} held-out photos, those with a copy in training", np.isin(*sides).sum()
    )


def main(out, fast):
    every = domains()
    for name, (tree, train, fresh) in every.items():
        others = (flat(domain[2]) for other, domain in every.items() if other != name)
        strangers = [photo for photos in others for photo in Random(0).sample(photos, STRANGERS)]
        for count in (8, 30):
            checkpoint = fitted(tree, train, fresh, count, out / f"{name}-{count}", fast)
            model = ConceptInferencer(checkpoint, fast=fast, cache=True)
            unknown_photos(f"{name}, {count} a class", model, fresh, strangers)
        new_class = sorted((DATA / "tiles/novel/fray").iterdir()) if name == "tiles" else strangers
        lost_to_edits(name, model, fresh, new_class)
    checkpoint = fitted(*every["cells"], CELLS["train"], out / "cells", fast)
    true_reasons(ConceptInferencer(checkpoint, fast=fast, cache=True), every["cells"][2])
    copies(every["flowers"][1], out / "copies")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a folder for the models")
    parser.add_argument("--fast", action="store_true", help="int8 towers")
    keep_freed_memory()
    main(**vars(parser.parse_args()))
