"""Tiny data sets in each layout, for tests."""

import json
import zlib

import numpy as np
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree, Row

WIDTH, HEIGHT = 24, 16
# The turn that stores an upright image under each EXIF orientation.
STORING = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def write_photo(path, size=(WIDTH, HEIGHT), orientation=1):
    """Noise that depends on the path's end. `size` is the upright size."""
    rng = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    pixels = rng.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    return save(path, stored(pixels, orientation), exif=exif(orientation))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def stored(array, orientation):
    image = Image.fromarray(array)
    return image.transpose(STORING[orientation]) if orientation in STORING else image


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def two_parts(first, second, background, dtype=np.uint8):
    mask = np.full((HEIGHT, WIDTH), background, dtype=dtype)
    mask[2:10, 2:8], mask[2:10, 8:12] = first, second
    return mask


def write_masks(root, categories, masks, split="train", wholes=None):
    """The PartImageNet_Seg layout, from (supercategory, part) pairs and masks by photo name."""
    entries = [
        {"id": number, "name": f"{owner} {part}".strip(), "supercategory": owner}
        for number, (owner, part) in enumerate(categories)
    ]
    write_json(root / "annotations" / split / f"{split}.json", {"categories": entries})
    for name, mask in masks.items():
        write_photo(root / "images" / split / f"{name}.JPEG")
        save(root / "annotations" / split / f"{name}.png", mask)
    for name, mask in (wholes or {}).items():
        save(root / "annotations" / f"{split}_whole" / f"{name}.png", mask)
    return root


FURNITURE = ConceptTree(
    [
        Row("pool table", "top", "green"),
        Row("pool table", "leg", "thick"),
        Row("stool", "seat", "round"),
        Row("stool", "leg", "thin"),
        Row("bench", "seat", "long", split="unseen"),
        Row("bench", "leg", "thick", split="unseen"),
    ]
)
FURNITURE_CATEGORIES = [(row.object, row.part) for row in FURNITURE.rows]


def write_furniture(root, photos=1, split="train"):
    names = {
        f"{o.replace(' ', '-')}_{n}": i
        for i, o in enumerate(FURNITURE.objects)
        for n in range(photos)
    }
    masks = {name: two_parts(2 * i, 2 * i + 1, 6) for name, i in names.items()}
    wholes = {name: two_parts(i, i, 3) for name, i in names.items()}
    return write_masks(root, FURNITURE_CATEGORIES, masks, split, wholes)


SPECIES = ("001.Black_footed_Albatross", "002.Laysan_Albatross")


def write_cub(path, photos=4):
    """Two species. Odd ids are `train`, and the ids have gaps."""
    root = path / "CUB_200_2011"
    ids = [
        (100 * c + n, c, f"{SPECIES[c - 1]}/Bird_{c}_{n}.jpg")
        for c in (1, 2)
        for n in range(photos)
    ]
    files = {
        "../attributes.txt": [
            "1 has_bill_shape::dagger",
            "2 has_size::small",
            "3 has_wing_color::blue",
            "4 has_wing_color::brown",
        ],
        "attributes/class_attribute_labels_continuous.txt": ["80 5 60 10", "55 5 0 90"],
        "attributes/image_attribute_labels.txt": [
            f"{i} {rest}"
            for i, _, _ in ids
            for rest in ("1 1 4 2.5", "2 1 4 1", "3 0 3 0 1.5", "4 0 1 9")
        ],
        "classes.txt": [f"{n} {name}" for n, name in enumerate(SPECIES, 1)],
        "images.txt": [f"{i} {file}" for i, _, file in ids],
        "image_class_labels.txt": [f"{i} {c}" for i, c, _ in ids],
        "train_test_split.txt": [f"{i} {i % 2}" for i, _, _ in ids],
        "bounding_boxes.txt": [f"{i} 2.0 3.0 10.0 8.0" for i, _, _ in ids],
        "parts/parts.txt": ["1 beak", "2 left wing", "3 right wing"],
        "parts/part_locs.txt": [
            f"{i} {rest}"
            for i, _, _ in ids
            for rest in ("1 0.0 0.0 0", "2 4.0 5.0 1", "3 8.5 6.0 1")
        ],
    }
    for _, _, file in ids:
        write_photo(root / "images" / file)
    for name, lines in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("\n".join(lines) + "\n")
    return path


def write_cub70(path, photos=10):
    """A body with a wing on either side, of which the left lies on the body."""
    write_cub(path, photos)
    areas = {
        "body": np.s_[2:12, 2:12],
        "left_wing": np.s_[4:6, 4:8],
        "right_wing": np.s_[4:6, 14:18],
    }
    for photo in (path / "CUB_200_2011" / "images").rglob("*.jpg"):
        for part, area in areas.items():
            mask = np.zeros((HEIGHT, WIDTH, 3), dtype=np.uint8)
            mask[area] = 255
            file = path / "AnnotationMasksPerclass" / "7" / f"{photo.stem}_{part}.png"
            save(file, mask if part == "body" else mask[..., 0])
    return path


def square(x0, y0, x1, y1):
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def write_coco(folder, annotations, categories=("door", "handle"), photos=("a.jpg",), **image):
    """Annotations default to image 1 and category 1. The photos lie in a subfolder."""
    for name in photos:
        write_photo(folder / "JPEGImages" / name)
    content = {
        "images": [
            {"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT, **image}
            for n, name in enumerate(photos, 1)
        ],
        "categories": [
            {"id": n, **({"name": c} if isinstance(c, str) else c)}
            for n, c in enumerate(categories, 1)
        ],
        "annotations": [{"image_id": 1, "category_id": 1, **entry} for entry in annotations],
    }
    return write_json(folder / "annotations.json", content)


def write_scenes(folder, photos=1, gates=None, suffix=".jpg"):
    """A large van between a gate and a small van, each with a part. `gates` photos have a gate."""
    kinds = ["van", "gate", dict(name="door", supercategory="van")]
    kinds += [dict(name="knob", supercategory="gate")]
    entries = []
    for photo in range(photos):
        objects = [(1, 5, 10), (1, 15, 5)] + [(2, 0, 5)] * (gates is None or photo < gates)
        for kind, x, side in objects:
            whole, part = square(x, 3, x + side, 3 + side), square(x + 1, 4, x + 4, 7)
            number, image = len(entries) + 1, dict(image_id=photo + 1)
            entries.append(dict(image, id=number, category_id=kind, segmentation=[whole]))
            entries.append(dict(image, object_id=number, category_id=kind + 2, segmentation=[part]))
    return write_coco(folder, entries, kinds, [f"{n}{suffix}" for n in range(photos)])


def write_labelme(path, shapes, **keys):
    """`path` is the photo; shapes are (label, type, points)."""
    write_photo(path)
    content = {
        "shapes": [{"label": label, "shape_type": kind, "points": p} for label, kind, p in shapes],
        "imagePath": path.name,
        "imageWidth": WIDTH,
        "imageHeight": HEIGHT,
    }
    return write_json(path.with_suffix(".json"), {**content, **keys})


def labels_of(source, tree=None, index=0):
    """A sample's `gt_` fields, checked and aligned as a data set would."""
    from oacbm_mm.datasets.alignment import Alignment
    from oacbm_mm.io.photos import read_frame

    alignment, sample = Alignment(source, tree or source.default_tree()), source.samples[index]
    assert source.errors + alignment.errors == []
    sample.check()
    return alignment.annotations(sample, read_frame(sample.photo))
