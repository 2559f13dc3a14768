"""`oacbm export`."""

import argparse
from pathlib import Path

from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._heads import add_head_arguments, head_options
from oacbm_mm.shipped import model_path

HELP = "Write a checkpoint as one ONNX file, with its towers, vocabulary and preprocessing."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a .pth file, or a shipped model such as oacbm_mm::cub50")
    add("--out", metavar="FILE", help="default: <checkpoint's name>.onnx, in the current folder")
    add("--concepts", metavar="TREE", help="a tree file (default: the model's)")
    add("--int8", action="store_true", help="towers in int8: about a third of the size, and faster")
    add("--photos", metavar="DIR", help="check the file on 16 of these (default: two samples)")
    add_head_arguments(parser)
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    default, options = f"{model_path(args.checkpoint).stem}.onnx", head_options(args)
    out = Path(args.out or default).expanduser()

    from oacbm_mm.apis.export import export

    print("Exporting. This takes a minute or two.", flush=True)
    differences = export(
        args.checkpoint, out, args.concepts, options, args.int8, args.force, args.photos
    )
    each = ", ".join(f"{name} {value:.1e}" for name, value in differences.items())
    print(f"{'Mean differences' if args.int8 else 'Differences'} from explain: {each}")
    print(f"Written: {out} ({out.stat().st_size / 1e6:,.0f} MB)")
    return 0
