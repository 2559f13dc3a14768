"""The model and schedule that `oacbm fit` chooses for a data set, and their config file."""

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
from oacbm_mm.io.storage import write_text
from oacbm_mm.models.fitting import MAX_CONCEPTS

Options = Mapping[str, Any] | Sequence[str] | None
Settings = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """The numbers for one kind of supervision.

    Attributes:
        size: The side of the model's input, in pixels.
        visits: Photos that training shows in all. It sets the epochs, and so the time.
    """

    size: int
    visits: int
    batch_size: int
    lr: float


RECIPES = {
    "masks": Recipe(size=336, visits=1800, batch_size=4, lr=2e-3),
    "keypoints": Recipe(size=224, visits=7000, batch_size=8, lr=2e-3),
    "class labels": Recipe(size=224, visits=6000, batch_size=8, lr=1e-2),
}
# Class labels on a frozen, pretrained grounder, which sees photos at the size of its training.
ON_A_GROUNDER = Recipe(size=336, visits=2900, batch_size=8, lr=2e-2)
MIN_EPOCHS, MAX_EPOCHS = 4, 60
HELD_OUT = 0.2
TOWER_SIZE = 224
THRESHOLD_PHOTOS = 40
NO_PROBES = (
    f"Labels for a few photos need a calibrated model: at most {MAX_CONCEPTS:,} concepts, of which "
    "some class owns an attribute if any has one, and no option that replaces a stage."
)

_BOUNDS = {"epochs": (1, 10**6), "size": (56, 1344), "seed": (0, 2**32 - 1)}
_GUIDANCE_PATCH = 14
_DECODED_SIDE = 1024
_MODEL = "oacbm_mm::_base_/models/oacbm_siglip2.py"
_TOWER = "oacbm_mm::_base_/models/oacbm_tower_maps.py"
_PROBES = "oacbm_mm::_base_/models/oacbm_probes.py"
_FITTED = "oacbm_mm::_base_/schedules/fitted.py"
_SCHEDULE = "oacbm_mm::_base_/schedules/adamw_cosine.py"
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
        calibrate: False to train the reader and the head by gradients, on the tower's own maps
            where no part is labelled.
        scored: The data that is scored, if that is not `source`.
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
    calibrate: bool = True
    scored: Source | None = None

    @property
    def kind(self) -> str:
        """The richest labels that the data has, as a key of `RECIPES`.

        Labels of only some photos and parts do not count: they add to the recipe for class labels.
        """
        if self.source.partial:
            return "class labels"
        if self.source.has_masks:
            return "masks"
        return "keypoints" if self.source.has_points else "class labels"

    @property
    def measured(self) -> Source:
        """The data whose labels choose the metrics, and whether the model labels pixels."""
        return self.scored if self.scored and self.source.partial else self.source

    @property
    def recipe(self) -> Recipe:
        return ON_A_GROUNDER if self.start and self.kind == "class labels" else RECIPES[self.kind]

    @property
    def has_classes(self) -> bool:
        return bool((~self.tree.unseen_objects).sum() > 1)

    @property
    def fitted_at_once(self) -> bool:
        """Whether nothing is left for gradients to learn."""
        return self.calibrate and self.kind == "class labels" and not self.untrained

    @property
    def base(self) -> str:
        """The config of the model."""
        if self.untrained or (self.kind == "class labels" and not self.start):
            return _PROBES if self.fitted_at_once else _TOWER
        return _MODEL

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


def can_calibrate(plan: Plan, options: Options) -> bool:
    """False for a huge or unowned tree, or if the options refuse it or set a probe's stage."""
    pairs = (option.partition("=")[::2] for option in options or ())
    changes = options if isinstance(options, Mapping) else dict(pairs)
    refused = str(changes.get("model.calibrate", True)).lower() in ("false", "0", "none")
    # Calibration learns from what classes own, which a bare list of phrases does not say.
    described = ~plan.tree.is_part_only
    owned = plan.tree.ownership[:, described].any()
    unowned = plan.kind == "class labels" and described.any() and not owned
    if refused or unowned or len(plan.tree.concepts) > MAX_CONCEPTS:
        return False
    stages = tuple(f"model.grounder.{stage}" for stage in ("neck", "mask_head", "adapter"))
    return plan.base != _PROBES or not any(key.startswith(stages) for key in changes)


