"""`oacbm fit`."""

import argparse

from oacbm_mm.cli._data import (
    add_column_arguments,
    add_concept_columns_argument,
    add_data_arguments,
)
from oacbm_mm.cli._device import add_device_argument
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._llm import add_llm_arguments, llm_from_args, positive
from oacbm_mm.cli._operating_point import add_point_arguments, sensitivities
from oacbm_mm.cli._runs import add_options_argument
from oacbm_mm.memory import keep_freed_memory

HELP = "Train on your own photos, with whichever labels they have; then score and report."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_column_arguments(parser)
    add_concept_columns_argument(parser)
    add = parser.add_argument
    add("--out", metavar="DIR", required=True, help="the folder for the model and its results")
    add("--concepts", metavar="TREE", help="the tree (default: the data's own, or its part names)")
    add("--labels", metavar="FILE", help="part labels for a few photos of DATA's class folders")
    add("--val", metavar="DATA", help="the data to score on (default: a held-out fifth)")
    add(
        "--epochs",
        type=positive,
        metavar="N",
        help="(default: the recipe's, or more for few photos)",
    )
    add("--size", type=positive, metavar="PIXELS", help="the side of the model's input")
    add("--seed", type=int, default=0, help="for training and the held-out fifth (default: 0)")
    add(
        "--start-from",
        metavar="CHECKPOINT",
        help="a trained grounder to start from, such as oacbm_mm::adeparts",
    )
    add("--untrained", action="store_true", help="train nothing, and score the tower alone")
    add("--whole-frame", action="store_true", help="take all of each photo as the object")
    add("--tune", type=positive, metavar="N", help="train the last N blocks on concept labels")
    add_point_arguments(parser)
    add_options_argument(parser)
    add_llm_arguments(parser)
    add_device_argument(parser)
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    llm = llm_from_args(args)

    from oacbm_mm.apis.fit import fit
    from oacbm_mm.fitting.run_folder import summary

    keep_freed_memory()
    metrics = fit(
        args.data,
        args.out,
        args.concepts,
        args.val,
        epochs=args.epochs,
        size=args.size,
        seed=args.seed,
        start_from=args.start_from,
        untrained=args.untrained,
        options=args.cfg_options,
        llm=llm,
        format=args.format,
        split=args.split,
        labels=args.labels,
        image_column=args.image_column,
        label_column=args.label_column,
        group_column=args.group_column,
        concept_columns=args.concept_columns,
        whole_frame=args.whole_frame,
        tune=args.tune,
        sensitivity=sensitivities(args),
        reject=args.reject,
        force=args.force,
        device=args.device,
    )
    print(summary(metrics, args.out))
    return 0
