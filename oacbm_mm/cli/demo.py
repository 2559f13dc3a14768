"""`oacbm demo`."""

import argparse

from oacbm_mm.cli._device import add_device_argument
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._runs import add_options_argument
from oacbm_mm.memory import keep_freed_memory

HELP = "Draw a small data set, then train on it, score and report: about four minutes on a CPU."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        metavar="DIR",
        default="work_dirs/demo",
        help="the folder for the photos and the results (default: %(default)s)",
    )
    add_options_argument(parser)
    add_device_argument(parser)
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.apis.demo import demo
    from oacbm_mm.fitting.run_folder import summary

    keep_freed_memory()
    print(summary(demo(args.out, args.cfg_options, args.force, args.device), args.out))
    return 0
