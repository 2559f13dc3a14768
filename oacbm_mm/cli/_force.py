"""The flag of every command that would otherwise keep a person's file."""

import argparse


def add_force_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace outputs that were changed since, or that oacbm did not write",
    )
