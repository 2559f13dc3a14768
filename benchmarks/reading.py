"""How the time and memory of `oacbm check` grow with the number of labelled photos."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 160, 120
PARTS = {"lid": (10, 10, 50, 60), "handle": (60, 20, 100, 90), "spout": (110, 40, 150, 110)}
CORNERS = {part: [[a, b], [c, b], [c, d], [a, d]] for part, (a, b, c, d) in PARTS.items()}
FORMATS = ("folders", "table", "masks", "coco", "labelme", "yolo", "voc", "cvat", "label-studio")


def fractions(part: str, scale: float = 1) -> list[list[float]]:
    return [[scale * x / WIDTH, scale * y / HEIGHT] for x, y in CORNERS[part]]


def labels(format: str, names: list[str]) -> Iterator[tuple[str, object]]:
    """Yield each label file's path and content. Every photo has the same three parts."""
    if format == "table":
        yield "labels.csv", "".join(f"{name}.jpg,{n % 3}\n" for n, name in enumerate(names))
    elif format == "masks":
        mask = Image.new("L", (WIDTH, HEIGHT))
        for value, box in enumerate(PARTS.values(), 1):
            mask.paste(value, box)
        yield from ((f"masks/{name}.png", mask) for name in names)
    elif format == "coco":
        images = [dict(id=n, file_name=f"{name}.jpg") for n, name in enumerate(names)]
        shapes = [dict(category_id=p, segmentation=[np.ravel(CORNERS[p]).tolist()]) for p in PARTS]
        entries = [dict(shape, image_id=n) for n in range(len(names)) for shape in shapes]
        categories = [dict(id=part, name=part) for part in PARTS]
        yield "coco.json", dict(images=images, annotations=entries, categories=categories)
    elif format == "labelme":
        shapes = [dict(label=part, points=CORNERS[part]) for part in PARTS]
        yield from ((f"labels/{name}.json", dict(shapes=shapes)) for name in names)
    elif format == "yolo":
        rows = (" ".join(map(str, [n, *np.ravel(fractions(p))])) for n, p in enumerate(PARTS))
        text = "\n".join(rows)
        yield from ((f"labels/{name}.txt", text) for name in names)
    elif format == "voc":
        sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        form = f"<object><name>{{}}</name><bndbox>{sides}</bndbox></object>"
        text = "".join(form.format(part, *box) for part, box in PARTS.items())
        yield from ((f"labels/{name}.xml", f"<annotation>{text}</annotation>") for name in names)
    elif format == "cvat":
        form = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
        boxes = "".join(form.format(part, *box) for part, box in PARTS.items())
        text = "".join(f'<image name="{name}.jpg">{boxes}</image>' for name in names)
        yield "annotations.xml", f"<annotations>{text}</annotations>"
    elif format == "label-studio":
        result = [dict(value=dict(points=fractions(p, 100), polygonlabels=[p])) for p in PARTS]
        answers = [dict(result=result)]
        yield "tasks.json", [dict(data=dict(image=f"{n}.jpg"), annotations=answers) for n in names]


def write(root: Path, format: str, photos: list[Path]) -> None:
    links = {f"images/{n % 2}/{photo.name}": photo for n, photo in enumerate(photos)}
    for name, content in [*links.items(), *labels(format, [photo.stem for photo in photos])]:
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            file.hardlink_to(content)
        elif isinstance(content, Image.Image):
            content.save(file)
        else:
            file.write_text(content if isinstance(content, str) else json.dumps(content))


def check(data: Path, format: str, count: int) -> str:
    """Run the command in a process of its own, and give its processor time and peak memory."""
    words = [sys.executable, "-m", "oacbm_mm.cli.main", "check", data, "--out", data / "work_dirs"]
    with (data / ".log").open("w+") as log:
        _, status, used = os.wait4(subprocess.Popen(words, stdout=log, stderr=log).pid, 0)
    said = (data / ".log").read_text()
    assert not status and f"--format {format})" in said and f" {count} photos" in said, said
    return f"{used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss / 1e3:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[100, 5000, 10_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        photos = [Path(folder, f"photo{n}.jpg") for n in range(max(args.photos))]
        for photo in photos:
            blocks = Image.fromarray(rng.integers(0, 256, (6, 8, 3), dtype=np.uint8))
            blocks.resize((WIDTH, HEIGHT)).save(photo)
        for format in args.formats:
            cells = []
            for count in args.photos:
                with TemporaryDirectory(dir=folder) as data:
                    write(Path(data), format, photos[:count])
                    cells.append(check(Path(data), format, count))
            print(f"| `{format}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
