"""The flags and the steps that `explain` and `ground` share."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oacbm_mm.cli._device import add_device_argument
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._llm import positive
from oacbm_mm.cli._ranks import Ranks
from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import locked_folder
from oacbm_mm.io.progress import print_line
from oacbm_mm.memory import loading
from oacbm_mm.shipped import model_path

if TYPE_CHECKING:
    from oacbm_mm.concepts.tree import ConceptTree
    from oacbm_mm.explain.inferencer import ConceptInferencer
    from oacbm_mm.explain.inputs import Failures


def add_photo_arguments(parser: argparse.ArgumentParser, model: str) -> None:
    parser.add_argument("photos", metavar="PHOTO", nargs="+", help="photos, or folders of them")
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="write report.html and explanations.json here"
    )
    parser.add_argument(
        "--model", default=model, help="a checkpoint, or a shipped model (default: %(default)s)"
    )
    parser.add_argument("--concepts", metavar="TREE", help="a tree file (default: the model's)")
    region = parser.add_mutually_exclusive_group()
    region.add_argument(
        "--box",
        nargs=4,
        type=float,
        metavar=("X0", "Y0", "X1", "Y1"),
        help="where the object is, in pixels of the upright photo; for one photo",
    )
    region.add_argument(
        "--mask", metavar="FILE", help="an image of the photo's size, white on the object"
    )
    parser.add_argument(
        "--all-objects",
        action="store_true",
        help="answer for every object of a photo, and not only for the main one",
    )
    parser.add_argument(
        "--crop",
        action=argparse.BooleanOptionalAction,
        help="find the objects, or take the given one, and read each in a crop of its own "
        "(default: as the model says, and no crop for --box and --mask)",
    )
    parser.add_argument(
        "--save-coco",
        action="store_true",
        help="also write the objects and their parts to predictions.coco.json, to label from",
    )
    parser.add_argument(
        "--save-csv",
        action="store_true",
        help="also write explanations.csv, with a row for each photo or object",
    )
    add_device_argument(parser)
    parser.add_argument(
        "--batch-size",
        type=positive,
        metavar="N",
        help="the most photos at once (default: by the device and its memory)",
    )
    parser.add_argument(
        "--precision",
        choices=["float32", "float16", "bfloat16"],
        help="of the towers (default: float16 under CUDA, and else float32)",
    )
    parser.add_argument("--fast", action="store_true", help="run the towers in int8, on the CPU")
    add_force_argument(parser)


@contextmanager
def claimed(args: argparse.Namespace) -> Iterator[list[str]]:
    """Refuse what can be refused before torch is imported, lock `--out`, and give the photos.

    Of several processes only the first does, since it alone writes.
    """
    from oacbm_mm.explain.inputs import named_sources

    if Ranks.from_environment().rank:
        yield []
        return
    _check_out(Path(args.out))
    photos = [name for name, _ in named_sources(args.photos)]
    _check_any_opens(photos)
    if args.box is not None or args.mask is not None:
        _check_object(args, photos)
    model_path(args.model)
    with locked_folder(args.out):
        yield photos


def _check_out(out: Path) -> None:
    nearest = next(path for path in (out, *out.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(f"Cannot write in {out}: {nearest} is a file. Give --out a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"Cannot write in {nearest}. Give --out a folder that you can write to.")


def _check_any_opens(photos: list[str]) -> None:
    from oacbm_mm.explain.inputs import stored_size

    failures = []
    for photo in photos:
        try:
            stored_size(photo)
            return
        except UserError as error:
            failures.append((photo, str(error)))
    raise nothing_read(failures)


def _check_object(args: argparse.Namespace, photos: list[str]) -> None:
    from oacbm_mm.explain.regions import unit_box, upright_mask
    from oacbm_mm.io.photos import read_frame

    if len(photos) > 1:
        flag = "--box" if args.box else "--mask"
        raise UserError(f"{flag} is for one photo, and {len(photos)} were given. Give just one.")
    frame = read_frame(photos[0])
    if args.box:
        unit_box(args.box, frame.size, photos[0])
    else:
        upright_mask(args.mask, frame)


def nothing_read(failures: "Failures") -> UserError:
    if len(failures) == 1:
        return UserError(failures[0][1])
    print_failures(failures)
    return UserError("No photo could be read, so nothing was written. Give a photo or a folder.")


def load_inferencer(
    args: argparse.Namespace, tree: "ConceptTree | None", options: dict[str, Any]
) -> "ConceptInferencer":
    with loading():
        from oacbm_mm.explain.inferencer import ConceptInferencer

        device = args.device if args.fast else Ranks.from_environment().device(args.device)
        settings = {name: vars(args)[name] for name in ("fast", "crop", "batch_size", "precision")}
        return ConceptInferencer(args.model, tree, device, options, **settings)


def print_failures(failures: "Failures") -> None:
    for _, message in failures:
        print_line(f"oacbm: skipped: {message}", file=sys.stderr)
