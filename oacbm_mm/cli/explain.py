"""`oacbm explain`."""

import argparse
import math
from functools import reduce
from typing import TYPE_CHECKING

from oacbm_mm.cli._explain import add_photo_arguments, claimed, load_inferencer
from oacbm_mm.cli._heads import add_head_arguments, head_options
from oacbm_mm.errors import UserError
from oacbm_mm.shipped import CLASSIFIER

if TYPE_CHECKING:
    from oacbm_mm.explain.explanation import Explanation

HELP = "Classify photos, and show which concepts decided it and where they were seen."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_photo_arguments(parser, CLASSIFIER)
    add_head_arguments(parser)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=SCORE",
        help='set a score from 0 (absent) to 1 (present), as in "wing: black=0"; may be repeated',
    )
    parser.add_argument(
        "--off",
        action="append",
        default=[],
        metavar="NAME",
        help="let no class use this concept; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.explain.vocabularies import as_tree, check_has_objects
    from oacbm_mm.structures.rule import find_concept

    settings, options = [_setting(text) for text in args.set], head_options(args)
    tree = None if args.concepts is None else as_tree(args.concepts)
    if tree is not None:
        check_has_objects(tree)

    with claimed(args) as photos:
        inferencer = load_inferencer(args, tree, options)
        for name, _ in settings:
            find_concept(inferencer.tree, name)
        for name in args.off:
            inferencer.switch_off(name)

        from oacbm_mm.cli._report import report

        return report(inferencer, photos, args, True, lambda one: reduce(_set, settings, one))


def _set(explanation: "Explanation", setting: tuple[str, float]) -> "Explanation":
    return explanation.set_concept(*setting)


def _setting(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        score = float(number)
    except ValueError:
        score = math.nan
    if not (name.strip() and 0 <= score <= 1):
        raise UserError(
            f"--set got {text!r}. Give a concept and a score from 0 (absent) to 1 (present), "
            'as in "wing: black=0".'
        )
    return name.strip(), score
