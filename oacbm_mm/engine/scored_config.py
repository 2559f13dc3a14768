"""What a config takes from the checkpoint that it scores."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from oacbm_mm.io.storage import PathLike
from oacbm_mm.models.checkpoints import description, is_distilled, pin_towers, safe_config


def config_for(cfg: Config, checkpoint: Mapping[str, Any], path: PathLike) -> Config:
    """Give each tower the revision of its training, unless the config names one.

    A student also brings its own model and input size to a config of any other model. That keeps
    its head, and its backbone's `fast` and `cache`.
    """
    if not (about := description(checkpoint, path)):
        return cfg
    cfg = copy.deepcopy(cfg)
    if is_distilled(about["model"]) and not is_distilled(cfg.model):
        model, theirs = safe_config(about, path), cfg.model.get("grounder", {}).get("backbone", {})
        model["grounder"]["backbone"] |= {key: theirs.get(key, False) for key in ("fast", "cache")}
        cfg.model = {**model, "head": cfg.model.get("head", model["head"])}
        for step in cfg.get("test_dataloader", {}).get("dataset", {}).get("pipeline", ()):
            if step["type"] == "ResizePhoto":
                step["size"] = tuple(about["preprocessing"]["size"])
    pin_towers(cfg.model, about)
    return cfg
