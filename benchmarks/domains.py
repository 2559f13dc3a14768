"""Measure what a model says that it does not know, on flowers, blood cells and magnetic tiles.

python -m benchmarks.domains --out DIR [--cells 100]

Each model is fitted from class labels alone, and the other two domains are its strangers.
"""

import csv
from pathlib import Path

DATA = Path("data")


def class_folders(root):
    return {folder.name: sorted(folder.iterdir()) for folder in sorted(root.iterdir())}


def cell_table(split):
    with open(DATA / "cells" / f"{split}.csv", newline="") as file:
        return {DATA / "cells" / row["path"]: row for row in csv.DictReader(file)}


def cell_folders(split, count):
    folders = {}
    for photo, row in cell_table(split).items():
        folders.setdefault(row["label"], []).append(photo)
    return {name: photos[:count] for name, photos in sorted(folders.items())}
