"""One small data set of lamps, written as each tool exports it."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tests.datasets.miniatures import save, square, write_json, write_photo

SIZE = WIDE, HIGH = 40, 20
PARTS = ("shade", "stem", "foot")
CLASSES = ("desk lamp", "lantern")


@dataclass
class Lamp:
    """A photo of three boxes side by side. The first four of six are for training."""

    number: int
    boxes: dict

    @property
    def stem(self):
        return f"lamp{self.number}"

    @property
    def name(self):
        return f"{self.stem}.jpg"

    @property
    def kind(self):
        return CLASSES[self.number % 2]

    def split(self, train="train", val="val"):
        return train if self.number < 4 else val

    def ids(self):
        ids = np.zeros((HIGH, WIDE), np.uint8)
        for number, (x0, y0, x1, y1) in enumerate(self.boxes.values(), 1):
            ids[y0:y1, x0:x1] = number
        return ids

    def corners(self, part, width=WIDE, height=HIGH):
        """In a frame of another size, such as 1 by 1."""
        return (np.reshape(square(*self.boxes[part]), (4, 2)) / SIZE * (width, height)).tolist()

    def centres(self):
        return {p: ((x0 + x1) / 2, (y0 + y1) / 2) for p, (x0, y0, x1, y1) in self.boxes.items()}

    def photo(self, folder, name=None):
        return write_photo(folder / (name or self.name), SIZE)


def lamps(seed=0):
    sides = np.random.default_rng(seed).integers((1, 1, 6, 10), (5, 8, 13, 19), (6, 3, 4))
    sides[..., ::2] += np.arange(3)[:, None] * 13
    return [Lamp(n, dict(zip(PARTS, one, strict=True))) for n, one in enumerate(sides.tolist())]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(data := io.BytesIO(), kind)
    return base64.b64encode(data.getvalue()).decode()


def masks(root, data, photo, mask, legend=None, paint=lambda ids: ids, splits=("train", "val")):
    """`photo` and `mask` are paths with {split} and {stem}. `legend` is a path and its lines."""
    for lamp in data:
        names = dict(split=lamp.split(*splits), stem=lamp.stem)
        lamp.photo(root, photo.format(**names))
        save(root / mask.format(**names), paint(lamp.ids()))
        if legend:
            write_lines(root / legend[0].format(**names), legend[1])
    return root


def yolo(root, data, row, photos="{}/images", labels="{}/labels", splits=("train", "valid")):
    for lamp in data:
        lamp.photo(root / photos.format(lamp.split(*splits)))
        lines = [" ".join(map(str, values)) for values in row(lamp)]
        write_lines(root / labels.format(lamp.split(*splits)) / f"{lamp.stem}.txt", lines)
    return root


def yolo_polygons(lamp):
    return [[n, *np.ravel(lamp.corners(part, 1, 1))] for n, part in enumerate(PARTS)]


def yolo_boxes(lamp):
    corners = (np.array(lamp.corners(part, 1, 1)) for part in PARTS)
    return [[n, *c.mean(axis=0), *(c[2] - c[0])] for n, c in enumerate(corners)]


def coco(file, data, entry=None, name="{}", categories=None):
    """`entry` changes an annotation, given its box."""
    annotations = [
        dict(image_id=lamp.number, category_id=n, segmentation=[square(*box)])
        | (entry(*box) if entry else {})
        for lamp in data
        for n, box in enumerate(lamp.boxes.values())
    ]
    images = [dict(id=lamp.number, file_name=name.format(lamp.name)) for lamp in data]
    categories = categories or [dict(id=n, name=part) for n, part in enumerate(PARTS)]
    return write_json(file, dict(images=images, annotations=annotations, categories=categories))


def labelme(root, data, shapes, folder="", keys=lambda lamp: {}, photos=True):
    """`shapes` gives a lamp's (label, type, points, further keys)."""
    for lamp in data:
        place = root / folder.format(split=lamp.split(), kind=lamp.kind)
        drawn = [dict(label=a, shape_type=b, points=c, **d) for a, b, c, d in shapes(lamp)]
        write_json(
            place / f"{lamp.stem}.json", dict(shapes=drawn, imagePath=lamp.name) | keys(lamp)
        )
        if photos:
            lamp.photo(place)
    return root


def labelme_polygons(lamp, kind="polygon"):
    return [(part, kind, lamp.corners(part), {}) for part in PARTS]


def cvat(root, data, shapes, subsets=False):
    lines = ["<?xml version='1.0' encoding='utf-8'?>", "<annotations><version>1.1</version>"]
    for lamp in data:
        subset = lamp.split("Train", "Validation") if subsets else "default"
        lamp.photo(root / "images" / subset)
        lines.append(f"<image name='{lamp.name}' subset='{subset}' width='40' height='20'>")
        lines += [*shapes(lamp), "</image>"]
    return write_lines(root / "annotations.xml", [*lines, "</annotations>"])


def voc_box(name, box, inside="", tag="object"):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    bndbox = "".join(f"<{key}>{value}</{key}>" for key, value in sides)
    return f"<{tag}><name>{name}</name><bndbox>{bndbox}</bndbox>{inside}</{tag}>"


def voc(root, data, objects, photos="JPEGImages", labels="Annotations"):
    for lamp in data:
        lamp.photo(root / photos.format(lamp.split()))
        lines = ["<annotation><filename>old name.jpg</filename>", *objects(lamp), "</annotation>"]
        write_lines(root / labels.format(lamp.split()) / f"{lamp.stem}.xml", lines)
    return root


def label_studio(root, data, results, address="/data/upload/3/0badcafe-{}", stored="{}"):
    tasks = []
    for lamp in data:
        lamp.photo(root / "images", stored.format(lamp.name))
        answers = [dict(result=results(lamp)), dict(result=[], was_cancelled=True)]
        tasks.append(dict(data=dict(picture=address.format(lamp.name)), annotations=answers))
    return write_json(root / "export.json", tasks)
