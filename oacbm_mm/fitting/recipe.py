"""Writes the config of `oacbm fit`: the recipe for the data's labels, on that data."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.utils import apply_to

from oacbm_mm.concepts.mirror import mirror_concepts, mirror_parts
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts import Source
from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError
from oacbm_mm.fitting.fit import MAX_CONCEPTS
from oacbm_mm.io.storage import write_text
from oacbm_mm.models.checkpoints import read_checkpoint, safe_config
from oacbm_mm.models.heads.operating import by_label
from oacbm_mm.structures.operating_point import Percent, checked_sensitivities

Options = Mapping[str, Any] | Sequence[str] | None
Settings = dict[str, Any]


MAX_EPOCHS = 60
HELD_OUT = 0.2
TOWER_SIZE = 224
THRESHOLD_PHOTOS = 40
REPORTED_METRICS = ("ConceptAccuracy", "ScorecardMetric")
"""`fit` takes their figures from the explanations in its report."""

_BOUNDS = {"epochs": (1, 10**6), "size": (56, 1344), "seed": (0, 2**32 - 1), "tune": (1, 12)}
_GUIDANCE_PATCH = 14
_DECODED_SIDE = 1024
_UNTRAINED = "oacbm_mm::_base_/models/oacbm_tower_maps.py"
_RUNTIME = "oacbm_mm::_base_/default_runtime.py"
_HEADER = "# Written by oacbm. `oacbm train` and `oacbm test` run it as it is; edit a copy.\n"


@dataclass(frozen=True)
class Plan:
    """All that a config follows from.

    Attributes:
        train: The arguments of the training data set; `test` likewise.
        photos: How many samples training has: photos, or crops of their objects.
        start: The checkpoint whose grounder training starts from.
        untrained: Describe the tower alone, with nothing to train.
        scored: The data that is scored, if that is not `source`.
        whole_frame: Look for no object.
        tune: How many of the guidance tower's last blocks are trained.
    """

    source: Source
    tree: ConceptTree
    train: Settings
    test: Settings
    photos: int
    epochs: int | None = None
    size: int | None = None
    seed: int = 0
    start: Path | None = None
    untrained: bool = False
    scored: Source | None = None
    whole_frame: bool = False
    tune: int | None = None

    @property
    def kind(self) -> str:
        """The richest labels that the data has, as the name of a file in `_base_/recipes`.

        Labels of only some photos and parts do not count: they add to the recipe for class labels.
        """
        if self.source.partial:
            return "class_labels"
        if self.source.has_masks:
            return "masks"
        return "keypoints" if self.source.has_points else "class_labels"

    @property
    def measured(self) -> Source:
        """The data whose labels choose the metrics, and whether the model labels pixels."""
        return self.scored if self.scored and self.source.partial else self.source

    @property
    def has_classes(self) -> bool:
        return bool((~self.tree.unseen_objects).sum() > 1)

    @property
    def cannot_calibrate(self) -> str:
        """Why the tree rules calibration out, or ""."""
        if len(self.tree.concepts) > MAX_CONCEPTS:
            return f"The tree has over {MAX_CONCEPTS:,} concepts"
        described = ~self.tree.is_part_only
        owned = self.tree.ownership[:, described].any()
        unowned = self.kind == "class_labels" and described.any() and not owned
        unlabelled = unowned and not self.source.concept_columns
        return "The tree gives no class an attribute" if unlabelled else ""

    @property
    def sided(self) -> bool:
        """Whether a mirror changes any label."""
        twins = mirror_parts(self.tree), mirror_concepts(self.tree)
        return any((twin != np.arange(len(twin))).any() for twin in twins)


def check_bounds(**numbers: int | None) -> None:
    for name, value in numbers.items():
        low, high = _BOUNDS[name]
        if value is not None and not low <= value <= high:
            raise UserError(f"--{name} is {value}. Give a number from {low} to {high}.")


def holdouts(seed: int) -> tuple[Settings, Settings]:
    """Give the `holdout` of the training photos, and that of the scored ones."""
    held = dict(fraction=HELD_OUT, seed=seed, take="held")
    return {**held, "take": "rest"}, held


def check_takes_marks(cfg: Config) -> None:
    """Refuse a config that would learn nothing from a few clicks and answers."""
    if not cfg.model.get("calibrate") or cfg.model.grounder.neck.type != "ProbeNeck":
        raise UserError(
            "Labels for a few photos need a calibrated model with a ProbeNeck. Leave out the "
            f"options that change that, and give at most {MAX_CONCEPTS:,} concepts, of which some "
            "class owns an attribute if any has one."
        )


def settings_for(plan: Plan) -> Settings:
    """Choose the config's contents: its `_base_` files, and what the data changes in those."""
    base = _UNTRAINED if plan.untrained else f"oacbm_mm::_base_/recipes/{plan.kind}.py"
    recipe, masks = load_config(base), plan.measured.has_masks
    metrics = ["HIoUMetric"] if masks else ["PointingMetric"] if plan.measured.has_points else []
    fresh: tuple[Settings, int] = {}, recipe.get("input_size", TOWER_SIZE)
    start, size = _starting_grounder(plan.start, recipe) if plan.start else fresh
    settings: Settings = {
        "_base_": [base, _RUNTIME],
        "default_scope": "mmseg" if masks else "mmpretrain",
        "randomness": dict(seed=plan.seed),
        "model": _model(plan, start),
        "test_dataloader": _loader(plan, plan.size or size, training=False),
        "test_evaluator": [dict(type=name) for name in (*metrics, *REPORTED_METRICS)],
    }
    if plan.untrained:
        return {**settings, "test_cfg": dict(type="TestLoop"), "training_free": True}
    settings["train_dataloader"] = _loader(plan, plan.size or size, training=True)
    if "min_steps" in recipe:
        batch_size = settings["train_dataloader"]["batch_size"] = (
            recipe.auto_scale_lr.base_batch_size
        )
        enough = min(round(recipe.min_steps / math.ceil(plan.photos / batch_size)), MAX_EPOCHS)
        epochs = plan.epochs or max(recipe.train_cfg.max_epochs, enough)
        # The last epoch is kept, so the scored photos choose nothing.
        settings |= {"train_cfg": dict(max_epochs=epochs), "val_cfg": None}
    if plan.start:  # Its class head may be missing, or of no use here.
        settings |= {"load_from": str(plan.start), "partial_load": True}
    return settings


