"""`oacbm train`."""

import argparse

from oacbm_mm.cli._runs import add_run_arguments, export_local_rank
from oacbm_mm.memory import keep_freed_memory

HELP = "Train the model of a config."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="PATH",
        help="go on from a checkpoint (default: the latest in the work folder, if any)",
    )
    parser.add_argument("--no-validate", action="store_true", help="do not validate in training")
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate by the total batch size over auto_scale_lr.base_batch_size",
    )


def run(args: argparse.Namespace) -> int:
    from mmengine.dist import is_main_process

    from oacbm_mm.apis import runs

    keep_freed_memory()
    export_local_rank(args)
    checkpoint = runs.train(
        runs.load_config(args.config, args.cfg_options),
        work_dir=args.work_dir,
        resume=args.resume == "auto" or args.resume or False,
        amp=args.amp,
        validate=not args.no_validate,
        auto_scale_lr=args.auto_scale_lr,
        launcher=args.launcher,
    )
    if is_main_process():
        print(f"Checkpoint: {checkpoint}")
    return 0
