"""`oacbm distil`."""

import argparse
from pathlib import Path

from oacbm_mm.cli._data import add_data_arguments
from oacbm_mm.cli._device import add_device_argument
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._llm import positive
from oacbm_mm.memory import keep_freed_memory
from oacbm_mm.shipped import STUDENT_TOWER, model_path

HELP = "Train a small, fast copy of a model for a fixed vocabulary, from photos with no labels."
_WORDS = {
    "same_class": "Photos given the same class: {:.1f}%",
    "same_place": "Visible parts found in the same place: {:.1f}%",
    "mask_iou": "IoU of the object masks: {:.1f}%",
    "score_difference": "Mean difference of a concept's score: {:.3f}",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the teacher: a .pth file, or such as oacbm_mm::cub50")
    add_data_arguments(parser)
    add("--out", metavar="DIR", required=True, help="the folder for the student")
    add("--concepts", metavar="TREE", help="the student's tree (default: the teacher's)")
    add("--tower", default=STUDENT_TOWER, help="a DINOv2's name or folder (default: %(default)s)")
    add("--size", type=positive, default=224, metavar="PIXELS", help="its input (default: 224)")
    add("--epochs", type=positive, metavar="N", help="(default: from the number of photos)")
    add("--seed", type=int, default=0, help="for training and the held-out tenth (default: 0)")
    add("--fast", action="store_true", help="run the teacher's towers on the CPU in int8")
    add_device_argument(parser)
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    model_path(args.model)

    from oacbm_mm.apis.distil import distil

    keep_freed_memory()
    names = ("concepts", "tower", "size", "epochs", "seed", "format", "split", "force", "device")
    given = {name: vars(args)[name] for name in (*names, "fast")}
    found = distil(args.model, args.data, args.out, **given)
    print(f"Against the teacher, on a held-out tenth of the {found['photos']:,} photos:")
    print(
        *(f"  {text.format(found[key])}" for key, text in _WORDS.items() if key in found), sep="\n"
    )
    print(
        f"Use it with: oacbm explain PHOTO --model {Path(args.out, 'model.pth')} --fast --out DIR"
    )
    return 0