def add_operating_point(
    settings: Settings,
    plan: Plan,
    sensitivity: Mapping[str, Percent | None] | None,
    reject: Percent | None,
) -> None:
    """Give the head in `settings` those of the two that are asked for."""
    asked = {"sensitivity": dict(sensitivity or {}) or None, "reject": reject}
    if asked := {key: value for key, value in asked.items() if value is not None}:
        if plan.untrained or not plan.has_classes or not settings["model"].get("calibrate", True):
            raise UserError(
                f"--{next(iter(asked))} needs a trained and calibrated model of two classes or "
                "more. Leave it out."
            )
        by_label(checked_sensitivities(sensitivity or {}), plan.tree.seen())
        settings["model"]["head"] = asked


def _starting_grounder(checkpoint: Path, recipe: Config) -> tuple[Settings, int]:
    """Give a trained grounder's config under the recipe's reader, and the side of its input."""
    meta = read_checkpoint(checkpoint)["meta"]["oacbm"]
    grounder, wanted = safe_config(meta, checkpoint).get("grounder", {}), recipe.model.grounder
    if grounder.get("type") == "DistilledGrounder":
        raise UserError(f"{checkpoint} is distilled. Give --start-from its teacher.")
    if grounder.get("neck", {}).get("type") != "CostAggregationNeck":
        raise UserError(f"{checkpoint} has no trained maps to start from. Leave out --start-from.")
    grounder["backbone"] |= dict(cache=True, fast=False)
    if grounder["neck"]["queries"] == "factorised":
        grounder["attributes"] = wanted.get("attributes")
    if "min_steps" in recipe:
        grounder |= {key: wanted.get(key, True) for key in ("exclusive", "query_dropout")}
        grounder["neck"]["keep"] = wanted.neck.keep
    grounder |= {"frozen": "min_steps" not in recipe, "_delete_": True}
    return grounder, meta["preprocessing"]["size"][0]


