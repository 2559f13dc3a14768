"""The paper's tables, on any data set that has a config. docs/reproducing.md describes them."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config

from oacbm_mm.apis.runs import train_quietly
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.iou import PROTOCOLS
from oacbm_mm.experiments.reproduce import tables
from oacbm_mm.experiments.reproduce.comparison import write_comparison
from oacbm_mm.io.outputs import output_folder
from oacbm_mm.io.storage import PathLike
from oacbm_mm.shipped import model_path

_MAPS, _CLASSES = (
    [*(f"{one}/hIoU" for one in PROTOCOLS), "object/IoU"],
    ["accuracy/top1", "pointing"],
)
# Each table's rows, their short names, and the keys that it shows.
_TABLES = {
    "grounding": (tables.grounding, [*tables.GROUNDERS, "ours"], _MAPS),
    "classification": (tables.classification, [*tables.CLASSIFIERS, "ours", "probe"], _CLASSES),
    "ablation": (tables.ablation, ["full", "no_hc", "no_ca", "llama"], [*_MAPS, *_CLASSES]),
}


def reproduce(
    table: str,
    cfg: Config,
    out: PathLike,
    *,
    only: Sequence[str] | None = None,
    checkpoint: PathLike | None = None,
    seeds: int = 3,
    epochs: int = 2,
    subset: int = 50,
    llama: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    force: bool = False,
) -> str:
    """Run what `out` lacks, write `<table>.md`, `.csv` and `.png` there, and return the Markdown.

    Args:
        table: "grounding", "classification" or "ablation".
        cfg: Our model, and the towers and data that every method gets.
        only: The short names of the methods to run. By default all.
        checkpoint: Our model, trained already on `cfg`. It stands for the first seed.
        seeds: How often our model is trained, but for the ablation.
        epochs: The ablation's schedule.
        subset: The training photos that SALF-CBM circles.
        llama: The ablation's language model.
        force: Replace those files even if they were changed, or are not ours.
    """
    if table not in _TABLES:
        raise UserError(f"No table is named {table!r}. Use one of {', '.join(_TABLES)}.")
    rows, methods, keys = _TABLES[table]
    if unknown := set(only or ()) - set(methods):
        raise UserError(f"{table} has no {min(unknown)!r}. Use some of {', '.join(methods)}.")
    for flag, value, least in (("seeds", seeds, 1), ("epochs", epochs, 1), ("subset", subset, 2)):
        if value < least:
            raise UserError(f"--{flag} is {value}. Give {least} or more.")
    if cfg.get("model", {}).get("grounder", {}).get("type") != "Grounder" or not cfg.get(
        "train_cfg"
    ):
        raise UserError(f"{cfg.filename} trains no model of ours. Give one such as oacbm_cub.py.")
    given = None if checkpoint is None else model_path(checkpoint).resolve()
    folder = Path(out).expanduser()
    names = [f"{table}.{suffix}" for suffix in ("md", "csv", "png")]
    with output_folder(folder, "reproduce", names, force):
        study = tables.Study(
            cfg, folder, only or methods, seeds, epochs, subset, llama, given, train_quietly
        )
        if given:
            study.check_checkpoint()
        if not (entries := list(rows(study))):
            raise UserError(f"Under {cfg.filename} that row is the same as `full`. Ask for `full`.")
        return write_comparison(entries, keys, folder / table)
