"""Scoring a distilled model under its teacher's config."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from oacbm_mm.io.storage import PathLike
from oacbm_mm.models.checkpoints import description, is_distilled, safe_config


def config_for(cfg: Config, checkpoint: Mapping[str, Any], path: PathLike) -> Config:
    """Give a config of another model a distilled checkpoint's own model and input size.

    It keeps its head, and its backbone's `fast` and `cache`. Any other pair is left as it is.
    """
    about = description(checkpoint, path)
    if not (about and is_distilled(about["model"])) or is_distilled(cfg.model):
        return cfg
    cfg, model = copy.deepcopy(cfg), safe_config(about, path)
    backbone = cfg.model.get("grounder", {}).get("backbone", {})
    model["grounder"]["backbone"] |= {key: backbone.get(key, False) for key in ("fast", "cache")}
    cfg.model = {**model, "head": cfg.model.get("head", model["head"])}
    for step in cfg.get("test_dataloader", {}).get("dataset", {}).get("pipeline", ()):
        if step["type"] == "ResizePhoto":
            step["size"] = tuple(about["preprocessing"]["size"])
    return cfg
