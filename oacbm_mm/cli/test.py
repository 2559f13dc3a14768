"""`oacbm test`."""

import argparse

from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._runs import add_run_arguments, export_local_rank
from oacbm_mm.memory import keep_freed_memory

HELP = "Score a checkpoint on the test data of a config."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "checkpoint", nargs="?", help="a .pth file or oacbm_mm::NAME; none if nothing is trained"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="write metrics.json, concepts.json and label maps here"
    )
    parser.add_argument("--show", action="store_true", help="display each overlay in a window")
    parser.add_argument("--show-dir", metavar="DIR", help="write the overlays here")
    parser.add_argument(
        "--wait-time", type=float, default=2.0, help="seconds that --show displays each overlay"
    )
    parser.add_argument("--tta", action="store_true", help="average with the mirrored photo")
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from mmengine.dist import is_main_process

    from oacbm_mm.apis import runs

    keep_freed_memory()
    export_local_rank(args)
    metrics = runs.test(
        runs.load_config(args.config, args.cfg_options),
        args.checkpoint,
        out=args.out,
        show_dir=args.show_dir,
        show=args.show,
        wait_time=args.wait_time,
        work_dir=args.work_dir,
        amp=args.amp,
        tta=args.tta,
        launcher=args.launcher,
        force=args.force,
    )
    if is_main_process():
        width = max(map(len, metrics), default=0)
        for key, value in metrics.items():
            print(f"{key:<{width}}  {value:6.2f}")
    return 0
