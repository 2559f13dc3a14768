"""`oacbm audit`."""

import argparse
from pathlib import Path

from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._runs import add_config_arguments
from oacbm_mm.memory import keep_freed_memory

HELP = "Check that a checkpoint's concepts mean what they say."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("checkpoint", help="a .pth file, or a shipped model such as oacbm_mm::cub50")
    add("--out", metavar="DIR", required=True, help="write audit.json and audit.html here")
    add(
        "--checks",
        nargs="+",
        metavar="NAME",
        help="some of sparsity, locality, object_consistency, corrections, deletion, paint, "
        "within_species, reasons, calibration (default: all)",
    )
    add("--photos", type=int, metavar="N", help="edit only a sample of the test photos")
    add("--seed", type=int, default=0, help="for every random choice (default: 0)")
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.apis.audit import CHECKS, audit
    from oacbm_mm.apis.runs import load_config
    from oacbm_mm.experiments.audit_page import finding

    keep_freed_memory()
    results = audit(
        load_config(args.config, args.cfg_options),
        args.checkpoint,
        args.out,
        checks=args.checks or CHECKS,
        photos=args.photos,
        seed=args.seed,
        force=args.force,
    )
    for name, result in results["checks"].items():
        print("{}: {}. {}".format(*finding(name, result)))
    print(f"Plots: {Path(args.out, 'audit.html')}")
    return 0