def _model(plan: Plan, grounder: Settings) -> Settings:
    """Say what the data changes in the recipe's model."""
    model: Settings = dict(type="OACBMSegmentor" if plan.measured.has_masks else "OACBMClassifier")
    if plan.untrained:
        grounder = dict(backbone=dict(cache=True))
    elif plan.kind != "class_labels":
        # Mirrored features cannot swap left and right labels. FlipPhoto does.
        if plan.sided and (adapter := grounder.get("adapter", {})) is not None:
            grounder["adapter"] = adapter | dict(mirror=0.0)
        if plan.kind == "keypoints" and not any(s.box or s.regions for s in plan.source.samples):
            grounder["mask_head"] = None
    elif plan.source.partial and not plan.start:  # Marks may come, and may lie anywhere.
        grounder["mask_head"] = dict(zoom=False)
    if plan.tune:
        by_probes = plan.kind == "class_labels" and not (plan.untrained or plan.start)
        if not (by_probes and plan.source.concept_columns):
            raise UserError(
                "--tune needs a table of concept labels, and takes no masks, keypoints, "
                "--start-from or --untrained. Leave it out."
            )
        grounder["backbone"] = dict(tuned_guidance_blocks=plan.tune)
    if plan.whole_frame:
        grounder["mask_head"] = None
    if not plan.has_classes:
        model["head"] = None
    # Masks label no attribute, so with one class they give calibration nothing to compare.
    compares = plan.kind != "masks" or plan.has_classes or plan.source.concept_columns
    if plan.cannot_calibrate or not compares:
        model["calibrate"] = False
    return model | ({"grounder": grounder} if grounder else {})


def _loader(plan: Plan, side: int, training: bool) -> Settings:
    by_gradients = training and plan.kind != "class_labels"
    resize: Settings = dict(type="ResizePhoto", size=(side, side))
    if not training:
        resize["annotations"] = False
    elif by_gradients:
        resize["label_size"] = (4 * (side // _GUIDANCE_PATCH),) * 2
    # Scored photos are decoded in full, as `explain` decodes them.
    load: Settings = dict(type="LoadPhoto", max_side=max(side, _DECODED_SIDE) if training else None)
    if value_range := plan.source.value_range:
        load["value_range"] = value_range
    pipeline = [
        load,
        dict(type="LoadConceptAnnotations"),
        resize,
        *([dict(type="FlipPhoto", prob=0.5)] if by_gradients and plan.sided else []),
        dict(type="PackConceptInputs", task="seg" if plan.measured.has_masks else "cls"),
    ]
    data = plan.train if training else plan.test
    return dict(
        batch_size=4,
        num_workers=0,
        sampler=dict(type="DefaultSampler", shuffle=training),
        dataset=dict(type="UserDataset", **data, test_mode=not training, pipeline=pipeline),
    )


def compose(settings: Settings, options: Options = None) -> tuple[str, Config]:
    """Write `settings` and then `options` as a config. Return its text, and what that loads as."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "config.py")

        def load(contents: Settings, changes: Options = None) -> Settings:
            plain = apply_to(contents, lambda value: isinstance(value, os.PathLike), os.fspath)
            # MMEngine replaces `{{ ... }}` anywhere in a config's text, inside strings too.
            write_text(file, _HEADER + Config(plain).pretty_text.replace("{{", r"\x7b\x7b"))
            try:
                return load_config(file, changes).to_dict()
            except UserError as error:
                raise UserError(str(error).replace(str(file), "the config")) from error

        if options:
            bases = {"_base_": settings["_base_"]}
            settings = bases | _overrides(load(settings, options), load(bases))
        cfg = Config(load(settings))
        return file.read_text(encoding="utf-8"), cfg


def _overrides(wanted: Settings, base: Settings) -> Settings:
    """Find what a config must say for MMEngine to merge `base` into `wanted`."""
    overrides = {key: new for key, new in wanted.items() if key not in base or new != base[key]}
    for key, new in overrides.items():
        if isinstance(new, dict) and key in base:
            merges = isinstance(base[key], dict) and base[key].keys() <= new.keys()
            overrides[key] = _overrides(new, base[key]) if merges else {"_delete_": True, **new}
    return overrides
