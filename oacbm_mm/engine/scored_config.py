"""What a config takes from the checkpoint that it scores."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from oacbm_mm.io.storage import PathLike
from oacbm_mm.models.arguments import resolved
from oacbm_mm.models.checkpoints import description, is_distilled, pin_towers, safe_config


def config_for(cfg: Config, checkpoint: Mapping[str, Any], path: PathLike) -> Config:
    """Take each argument that the config leaves out, and each tower's revision, from training.

    A student also brings its own model and input size to a config of any other model. That keeps
    its head's settings, and its backbone's `fast` and `cache`.
    """
    if not (meta := description(checkpoint, path)):
        return cfg
    cfg = copy.deepcopy(cfg)
    pipeline = (cfg.get("test_dataloader") or {}).get("dataset", {}).get("pipeline", ())
    if is_distilled(meta["model"]) and not is_distilled(cfg.model):
        model, theirs = safe_config(meta, path), cfg.model.get("grounder", {}).get("backbone", {})
        model["grounder"]["backbone"] |= {key: theirs.get(key, False) for key in ("fast", "cache")}
        wanted = cfg.model.get("head") or {}
        if head := model["head"]:
            head |= {key: wanted[key] for key in wanted.keys() & head.keys()}
        cfg.model = model
        for step in pipeline:
            if step["type"] == "ResizePhoto":
                step["size"] = tuple(meta["preprocessing"]["size"])
    for step in pipeline:
        if step["type"] == "LoadPhoto" and "value_range" in meta["preprocessing"]:
            step.setdefault("value_range", meta["preprocessing"]["value_range"])
    cfg.model = resolved(cfg.to_dict()["model"], meta["model"])
    pin_towers(cfg.model, meta)
    return cfg
