"""The configs that a table needs, each made from the one that the user gave."""

import copy
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError

_TOWER_KEYS = ("pretrained", "revision", "size", "cache")
_GUIDANCE_KEYS = ("guidance", "guidance_revision")
_NAMING_KEYS = ("object_scale", "description_weight", "masked_weight")
_NO_VALIDATION = dict.fromkeys(("val_cfg", "val_dataloader", "val_evaluator"))

Row = tuple[str, dict[str, Any]]
"""A title, and the changes to a config."""


def changed(cfg: Config, changes: dict[str, Any]) -> Config:
    cfg = copy.deepcopy(cfg)
    cfg.merge_from_dict(changes)
    return cfg


def check_towers(cfg: Config) -> None:
    if cfg.model.grounder.backbone.type != "CLIPBackbone":
        raise UserError(
            f"{cfg.filename} has a stock backbone, and the baselines and the probe need "
            "CLIPBackbone. Give --only ours."
        )


def baseline(cfg: Config, name: str) -> Config:
    """Put the model and schedule of `configs/baselines/<name>.py` on `cfg`'s towers and data."""
    check_towers(cfg)
    own, ours = load_config(f"oacbm_mm::baselines/{name}.py"), cfg.model.grounder
    backbone = own.model.grounder.backbone
    shared = backbone.guidance and ours.backbone.get("guidance")  # Else it keeps its own DINO.
    for key in (*_TOWER_KEYS, *(_GUIDANCE_KEYS if shared else ())):
        backbone[key] = ours.backbone.get(key)
    if backbone.type == "CLIPBackbone" and ours.backbone.get("fast"):  # SC-CLIP has no such form.
        backbone.fast = True
    own.model.grounder.concept_encoder = ours.concept_encoder
    own.model.grounder.prompts = ours.get("prompts")
    if own.model.type == "OACBMSegmentor":  # Under `pred_obj`, all name an object alike.
        own.model.update({key: cfg.model[key] for key in _NAMING_KEYS if key in cfg.model})
    # What the config holds of the settings that are searched is for its own data.
    own.model.grounder.update({key: values[0] for key, values in own.get("search", {}).items()})
    own.model.pop("background_threshold", None)
    cfg = _unvalidated(cfg)
    for key in ("model", "train_cfg", "optim_wrapper", "param_scheduler", "search", "load_from"):
        cfg[key] = own.get(key)
    cfg.training_free = own.get("training_free", False)
    return cfg


def _unvalidated(cfg: Config) -> Config:
    """Turn validation off, so that the last epoch is kept."""
    return changed(cfg, {**_NO_VALIDATION, "default_hooks.checkpoint.save_best": None})


def shortened(cfg: Config, epochs: int) -> Config:
    if "max_epochs" not in cfg.train_cfg:
        raise UserError(f"{cfg.filename} counts iterations. Give a config with max_epochs.")
    return changed(_unvalidated(cfg), {"train_cfg.max_epochs": epochs})


def on_subset(cfg: Config, photos: Sequence[int]) -> Config:
    """Train on these photos alone. An epoch is then few steps, so there are twice as many."""
    epochs = cfg.train_cfg.get("max_epochs", 0)
    cfg = cfg if cfg.train_cfg.get("type") == "FittingLoop" else shortened(cfg, 2 * epochs)
    return changed(cfg, {"train_dataloader.dataset.indices": list(photos)})


def ablations(cfg: Config, llama: str) -> dict[str, tuple[str, Config]]:
    """Make each row's title and config, by its short name."""
    grounder, at = cfg.model.grounder, "model.grounder."
    if grounder.get("frozen") or grounder.neck.type == "ProbeNeck":
        raise UserError(
            f"{cfg.filename} trains no maps by gradients, so there is nothing to ablate. "
            "Give a config that trains on parts, such as oacbm_adeparts.py."
        )
    rows: dict[str, Row] = {"full": ("as configured", {})}
    if grounder.get("mask_head"):
        rows["no_hc"] = "without HC", {at + "mask_head": None}
    if grounder.neck.get("depth") != 0:
        # In the paper's recipe, nothing that is learned may stand in for CA.
        joint = grounder.neck.get("queries") == "joint"
        bare = dict(learned_cost=False, edge_aware=False) if joint else {}
        rows["no_ca"] = "without CA", {at + "neck": dict(depth=0, **bare)}
    encoder = grounder.concept_encoder
    if encoder.type == "TowerTextEncoder":
        aligned = dict(align=encoder.pretrained, align_revision=encoder.get("revision"))
        other = dict(_delete_=True, type="LlamaConceptEncoder", pretrained=llama, **aligned)
        rows["llama"] = "Llama", {at + "concept_encoder": other}
    elif encoder.get("align"):
        tower = dict(pretrained=encoder.align, revision=encoder.get("align_revision"))
        other = dict(_delete_=True, type="TowerTextEncoder", **tower)
        rows["llama"] = "the tower's text encoder", {at + "concept_encoder": other}
    return {key: (title, changed(cfg, changes)) for key, (title, changes) in rows.items()}
