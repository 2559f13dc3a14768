"""`oacbm reproduce`."""

import argparse
from pathlib import Path

from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._runs import add_options_argument
from oacbm_mm.memory import keep_freed_memory

HELP = "Work out one of the paper's tables. Run it again to go on where it stopped."

_CONFIGS = {
    "grounding": "oacbm_mm::oacbm_adeparts.py",
    "classification": "oacbm_mm::oacbm_cub.py",
    "ablation": "oacbm_mm::oacbm_adeparts_paper.py",
}
_SETTINGS = ("only", "checkpoint", "seeds", "epochs", "subset", "llama")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", choices=list(_CONFIGS))
    add(
        "--config",
        help="our model, and the towers and data of all (default: oacbm_cub.py for classification, "
        "oacbm_adeparts.py for grounding, oacbm_adeparts_paper.py for the ablation)",
    )
    add_options_argument(parser)
    add("--out", metavar="DIR", help="default: work_dirs/reproduce/<config name>")
    add("--only", nargs="+", metavar="NAME", help="some of the methods, such as clip ours")
    add("--checkpoint", help="our model, trained already on the config, as the first seed")
    add("--seeds", type=int, metavar="N", help="how often our model is trained (default: 3)")
    add("--epochs", type=int, metavar="N", help="the ablation's schedule (default: 2)")
    add("--subset", type=int, metavar="N", help="photos that SALF-CBM circles (default: 50)")
    add("--llama", metavar="MODEL", help="the ablation's Llama (default: SmolLM2-360M-Instruct)")
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.apis.reproduce import reproduce
    from oacbm_mm.apis.runs import load_config

    keep_freed_memory()
    cfg = load_config(args.config or _CONFIGS[args.table], args.cfg_options)
    out = args.out or Path("work_dirs", "reproduce", Path(cfg.filename).stem)
    given = {name: value for name in _SETTINGS if (value := getattr(args, name)) is not None}
    print(f"\n{reproduce(args.table, cfg, out, force=args.force, **given)}")
    print(f"Written: {Path(out, args.table)}.md, .csv and .png")
    return 0
