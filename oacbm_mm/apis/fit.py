"""From a user's photos to a model, its scores and a report, in one folder."""

import copy
import io
import shutil
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS
from mmengine.runner import set_random_seed

from oacbm_mm.apis import runs
from oacbm_mm.concepts import ConceptTree
from oacbm_mm.concepts.draft import LLM
from oacbm_mm.datasets.alignment import Alignment
from oacbm_mm.datasets.layouts import Columns, Source, scoring_split
from oacbm_mm.engine.building import build_data, build_model, build_quietly
from oacbm_mm.engine.devices import Device, using_device
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.tuning import tune
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.inputs import checked_data, keep_copy
from oacbm_mm.fitting.misfiled import kept_doubts
from oacbm_mm.fitting.proposer_choice import (
    Choice,
    choose_by_answers,
    choose_by_framing,
    choose_by_training,
)
from oacbm_mm.fitting.recipe import Options, Plan, Settings
from oacbm_mm.fitting.run_folder import FINISHED, open_run, results_in, start_run
from oacbm_mm.fitting.scored_report import report_scored
from oacbm_mm.io import run_dir
from oacbm_mm.io.outputs import Outputs
from oacbm_mm.io.storage import PathLike, absolute, replacing
from oacbm_mm.models.checkpoints import describe, read_checkpoint, save_model
from oacbm_mm.shipped import model_path
from oacbm_mm.structures.operating_point import Percent

OVERLAYS = 50


def fit(
    data: PathLike,
    out: PathLike,
    concepts: PathLike | ConceptTree | None = None,
    val: PathLike | None = None,
    *,
    epochs: int | None = None,
    size: int | None = None,
    seed: int = 0,
    start_from: PathLike | None = None,
    untrained: bool = False,
    options: Options = None,
    llm: LLM | None = None,
    format: str | None = None,
    split: str | None = None,
    labels: PathLike | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    concept_columns: Sequence[str] | None = None,
    whole_frame: bool = False,
    tune: int | None = None,
    sensitivity: Mapping[str, Percent | None] | None = None,
    reject: Percent | None = None,
    force: bool = False,
    device: Device = None,
) -> dict[str, float]:
    """Check `data`, train on it, and return the scores on `val`, or else on a held-out fifth.

    The same call again resumes, or returns what it finds finished. docs/own-data.md has more.

    Args:
        data: A folder of photos and their labels, or a file of labels.
        out: The folder for the model and its results.
        concepts: The tree or its file. By default the data's own, or one that is made of the
            names of its parts and its table's columns of concepts.
        val: The data to score on.
        epochs: By default the recipe's, or more for few photos.
        size: The side of the model's input, in pixels.
        seed: For training and the held-out fifth.
        start_from: A checkpoint or shipped model whose grounder to start from.
        untrained: Train nothing, and score the tower alone on the same photos.
        options: Changes to the config, as `load_config` takes them.
        llm: Drafts the tree, where neither `concepts` nor the data gives one.
        format: The format of `data` and `val`, as `--format` names it. By default it is recognised.
        split: The split of `data` to train on.
        labels: Part labels for some of the photos of `data`, which is then class folders.
        image_column: The heading of the photos in the data's table. By default it is recognised.
        label_column: That of the classes. By default it is recognised.
        group_column: That of groups, such as patients, which no holdout or fold divides.
        concept_columns: Those of concept labels, beside the columns that the tree names. With
            neither, they are recognised.
        whole_frame: Take all of each photo as the object. By default that is found out.
        tune: How many of the guidance tower's last blocks to train on the concept labels.
        sensitivity: The percentage of its photos to find, for each class that is named.
        reject: The percentage of known photos that may be called unknown.
        force: Replace results in `out` that were changed, or that `fit` did not write.
        device: By default a GPU, if there is one.

    Returns:
        The contents of `metrics.json`: each score in percent, by a key such as "accuracy/top1".
    """
    recipe.check_bounds(epochs=epochs, size=size, seed=seed, tune=tune)
    if untrained and (epochs or start_from is not None):
        raise UserError("--untrained trains nothing. Leave out --epochs and --start-from.")
    if labels is not None and (untrained or start_from is not None):
        raise UserError("--labels fits probes afresh. Leave out --untrained and --start-from.")
    folder = absolute(out)
    columns = Columns.of(image_column, label_column, group_column, concept_columns)
    with using_device(device), open_run(folder, force) as outputs:
        tree, sources = checked_data(
            data, val, concepts, folder, llm, format, split, labels, columns
        )
        start = None if start_from is None else absolute(model_path(start_from))
        datasets = _dataset_settings(sources, tree, folder, seed, labels)
        plan = Plan(sources[0], tree, *datasets, epochs, size, seed, start, untrained, sources[-1])
        if plan.cannot_calibrate and not untrained:
            print(f"note: {plan.cannot_calibrate}, so the model is not calibrated.")
        if epochs and plan.kind == "class_labels":
            print("note: class labels are fitted at once, so --epochs changes nothing.")
        if plan.kind == "class_labels" and not (plan.has_classes or labels):
            raise UserError(f"{data} has no part labels, so {tree.source} needs two seen objects.")
        settings = recipe.settings_for(replace(plan, whole_frame=whole_frame, tune=tune))
        recipe.add_operating_point(settings, plan, sensitivity, reject)
        if labels is not None:
            recipe.check_takes_marks(recipe.compose(settings, options)[1])
        tuned_on = []
        if untrained and plan.kind == "masks":
            cfg = recipe.compose(settings, options)[1]
            changes = dict(plan.train, concepts=tree, test_mode=False)
            tuned_on.append(build_data(cfg, "test_dataloader", **changes))
            settings["model"]["background_threshold"] = _threshold(cfg, tuned_on[0], folder)
        cfg = start_run(folder, settings, options, tree, tuned_on)
        keep_copy(tree, folder / "concepts.csv", sources[0])
        return finish_run(cfg, outputs)


