"""From a user's photos to a model, its scores and a report, in one folder."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmengine.config import Config

from oacbm_mm.concepts import ConceptTree, read_tree, write_template, write_tree
from oacbm_mm.concepts.draft import LLM, draft_tree
from oacbm_mm.concepts.draft.sources import from_words
from oacbm_mm.concepts.lint import lint
from oacbm_mm.datasets.alignment import Alignment
from oacbm_mm.datasets.checks import check_data, default_tree
from oacbm_mm.datasets.layouts import Source, open_layout, read_source, scoring_split
from oacbm_mm.engine.building import build_data, build_model
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.tuning import tune
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.recipe import Options, Plan, Settings
from oacbm_mm.fitting.train_and_report import (
    OUTPUTS,
    began_uncalibrated,
    finish_run,
    results_in,
    start_run,
)
from oacbm_mm.io.outputs import refuse_foreign
from oacbm_mm.io.run_dir import occupied, recorded_inputs
from oacbm_mm.io.storage import PathLike, absolute
from oacbm_mm.shipped import model_path

_BOUNDS = {"epochs": (1, 10**6), "size": (56, 1344), "seed": (0, 2**32 - 1)}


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
    """
    for name, value in (("epochs", epochs), ("size", size), ("seed", seed)):
        low, high = _BOUNDS[name]
        if value is not None and not low <= value <= high:
            raise UserError(f"--{name} is {value}. Give a number from {low} to {high}.")
    if untrained and (epochs or start_from is not None):
        raise UserError("--untrained trains nothing. Leave out --epochs and --start-from.")
    folder = absolute(out)
    with occupied(folder, OUTPUTS):
        tree, sources = _checked_data(data, val, concepts, folder, llm, format, split)
        start = None if start_from is None else absolute(model_path(start_from))
        datasets = _dataset_settings(sources, tree, folder, seed, format)
        plan = Plan(sources[0], tree, *datasets, epochs, size, seed, start, untrained)
        if began_uncalibrated(folder) or not recipe.can_calibrate(plan, options):
            plan = replace(plan, calibrate=False)
        if epochs and plan.fitted_at_once:
            print("note: class labels are fitted at once, so --epochs changes nothing.")
        if plan.kind == "class labels" and not plan.has_classes:
            raise UserError(f"{data} has no part labels, so {tree.source} needs two seen objects.")
        settings = recipe.settings_for(plan)
        tuned_on = []
        if untrained and plan.kind == "masks":
            cfg = recipe.compose(settings, options)[1]
            changes = dict(plan.train, concepts=tree, test_mode=False)
            tuned_on.append(build_data(cfg, "test_dataloader", **changes))
            settings["model"]["background_threshold"] = _threshold(cfg, tuned_on[0], folder)
        cfg = start_run(folder, settings, options, tree, sources, tuned_on)
        _keep_copy(tree, folder / "concepts.csv", sources[0])
        return finish_run(cfg, folder)


def _checked_data(
    data: PathLike,
    val: PathLike | None,
    concepts: PathLike | ConceptTree | None,
    out: Path,
    llm: LLM | None,
    format: str | None,
    split: str | None,
) -> tuple[ConceptTree, list[Source]]:
    """Check the data. Return its tree, and the training data followed by that of `val`."""
    tree = read_tree(concepts) if isinstance(concepts, str | os.PathLike) else concepts
    sources, file = _read(data, val, tree, format, split), out / "concepts.csv"
    for source in sources:
        if source.kind not in ("coco", "partimagenet", "cub") and out.is_relative_to(source.path):
            raise UserError(f"{out} would be read as a part of {source.path}. Put --out elsewhere.")
    own = None if tree else default_tree(sources)
    tree = tree or own
    if tree is None and file.exists() and not _holds(file, partial(_write_template, sources[0])):
        tree = read_tree(file)
    if not results_in(out):
        refuse_foreign(out, "contact_sheet.png")
    given, sheet = None if own else tree, None if results_in(out) else out
    report = check_data(data, val, given, sheet, format=format, split=split)
    report.print()
    if report.errors:
        raise UserError(f"{report.errors[0]} Mend every error listed above, then run this again.")
    if tree is None:
        tree = _new_tree(sources[0], file, llm)
    for warning in lint(tree):
        print(f"warning: {warning}")
    return tree, _read(data, val, tree, format, split)


