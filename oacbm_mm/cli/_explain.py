"""The flags and the steps that `explain` and `ground` share."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oacbm_mm import __version__
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.errors import UserError
from oacbm_mm.io.progress import print_line
from oacbm_mm.io.storage import digest
from oacbm_mm.memory import loading
from oacbm_mm.shipped import model_path

if TYPE_CHECKING:
    from oacbm_mm.concepts.tree import ConceptTree
    from oacbm_mm.explain.explanation import Explanation
    from oacbm_mm.explain.inferencer import ConceptInferencer

Failures = list[tuple[str, str]]

_PHOTOS_PRINTED = 5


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
    parser.add_argument("--device", help="cpu, cuda:0, ... (default: a GPU if there is one)")
    parser.add_argument("--fast", action="store_true", help="run the towers in int8, on the CPU")
    add_force_argument(parser)


def check_inputs(args: argparse.Namespace) -> list[str]:
    """Refuse what can be refused before torch is imported. Returns the photos' paths."""
    from oacbm_mm.explain.inputs import named_sources

    _check_out(Path(args.out))
    photos = [name for name, _ in named_sources(args.photos)]
    _check_any_opens(photos)
    if args.box is not None or args.mask is not None:
        _check_object(args, photos)
    model_path(args.model)
    return photos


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
    raise _nothing_read(failures)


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


def _nothing_read(failures: Failures) -> UserError:
    if len(failures) == 1:
        return UserError(failures[0][1])
    _print_failures(failures)
    return UserError("No photo could be read, so nothing was written. Give a photo or a folder.")


def load_inferencer(
    args: argparse.Namespace, tree: "ConceptTree | None", options: dict[str, Any]
) -> "ConceptInferencer":
    with loading():
        from oacbm_mm.explain.inferencer import ConceptInferencer

        return ConceptInferencer(args.model, tree, args.device, options, args.fast, crop=args.crop)


def report(
    inferencer: "ConceptInferencer",
    photos: list[str],
    args: argparse.Namespace,
    classify: bool,
    correct: Callable[["Explanation"], "Explanation"] = lambda explanation: explanation,
) -> int:
    """Write the files, unless no photo could be read, and return the exit status.

    The same command on the same files goes on where an earlier one stopped.
    """
    from oacbm_mm.explain.report import COCO, Spool
    from oacbm_mm.explain.terminal import note_lines, photo_summary

    spool = Spool(args.out, _run_id(inferencer.tree, photos, args), args.save_coco, args.force)
    failures, named, shared_notes = list(spool.failures), 0, dict[str, None]()
    if done := spool.count + len(failures):
        print_line(f"Resuming after {done:,} of {len(photos):,} photos.")
    try:
        for explanation in _explanations(inferencer, photos[done:], args, failures, classify):
            explanation, done = correct(explanation), photos.index(explanation.image, done) + 1
            # A batch is read ahead, so the list may already hold failures that come later.
            spool.add(explanation, failures[len(spool.failures) : done - 1 - spool.count])
            _print_failures(failures[named:])
            named = len(failures)
            shared_notes |= dict.fromkeys(explanation.shared_notes)
            if spool.count <= _PHOTOS_PRINTED:
                print_line(photo_summary(explanation))
    finally:
        if not (count := spool.count):
            spool.remove()
    if not count:
        raise _nothing_read(failures)
    _print_failures(failures[named:])
    spool.publish(failures)
    for note in note_lines(shared_notes):
        print_line(note)
    print_line(_closing_line(count, len(failures), spool.unknown, args.out))
    if args.save_coco:
        print_line(f"The COCO file is {os.path.join(args.out, COCO)}")
    return 1 if failures else 0


def _run_id(tree: "ConceptTree", photos: list[str], args: argparse.Namespace) -> str:
    """Name the run by the release, its flags, its tree, and each input file's size and date."""
    flags = sorted(
        (name, value) for name, value in vars(args).items() if name not in ("out", "force")
    )
    stamps = []
    for path in filter(None, (model_path(args.model), args.mask, *photos)):
        stat = os.stat(path) if os.path.exists(path) else None
        stamps.append((path, stat and (stat.st_size, stat.st_mtime_ns)))
    return digest(ascii((__version__, flags, tree.rows, stamps)))[:10]


def _explanations(
    inferencer: "ConceptInferencer",
    photos: list[str],
    args: argparse.Namespace,
    failures: Failures,
    classify: bool,
) -> Iterator["Explanation"]:
    if not photos or (args.box is None and args.mask is None):
        return inferencer.stream(photos, None, failures, classify, args.all_objects)
    photo = inferencer.encode(photos[0])
    answer = photo.explain if classify else photo.ground
    return iter([answer(None, args.box, args.mask, args.all_objects)])


def _closing_line(count: int, failed: int, unknown: int, out: str) -> str:
    return (
        f"{count:,} photo{'s' * (count != 1)}"
        + f", {failed:,} failed" * bool(failed)
        + f', {unknown:,} unknown ("None of these")' * bool(unknown)
        + f". Only the first {_PHOTOS_PRINTED} are printed" * (count > _PHOTOS_PRINTED)
        + f". The report is {os.path.join(out, 'report.html')}"
    )


def _print_failures(failures: Failures) -> None:
    for _, message in failures:
        print_line(f"oacbm: skipped: {message}", file=sys.stderr)
