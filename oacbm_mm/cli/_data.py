"""The arguments that say where a user's data is and how to read it."""

import argparse


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="a folder of photos and their labels, or a file of labels")
    add(
        "--format",
        metavar="NAME",
        help="folders, table, masks, coco, labelme, yolo, voc, cvat, label-studio, partimagenet "
        "or cub (default: whichever is found)",
    )
    add("--split", metavar="NAME", help="the only split of DATA to read, or its folder's name")


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--image-column", metavar="NAME", help="a table's column of photos (default: found)")
    add("--label-column", metavar="NAME", help="a table's column of classes (default: found)")
    add(
        "--group-column",
        metavar="NAME",
        help="a table's column of groups, such as patients, to keep on one side of a holdout",
    )


def add_concept_columns_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--concept-columns",
        nargs="+",
        metavar="NAME",
        help="a table's columns of concept labels (default: those that the tree names, or found)",
    )
