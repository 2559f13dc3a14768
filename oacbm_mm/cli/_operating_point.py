"""The flags that name an operating point."""

import argparse

from oacbm_mm.errors import UserError
from oacbm_mm.structures.operating_point import checked_sensitivities


def add_point_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sensitivity",
        action="append",
        default=[],
        metavar="CLASS=PERCENT",
        help="the share of a class's photos to find, as in melanoma=95; CLASS=off for none",
    )
    parser.add_argument(
        "--reject",
        metavar="PERCENT",
        help='the share of known photos that may be "None of these"; 0 for none, or `default`',
    )


def sensitivities(args: argparse.Namespace) -> dict[str, float | None]:
    """Read each `--sensitivity` as a class's name and its percentage, or None."""
    asked: dict[str, str] = {}
    for text in args.sensitivity:
        name, _, percent = map(str.strip, text.rpartition("="))
        if not name:
            raise UserError(f"--sensitivity got {text!r}. Give CLASS=PERCENT, as in melanoma=95.")
        if name in asked:
            raise UserError(f"--sensitivity names {name!r} twice. Give it one percentage.")
        asked[name] = percent
    return checked_sensitivities(asked)