def _dataset_settings(
    sources: Sequence[Source], tree: ConceptTree, out: Path, seed: int, labels: PathLike | None
) -> tuple[Settings, Settings, int]:
    """Give the arguments of the training and the scored data set, and count the former."""
    train, test = (_arguments(source, out) for source in (sources[0], sources[-1]))
    if labels is not None:
        train["labels"] = str(absolute(labels))
    alignment = Alignment(sources[0], tree)
    classes = map(alignment.label, filter(alignment.uses, sources[0].samples))
    photos = max(1, sum(label is None or not tree.unseen_objects[label] for label in classes))
    if len(sources) > 1:
        return train, test, photos
    if (split := scoring_split(sources[0].splits)) not in (None, sources[0].split or split):
        print(
            f"note: a fifth of the photos is held out. To score {split!r}, give DATA to --val too."
        )
    rest, held = recipe.holdouts(seed)
    photos = round((1 - recipe.HELD_OUT) * photos)
    return {**train, "holdout": rest}, {**train, "holdout": held}, photos


def _arguments(source: Source, out: Path) -> Settings:
    """Say how to read `source` again."""
    split = source.split or ("all" if source.splits else None)
    concepts = str(out / "concepts.csv")
    keys = ("image_column", "label_column", "group_column", "concept_columns")
    named = {key: one for key, one in zip(keys, source.columns, strict=True) if one}
    return dict(
        data_root=str(source.path), split=split, format=source.kind, concepts=concepts, **named
    )


def _threshold(cfg: Config, data: Any, out: Path) -> float:
    """Choose the background threshold on the training photos, unless the run in `out` has one."""
    if results_in(out) and (kept := run_dir.recorded_inputs(out).get("model.background_threshold")):
        return float(kept)
    return tune(build_model(cfg, None), data, {}, recipe.THRESHOLD_PHOTOS)["background_threshold"]


def finish_run(cfg: Config, outputs: Outputs) -> dict[str, float]:
    """Do what is left of the run that `start_run` began, and return its scores."""
    return run_dir.once(
        outputs.folder / "metrics.json",
        lambda: _train_and_report(cfg, outputs),
        is_done=lambda _: outputs.is_current(*FINISHED),
    )


def _train_and_report(cfg: Config, outputs: Outputs) -> dict[str, float]:
    scored, out = build_quietly(DATASETS, cfg, cfg.test_dataloader.dataset), outputs.folder
    cfg, model, work_dir = copy.deepcopy(cfg), out / "model.pth", out / "training"
    cfg.default_hooks.visualization.interval = -(-len(scored) // OVERLAYS)
    cache = cfg.model.grounder.backbone.get("cache", False)
    print(f"The logs are in {work_dir}.", flush=True)
    with redirect_stdout(io.StringIO()):  # MMEngine writes the same to its log file.
        if not outputs.is_current(model.name):
            weights, meta = _train(cfg, scored.tree, work_dir)
            if meta["model"].get("proposer"):
                choice = _choose_proposer(cfg, weights, meta, scored, cache)
                meta["proposer_choice"] = str(choice)
                meta["model"]["proposer"] = meta["model"]["proposer"] if choice.keep else None
            save_model(weights, meta, model)
        metrics = _score_maps(runs.with_progress(cfg), model, work_dir, out)
    note = read_checkpoint(model)["meta"]["oacbm"].get("proposer_choice")
    notes = [note] if note else []
    return metrics | report_scored(model, scored, out, cache, notes, kept_doubts(work_dir))


def _choose_proposer(
    cfg: Config, weights: Any, meta: dict[str, Any], scored: Any, cache: bool
) -> Choice:
    if choice := choose_by_framing(meta["model"], weights):
        return choice
    with TemporaryDirectory() as folder:
        save_model(weights, meta, model := Path(folder, "model.pth"))
        if meta["model"].get("head"):
            return choose_by_answers(model, scored, cache)
        training = build_data(cfg, "train_dataloader") if cfg.get("train_dataloader") else []
        return choose_by_training(model, scored, training, cache)


def _train(cfg: Config, tree: ConceptTree, work_dir: Path) -> tuple[Any, dict[str, Any]]:
    """Train or resume, and return the weights and their description."""
    if not cfg.get("training_free"):
        saved = read_checkpoint(runs.train_quietly(cfg, work_dir))
        return saved["state_dict"], saved["meta"]["oacbm"]
    set_random_seed(cfg.randomness.seed)
    model = build_quietly(MODELS, cfg, cfg.model)
    model.grounder.start_training(tree)  # Stores the tree. The head keeps the tree's own weights.
    return model.state_dict(), describe(cfg, model.grounder)


def _score_maps(cfg: Config, model: Path, work_dir: Path, out: Path) -> dict[str, float]:
    """Measure what the report does not. Overlays are renamed, or COCO takes them for photos."""
    if isinstance(cfg.test_evaluator, list):
        cfg.test_evaluator = [
            one for one in cfg.test_evaluator if one["type"] not in recipe.REPORTED_METRICS
        ]
        if not cfg.test_evaluator:
            return {}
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
