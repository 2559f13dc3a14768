"""From a user's photos to a model, its scores and a report, in one folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from oacbm_mm.apis.train_and_report import (
    OUTPUTS,
    began_uncalibrated,
    began_without_format,
    finish_run,
    results_in,
    start_run,
    takes_each_object,
)
from oacbm_mm.concepts import ConceptTree
from oacbm_mm.concepts.draft import LLM
from oacbm_mm.datasets.alignment import Alignment
from oacbm_mm.datasets.layouts import Source, scoring_split
from oacbm_mm.engine.building import build_data, build_model
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.tuning import tune
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.inputs import checked_data, keep_copy
from oacbm_mm.fitting.recipe import Options, Plan, Settings
from oacbm_mm.io.run_dir import occupied, recorded_inputs
from oacbm_mm.io.storage import PathLike, absolute
from oacbm_mm.shipped import model_path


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
) -> dict[str, float]:
    """Check `data`, train on it, and return the scores on `val`, or else on a held-out fifth.

    The same call again resumes, or returns what it finds finished. docs/own-data.md has more.

    Args:
        start_from: A checkpoint or shipped model whose grounder to start from.
        untrained: Train nothing, and score the tower alone on the same photos.
        options: Changes to the config, as `load_config` takes them.
        llm: Drafts the tree, where neither `concepts` nor the data gives one.
        format: The format of `data` and `val`, as `--format` names it. By default it is recognised.
        split: The split of `data` to train on.
        labels: Part labels for some of the photos of `data`, which is then class folders.
    """
    recipe.check_bounds(epochs=epochs, size=size, seed=seed)
    if untrained and (epochs or start_from is not None):
        raise UserError("--untrained trains nothing. Leave out --epochs and --start-from.")
    if labels is not None and (untrained or start_from is not None):
        raise UserError("--labels fits probes afresh. Leave out --untrained and --start-from.")
    folder = absolute(out)
    with occupied(folder, OUTPUTS):
        tree, sources = checked_data(data, val, concepts, folder, llm, format, split, labels)
        start = None if start_from is None else absolute(model_path(start_from))
        datasets = _dataset_settings(sources, tree, folder, seed, labels)
        plan = Plan(sources[0], tree, *datasets, epochs, size, seed, start, untrained)
        plan = replace(plan, scored=sources[-1])
        if began_uncalibrated(folder) or not recipe.can_calibrate(plan, options):
            plan = replace(plan, calibrate=False)
        if labels is not None and not plan.calibrate:
            raise UserError(recipe.NO_PROBES)
        if epochs and plan.fitted_at_once:
            print("note: class labels are fitted at once, so --epochs changes nothing.")
        if plan.kind == "class labels" and not (plan.has_classes or labels):
            raise UserError(f"{data} has no part labels, so {tree.source} needs two seen objects.")
        settings = recipe.settings_for(plan)
        tuned_on = []
        if untrained and plan.kind == "masks":
            cfg = recipe.compose(settings, options)[1]
            changes = dict(plan.train, concepts=tree, test_mode=False)
            tuned_on.append(build_data(cfg, "test_dataloader", **changes))
            settings["model"]["background_threshold"] = _threshold(cfg, tuned_on[0], folder)
        cfg = start_run(folder, settings, options, tree, sources, tuned_on)
        keep_copy(tree, folder / "concepts.csv", sources[0])
        return finish_run(cfg, folder)


def _dataset_settings(
    sources: Sequence[Source], tree: ConceptTree, out: Path, seed: int, labels: PathLike | None
) -> tuple[Settings, Settings, int]:
    """Give the arguments of the training and the scored data set, and count the former."""
    train, test = (_arguments(one, out) for one in (sources[0], sources[-1]))
    if labels is not None:
        train["labels"] = str(absolute(labels))
    alignment = Alignment(sources[0], tree)
    classes = map(alignment.label, filter(alignment.uses, sources[0].samples))
    photos = max(1, sum(label is None or not tree.unseen_objects[label] for label in classes))
    if len(sources) > 1:
        return train, test, photos
    if (own := scoring_split(sources[0].splits)) not in (None, sources[0].split or own):
        print(f"note: a fifth of the photos is held out. To score {own!r}, give DATA to --val too.")
    rest, held = recipe.holdouts(seed)
    photos = round((1 - recipe.HELD_OUT) * photos)
    return {**train, "holdout": rest}, {**train, "holdout": held}, photos


def _arguments(source: Source, out: Path) -> Settings:
    """Say how to read `source` again, in the words of the run that `out` already holds."""
    shared: Settings = dict(
        data_root=str(source.path), split=source.split, concepts=str(out / "concepts.csv")
    )
    if takes_each_object(out):
        shared["each_object"] = True
    if began_without_format(out):
        return shared
    split = source.split or ("all" if source.splits else None)
    return {**shared, "split": split, "format": source.kind}


def _threshold(cfg: Config, data: Any, out: Path) -> float:
    """Choose the background threshold on the training photos, unless the run in `out` has one."""
    if results_in(out) and (kept := recorded_inputs(out).get("model.background_threshold")):
        return float(kept)
    return tune(build_model(cfg, None), data, {}, recipe.THRESHOLD_PHOTOS)["background_threshold"]
