"""`oacbm check`."""

import argparse
from pathlib import Path

from oacbm_mm.cli._data import (
    add_column_arguments,
    add_concept_columns_argument,
    add_data_arguments,
)
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.io.outputs import output_folder

HELP = "Read a data set without training: count it, name its faults, draw a contact sheet."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_column_arguments(parser)
    add_concept_columns_argument(parser)
    parser.add_argument("--val", metavar="DATA", help="the data to score on, checked beside it")
    parser.add_argument("--concepts", metavar="TREE", help="the tree that the labels must fit")
    parser.add_argument(
        "--out",
        metavar="DIR",
        default="work_dirs/check",
        help="the folder for contact_sheet.png (default: %(default)s)",
    )
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.datasets.checks import check_data
    from oacbm_mm.datasets.layouts import Columns

    columns = Columns.of(
        args.image_column, args.label_column, args.group_column, args.concept_columns
    )
    out = Path(args.out).expanduser()
    with output_folder(out, "check", ["contact_sheet.png"], args.force):
        report = check_data(
            args.data,
            args.val,
            args.concepts,
            out,
            format=args.format,
            split=args.split,
            columns=columns,
        )
    report.print()
    return 1 if report.errors else 0