def settings_for(plan: Plan) -> Settings:
    """Choose the config's contents: its `_base_` files, and what differs from those."""
    masks, points, recipe = plan.measured.has_masks, plan.measured.has_points, plan.recipe
    metrics = ["HIoUMetric"] if masks else ["PointingMetric"] if points else []
    schedules = [] if plan.untrained else [_FITTED if plan.fitted_at_once else _SCHEDULE]
    settings: Settings = {
        "_base_": [plan.base, *schedules, _RUNTIME],
        "default_scope": "mmseg" if masks else "mmpretrain",
        "randomness": dict(seed=plan.seed),
        "model": _model(plan),
        "test_dataloader": _loader(plan, training=False),
        "test_evaluator": [dict(type=name) for name in (*metrics, "ConceptAccuracy")],
    }
    if plan.untrained:
        return {**settings, "test_cfg": dict(type="TestLoop"), "training_free": True}
    settings["train_dataloader"] = _loader(plan, training=True)
    if not plan.fitted_at_once:
        epochs = min(max(round(recipe.visits / plan.photos), MIN_EPOCHS), MAX_EPOCHS)
        settings |= {
            "train_cfg": dict(max_epochs=plan.epochs or epochs),
            "optim_wrapper": dict(optimizer=dict(lr=recipe.lr)),
            "auto_scale_lr": dict(base_batch_size=recipe.batch_size),
            "val_cfg": None,  # The last epoch is kept, so the scored photos choose nothing.
        }
    if plan.start:  # Its class head may be missing, or of no use here.
        settings |= {"load_from": str(plan.start), "partial_load": True}
    return settings


def _model(plan: Plan) -> Settings:
    kind = "OACBMSegmentor" if plan.measured.has_masks else "OACBMClassifier"
    model: Settings = dict(type=kind, grounder=_grounder(plan))
    if plan.train.get("each_object"):
        model["proposer"] = dict(type="DetectorProposer")
    if plan.kind == "keypoints" and not plan.untrained:
        model |= dict(head=dict(joint=True), loss=dict(what=10.0))
    if not plan.has_classes:
        model["head"] = None
    elif plan.calibrate and not plan.untrained:
        model["calibrate"] = True
    return model


def _grounder(plan: Plan) -> Settings:
    if plan.base != _MODEL:
        return dict(backbone=dict(cache=True))
    if plan.kind == "class labels":
        return dict(frozen=True)
    grounder: Settings = dict(query_dropout=0.0)
    if plan.sided:  # Mirrored features cannot swap left and right labels. FlipPhoto does.
        grounder["adapter"] = dict(mirror=0.0)
    if plan.kind == "keypoints":
        neck = dict(keep=None) if plan.start else dict(keep=None, width=16)
        grounder |= dict(neck=neck, exclusive=False)
        if not plan.tree.is_part_only.all():
            grounder["attributes"] = dict(type="AttributeReader", dropout=0.3)
        if not any(sample.box or sample.regions for sample in plan.source.samples):
            grounder["mask_head"] = None
    return grounder


def _loader(plan: Plan, training: bool) -> Settings:
    side = plan.size or (TOWER_SIZE if plan.untrained else plan.recipe.size)
    resize: Settings = dict(type="ResizePhoto", size=(side, side))
    if not training:
        resize["annotations"] = False
    elif plan.kind != "class labels":
        resize["label_size"] = (4 * (side // _GUIDANCE_PATCH),) * 2
    flips = training and plan.sided and plan.kind != "class labels"
    pipeline = [
        dict(type="LoadPhoto", max_side=max(side, _DECODED_SIDE)),
        dict(type="LoadConceptAnnotations"),
        resize,
        *([dict(type="FlipPhoto", prob=0.5)] if flips else []),
        dict(type="PackConceptInputs", task="seg" if plan.measured.has_masks else "cls"),
    ]
    data = plan.train if training else plan.test
    return dict(
        batch_size=plan.recipe.batch_size if training else 4,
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
