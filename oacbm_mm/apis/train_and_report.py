"""The steps that `fit` and `demo` share: claim a folder, train, save, score and report."""

import copy
import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from pprint import saferepr
from tempfile import TemporaryDirectory
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS
from mmengine.runner import set_random_seed

from oacbm_mm.apis import runs
from oacbm_mm.concepts import ConceptTree
from oacbm_mm.datasets.contents import contents_digest
from oacbm_mm.datasets.layouts import Source
from oacbm_mm.engine.building import build_data, build_quietly
from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError, listed
from oacbm_mm.evaluation.tables import summary_table
from oacbm_mm.explain.report import is_written
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.recipe import Options, Settings
from oacbm_mm.fitting.scored_report import report_scored, scorecard_lines
from oacbm_mm.io import migrate_v1, run_dir
from oacbm_mm.io.cache import tensor_key
from oacbm_mm.io.storage import PathLike, digest, is_whole, replacing
from oacbm_mm.models.checkpoints import describe, is_distilled, read_checkpoint, save_model

OVERLAYS = 50

OUTPUTS = (
    *("model.pth", "metrics.json", "report.html", "explanations.json", "per_class.json"),
    *("per_concept.csv", "overlays/**/*.overlay.jpg"),
    *("training/config.py", "training/last_checkpoint", "training/*.pth"),
)
"""What a run writes in its folder once it has claimed it."""

_RESULTS = ("model.pth", "metrics.json", "report.html", "training/last_checkpoint")
_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def results_in(out: Path) -> list[str]:
    return [name for name in _RESULTS if (out / name).exists()]


def began_uncalibrated(out: Path) -> bool:
    """Whether `out` holds a run that does not calibrate, as none of the first release does."""
    return bool(results_in(out)) and run_dir.recorded_inputs(out).get("model.calibrate") != "True"


def began_without_format(out: Path) -> bool:
    """Whether `out` holds a run whose config names no format, as none of the first release does."""
    keys = run_dir.recorded_inputs(out)
    return bool(results_in(out)) and "test_dataloader.dataset.format" not in keys


def takes_each_object(out: Path) -> bool:
    """Whether objects are cropped and proposed: always, unless the run in `out` began without."""
    keys = run_dir.recorded_inputs(out)
    return not results_in(out) or "test_dataloader.dataset.each_object" in keys


def start_run(
    out: Path,
    settings: Settings,
    options: Options,
    tree: ConceptTree,
    sources: Sequence[Source],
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

    def upgrade(record: run_dir.RunRecord) -> run_dir.RunRecord:
        return migrate_v1.fit_record(record, out / "config.py", inputs, tree.rows, sources, weights)

    return load_config(run_dir.claim(out, text, inputs, results_in(out), upgrade))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", saferepr(value)  # It sorts the keys of dicts in a list.


def _starting_weights(cfg: Config) -> dict[str, Any]:
    """Read `load_from`, refusing a grounder that does not fit: a partial load would skip it."""
    saved = read_checkpoint(cfg.load_from)
    if is_distilled(saved["meta"]["oacbm"]["model"]):
        raise UserError(f"{cfg.load_from} is distilled. Give --start-from its teacher.")
    weights, model = saved["state_dict"], build_quietly(MODELS, cfg, cfg.model)
    try:
        missing = model.load_state_dict(dict(weights), strict=False).missing_keys
        faults = [key for key in missing if key.startswith("grounder.") and "attributes" not in key]
    except RuntimeError as error:
        faults = [str(error).splitlines()[1].strip().partition(":")[0]]
    if faults:
        raise UserError(
            f"The grounder of {cfg.load_from} does not fit this model ({listed(faults, 2)}). "
            "Give its sizes with --cfg-options, or leave out --start-from."
        )
    return weights


def finish_run(cfg: Config, out: Path) -> dict[str, float]:
    """Do what is left of the run that `start_run` began in `out`, and return its scores."""
    return run_dir.once(
        out / "metrics.json",
        lambda: _train_and_report(cfg, out),
        is_done=lambda old: (
            isinstance(old, dict) and is_whole(out / "model.pth") and is_written(out)
        ),
    )


def _train_and_report(cfg: Config, out: Path) -> dict[str, float]:
    scored = build_quietly(DATASETS, cfg, cfg.test_dataloader.dataset)
    cfg, model, work_dir = copy.deepcopy(cfg), out / "model.pth", out / "training"
    cfg.default_hooks.visualization.interval = -(-len(scored) // OVERLAYS)
    print(f"The logs are in {work_dir}.", flush=True)
    with redirect_stdout(io.StringIO()):  # MMEngine writes the same to its log file.
        if not is_whole(model):
            save_model(*_train(cfg, scored.tree, work_dir), model)
        metrics = _score(runs.with_progress(cfg), model, work_dir, out)
    report_scored(cfg, model, scored, out)
    return metrics


def _train(cfg: Config, tree: ConceptTree, work_dir: Path) -> tuple[Any, dict[str, Any]]:
    """Train or resume, and return the weights and their description."""
    if not cfg.get("training_free"):
        saved = read_checkpoint(runs.train_quietly(cfg, work_dir))
        return saved["state_dict"], saved["meta"]["oacbm"]
    set_random_seed(cfg.randomness.seed)
    model = build_quietly(MODELS, cfg, cfg.model)
    model.grounder.start_training(tree)  # Stores the tree. The head keeps the tree's own weights.
    return model.state_dict(), describe(cfg, model.grounder)


def _score(cfg: Config, model: Path, work_dir: Path, out: Path) -> dict[str, float]:
    """Score the model. Overlays are renamed, or a COCO file would take them for its photos."""
    with TemporaryDirectory() as folder:
        scores, drawn = Path(folder, "scores"), Path(folder, "overlays")
        show_dir = drawn if cfg.model.type == "OACBMSegmentor" else None
        metrics = runs.test(cfg, model, out=scores, show_dir=show_dir, work_dir=work_dir)
        kept = {file: out / file.name for file in scores.glob("per_concept.csv")}
        for file in filter(Path.is_file, drawn.rglob("*.jpg")):
            kept[file] = out / file.relative_to(folder).with_suffix(".overlay.jpg")
        for file, target in kept.items():
            with replacing(target) as temporary:
                shutil.copyfile(file, temporary)
    return metrics


def summary(metrics: Mapping[str, float], out: PathLike) -> str:
    """Format the scores, the commonest confusions, the findings, and where the results are."""
    nothing = "Nothing was scored: that takes masks, two classes, or keypoints with boxes."
    names = ("report.html", "overlays", "metrics.json", "model.pth", "config.py")
    paths = {name: Path(out, name).expanduser() for name in names}
    lines = [f"{Path(n).stem.title() + ':':9} {path}" for n, path in paths.items() if path.exists()]
    return "\n".join(["", summary_table(metrics) or nothing, *scorecard_lines(out), "", *lines])
