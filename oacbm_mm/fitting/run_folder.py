"""The folder of `oacbm fit` and `oacbm demo`: which run it holds, and what that left."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from pprint import saferepr
from typing import Any

from mmengine.config import Config
from mmengine.registry import MODELS

from oacbm_mm.concepts import ConceptTree
from oacbm_mm.datasets.contents import contents_digest
from oacbm_mm.engine.building import build_data, build_quietly
from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError, listed
from oacbm_mm.evaluation.tables import summary_table
from oacbm_mm.explain.report import SCORECARD
from oacbm_mm.explain.summary import score_lines, summary_lines, unreadable_lines
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.recipe import Options, Settings
from oacbm_mm.io import run_dir
from oacbm_mm.io.cache import tensor_key
from oacbm_mm.io.outputs import Outputs
from oacbm_mm.io.storage import PathLike, digest
from oacbm_mm.models.checkpoints import read_checkpoint

FINISHED = ("model.pth", "metrics.json", "report.html", "explanations.json", "per_class.json")
"""What every finished run leaves in its folder."""

_SOMETIMES = ("per_concept.csv", "contact_sheet.png")
_WORKING = ("training/config.py", "training/last_checkpoint", "training/*.pth")
_OVERLAYS = "overlays/**/*.overlay.jpg"
_RESULTS = ("model.pth", "metrics.json", "report.html", "training/last_checkpoint")
_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def open_run(out: Path, force: bool) -> AbstractContextManager[Outputs]:
    """Lock the folder, and keep what a person put or changed there."""
    outputs = Outputs(out, "fit", FINISHED + _SOMETIMES, force, [_OVERLAYS.replace("**/", "")])
    return run_dir.occupied(outputs, (*_WORKING, _OVERLAYS))


def results_in(out: Path) -> list[str]:
    return [name for name in _RESULTS if (out / name).exists()]


def start_run(
    out: Path,
    settings: Settings,
    options: Options,
    tree: ConceptTree,
    tuned_on: Sequence[Any] = (),
) -> Config:
    """Write `config.py` in `out` and load it, unless the folder holds another run's results.

    Args:
        tuned_on: Data sets that the settings were chosen on, besides those that they name.
    """
    text, cfg = recipe.compose(settings, options)
    weights = _starting_weights(cfg) if cfg.get("load_from") else {}
    datasets = (build_data(cfg, key, concepts=tree) for key in _LOADERS if cfg.get(key))
    inputs = dict(_flat(cfg.to_dict()))
    if weights:
        inputs["the starting weights"] = digest(*map(tensor_key, weights.values()))
    inputs["the tree"] = digest(repr(tree.rows))
    inputs["the data"] = digest(*map(contents_digest, [*datasets, *tuned_on]))

    return load_config(run_dir.claim(out, text, inputs, results_in(out)))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            text = saferepr(value)  # It sorts the keys of dicts in a list.
            yield f"{prefix}{key}", digest(text) if os.sep in text else text  # Paths are private.


def _starting_weights(cfg: Config) -> dict[str, Any]:
    """Read `load_from`, refusing a grounder that does not fit: a partial load would skip it."""
    saved = read_checkpoint(cfg.load_from)
    weights, model = saved["state_dict"], build_quietly(MODELS, cfg, cfg.model)
    try:
        missing = model.load_state_dict(dict(weights), strict=False).missing_keys
        faults = [key for key in missing if key.startswith("grounder.") and "attributes" not in key]
    except RuntimeError as error:
        faults = [str(error).splitlines()[1].strip().partition(":")[0]]
    if faults:
        raise UserError(
            f"The grounder of {cfg.load_from} does not fit this model ({listed(faults, 2)}). "
            "Leave out the options that change it, or --start-from."
        )
    return weights


def summary(metrics: Mapping[str, float], out: PathLike) -> str:
    """Format the unreadable concepts, the scores, what went wrong, and where the results are."""
    nothing = "Nothing was scored: that takes masks, two classes, or keypoints with boxes."
    names = ("report.html", "overlays", "metrics.json", "model.pth", "config.py")
    paths = {name: Path(out, name).expanduser() for name in names}
    lines = [f"{Path(n).stem.title() + ':':9} {path}" for n, path in paths.items() if path.exists()]
    card = json.loads(Path(out, SCORECARD).expanduser().read_bytes())
    details = [*score_lines(card), *summary_lines(card), *(f"\n{note}" for note in card["scoring"])]
    table = summary_table(metrics) or nothing
    return "\n".join(["", *unreadable_lines(card), table, *details, "", *lines])
