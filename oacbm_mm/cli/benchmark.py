"""`oacbm benchmark`."""

import argparse
from pathlib import Path

from oacbm_mm.cli._device import add_device_argument
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.memory import keep_freed_memory
from oacbm_mm.shipped import GROUNDER

HELP = "Time the model beside its towers, the paper-size neck and a ResNet-50."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", required=True, help="write benchmark.json and benchmark.png here")
    add("--model", default=GROUNDER, help="a checkpoint, or a shipped model (default: %(default)s)")
    add("--photos", metavar="DIR", help="take eight photos from here (default: drawn ones)")
    add("--rounds", type=int, default=5, metavar="N", help="timed runs of each (default: 5)")
    add("--no-joint", action="store_true", help="leave out the paper-size neck")
    add("--no-fast", action="store_true", help="leave out whole explanations and the ResNet-50")
    add_device_argument(parser)
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.apis.benchmark import benchmark
    from oacbm_mm.io.tables import format_table

    keep_freed_memory()
    results = benchmark(
        args.out,
        model=args.model,
        photos=args.photos,
        rounds=args.rounds,
        joint=not args.no_joint,
        fast=not args.no_fast,
        force=args.force,
        device=args.device,
    )
    rows = []
    for name, row in results["timings"].items():
        times = (f"{1000 * row[key]:,.1f}" for key in ("median", "low", "high"))
        rows.append([name, *times, row["peak_memory_mb"]])
    table = format_table(["job", "ms a photo", "fastest", "slowest", "peak MB"], rows)
    print(table, *(f"{key}: {x:.2f}" for key, x in results.items() if "/" in key), sep="\n")
    print(f"Written: {Path(args.out, 'benchmark.json')}")
    return 0