def _read(
    data: PathLike,
    val: PathLike | None,
    tree: ConceptTree | None,
    format: str | None,
    split: str | None,
) -> list[Source]:
    """Read the sources. Each keeps the `path` that was given, which its `split` goes with."""
    sources = [replace(read_source(absolute(data), split, tree, format), path=absolute(data))]
    if val is not None:
        layout = open_layout(absolute(val), format)
        sources.append(replace(layout.read(scoring_split(layout.splits), tree), path=layout.path))
    return sources


def _classes(source: Source) -> tuple[list[str], list[str]]:
    """The names and ids of the classes that have photos."""
    subjects = from_words(sorted({sample.object for sample in source.samples}))
    return [one.name for one in subjects], [one.id for one in subjects]


def _write_template(source: Source, file: Path) -> None:
    names, ids = _classes(source)
    write_template(names, file, ids=ids)


def _new_tree(source: Source, file: Path, llm: LLM | None) -> ConceptTree:
    names, ids = _classes(source)
    if len(names) < 2:
        raise UserError(
            f"{source.path} has one class and no part labels, so there is nothing to learn. "
            "Sort the photos into one folder a class, or label their parts."
        )
    if llm is None:
        _write_template(source, file)
        raise UserError(
            f"{source.path} has no part labels, so it needs a concept tree. Fill in {file}, one "
            "row for each part of a class and how it looks, then run this again. Or give "
            "--concepts TREE, or --llm-url and --llm-model to have one drafted."
        )
    write_tree(draft_tree(names, llm, ids=ids), file)
    print(f"Drafted {file}. It is model-labelled: read it before you trust the explanations.")
    return read_tree(file)


def _holds(file: Path, write: Callable[[Path], None]) -> bool:
    """Whether `file` is just what `write` writes."""
    with TemporaryDirectory() as folder:
        write(fresh := Path(folder, file.name))
        return fresh.read_bytes() == file.read_bytes()


def _keep_copy(tree: ConceptTree, file: Path, source: Source) -> None:
    labelled = source.has_masks or source.has_points
    empty = not file.exists() or not file.stat().st_size
    if empty or (not labelled and _holds(file, partial(_write_template, source))):
        write_tree(tree, file)
    elif not _holds(file, partial(write_tree, tree)) and read_tree(file) != tree:
        raise UserError(f"{file} differs from {tree.source}. Give it to --concepts, or remove it.")


def _dataset_settings(
    sources: Sequence[Source], tree: ConceptTree, out: Path, seed: int, format: str | None
) -> tuple[Settings, Settings, int]:
    """Give the arguments of the training and the scored data set, and count the former."""
    train, test = (
        dict(data_root=str(one.path), split=one.split, concepts=str(out / "concepts.csv"))
        | ({"format": format} if format else {})
        for one in (sources[0], sources[-1])
    )
    alignment = Alignment(sources[0], tree)
    labels = map(alignment.label, filter(alignment.uses, sources[0].samples))
    photos = max(1, sum(label is None or not tree.unseen_objects[label] for label in labels))
    if len(sources) > 1:
        return train, test, photos
    if (own := scoring_split(sources[0].splits)) not in (None, sources[0].split):
        print(f"note: a fifth of the photos is held out. To score {own!r}, give DATA to --val too.")
    rest, held = (dict(fraction=recipe.HELD_OUT, seed=seed, take=t) for t in ("rest", "held"))
    photos = round((1 - recipe.HELD_OUT) * photos)
    return {**train, "holdout": rest}, {**test, "holdout": held}, photos


def _threshold(cfg: Config, data: Any, out: Path) -> float:
    """Choose the background threshold on the training photos, unless the run in `out` has one."""
    if results_in(out) and (kept := recorded_inputs(out).get("model.background_threshold")):
        return float(kept)
    return tune(build_model(cfg, None), data, {}, recipe.THRESHOLD_PHOTOS)["background_threshold"]
