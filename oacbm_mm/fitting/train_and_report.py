"""The steps that `fit` and `demo` share: train, save, score and report."""

import copy
import io
import json
import shutil
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS
from mmengine.runner import set_random_seed

from oacbm_mm.concepts import ConceptTree
from oacbm_mm.engine import runs
from oacbm_mm.engine.building import build_quietly
from oacbm_mm.evaluation.tables import summary_table
from oacbm_mm.inference.inferencer import ConceptInferencer
from oacbm_mm.io.storage import PathLike, replacing, write_json
from oacbm_mm.models.checkpoints import describe, read_checkpoint, save_model
from oacbm_mm.visualization.report import write_outputs

REPORT_PHOTOS = 12
OVERLAYS = 50


def complete(cfg: Config, out: Path) -> dict[str, float]:
    """Train, save, score and report in a claimed folder. What is done already is not redone."""
    model, metrics_file = out / "model.pth", out / "metrics.json"
    if model.exists() and metrics_file.exists() and (out / "report.html").exists():
        return json.loads(metrics_file.read_bytes())
    scored = build_quietly(DATASETS, cfg, cfg.test_dataloader.dataset)
    cfg, work_dir = _with_bar(cfg), out / "training"
    cfg.default_hooks.visualization.interval = -(-len(scored) // OVERLAYS)
    print(f"The logs are in {work_dir}.", flush=True)
    with redirect_stdout(io.StringIO()):  # MMEngine writes the same to its log file.
        if not model.exists():
            save_model(*_trained(cfg, scored.tree, work_dir), model)
        metrics = _scored(cfg, model, work_dir, out)
    photos = _report_photos(scored)
    print(f"Explaining {len(photos)} of the {len(scored)} scored photos.", flush=True)
    write_outputs(ConceptInferencer(model).stream(photos, classify=bool(cfg.model.head)), out)
    write_json(metrics_file, metrics)
    return metrics


def train_quietly(cfg: Config, work_dir: Path) -> Path:
    """Train or resume, with a progress bar in place of the log."""
    with redirect_stdout(io.StringIO()):
        fitted = cfg.train_cfg.get("type") == "FittingLoop"  # That shows its own progress.
        return runs.train(cfg if fitted else _with_bar(cfg), work_dir=work_dir, resume=True)


def _with_bar(cfg: Config) -> Config:
    cfg = copy.deepcopy(cfg)
    cfg.custom_hooks = [*cfg.get("custom_hooks", ()), dict(type="ProgressBarHook")]
    return cfg


def _report_photos(scored: Any) -> list[str]:
    """Evenly spaced. Unseen objects come last, since the head has no class for them."""
    count = min(REPORT_PHOTOS, len(scored))
    chosen = [scored.get_data_info(n * len(scored) // count) for n in range(count)]
    return [one["img_path"] for one in sorted(chosen, key=scored.is_unseen)]


def _trained(cfg: Config, tree: ConceptTree, work_dir: Path) -> tuple[Any, dict[str, Any]]:
    """The weights and their description."""
    if not cfg.get("training_free"):
        saved = read_checkpoint(runs.train(cfg, work_dir=work_dir, resume=True))
        return saved["state_dict"], saved["meta"]["oacbm"]
    set_random_seed(cfg.randomness.seed)
    model = build_quietly(MODELS, cfg, cfg.model)
    model.grounder.start_training(tree)  # Stores the tree. The head keeps the tree's own weights.
    return model.state_dict(), describe(cfg, model.grounder)


def _scored(cfg: Config, model: Path, work_dir: Path, out: Path) -> dict[str, float]:
    """No picture keeps its photo's name: COCO files find photos by name, perhaps in `out` too."""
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
    """The scores, and where the results are."""
    nothing = "Nothing was scored: that takes masks, two classes, or keypoints with boxes."
    names = ("report.html", "overlays", "metrics.json", "model.pth", "config.py")
    paths = {name: Path(out, name).expanduser() for name in names}
    lines = [f"{Path(n).stem.title() + ':':9} {path}" for n, path in paths.items() if path.exists()]
    return "\n".join(["", summary_table(metrics) or nothing, "", *lines])
