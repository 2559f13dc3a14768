"""What a checkpoint says about its model, and models built from that alone."""

import copy
import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import CheckpointLoader

from oacbm_mm import models
from oacbm_mm.errors import UserError, raise_if_shortage
from oacbm_mm.io.storage import PathLike, replacing
from oacbm_mm.models.arguments import resolved
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.base_grounder import BaseGrounder
from oacbm_mm.models.migration import FORMAT_VERSION
from oacbm_mm.registry import MODEL_MODULES
from oacbm_mm.shipped import is_shipped, model_path

# All that a file may have built. A registry imports a dotted name or an unknown scope, and some
# stock models run code from a hub.
_SCOPES = ("mmseg", "mmpretrain")
_MODELS = ("OACBMClassifier", "OACBMSegmentor")
_SIZE_ARGUMENTS = {
    "ResizePhoto": "size",
    **dict.fromkeys(("Resize", "ResizeEdge", "RandomResizedCrop"), "scale"),
    **dict.fromkeys(("CenterCrop", "RandomCrop"), "crop_size"),
}
_PINS = {
    "pretrained": "revision",
    "guidance": "guidance_revision",
    "adapter": "adapter_revision",
    "align": "align_revision",
}
_OUR_TYPES = tuple(MODEL_MODULES.keys() - {"ProjectedBackbone"})


def describe(cfg: Config, grounder: BaseGrounder) -> dict[str, Any]:
    """`meta["oacbm"]`. The tree and the text embeddings are in the state dict."""
    settings = cfg.to_dict()
    return {
        "format_version": FORMAT_VERSION,
        "scope": settings.get("default_scope", "mmseg"),
        "model": resolved(settings["model"]),
        "preprocessing": {"size": _input_size(settings), **_value_range(settings)},
        "towers": _towers(grounder),
    }


def is_distilled(model: Mapping[str, Any]) -> bool:
    """Tell whether a model's config is that of a student."""
    return model.get("grounder", {}).get("type") == "DistilledGrounder"


def _input_size(settings: Mapping[str, Any]) -> list[int]:
    """Find the (width, height) of photos after the validation, test or training pipeline."""
    for loader in (settings.get(f"{kind}_dataloader") for kind in ("val", "test", "train")):
        for step in reversed(list(_dicts(loader))):
            if key := _SIZE_ARGUMENTS.get(step.get("type", "")):
                size = np.resize(step.get(key) or 0, 2)
                if size.all():  # `explain` stretches, so a kept ratio gives its short side.
                    size = np.resize(size.min(), 2) if step.get("keep_ratio") else size
                    return size[:: -1 if step["type"] == "RandomCrop" else 1].tolist()
    return [224, 224]


def _value_range(settings: Mapping[str, Any]) -> dict[str, list[int]]:
    """Find the range by which a pipeline scales photos of over 8 bits, if it states one."""
    steps = _dicts([settings.get(f"{kind}_dataloader") for kind in ("val", "test", "train")])
    stated = (step.get("value_range") for step in steps if step.get("type") == "LoadPhoto")
    return next(({"value_range": list(one)} for one in stated if one), {})


def _towers(grounder: BaseGrounder) -> list[dict[str, Any]]:
    return [*getattr(grounder.backbone, "sources", []), *grounder.text.encoder.sources]


def _dicts(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _dicts(item)


def description(checkpoint: Any, name: PathLike) -> dict[str, Any] | None:
    """Give `meta["oacbm"]` if there is one, and refuse a later format."""
    meta = checkpoint.get("meta", {}).get("oacbm") if isinstance(checkpoint, Mapping) else None
    if meta and meta["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{name} has checkpoint format {meta['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade oacbm-mm."
        )
    return meta


def check_fit(checkpoint: Any, grounder: BaseGrounder, name: PathLike) -> None:
    """Refuse a checkpoint of a later format, or one trained on other towers.

    A local copy cannot be compared with the hub's, so either may stand in for the other.
    """
    meta = description(checkpoint, name)
    for then, now in zip(meta["towers"] if meta else [], _towers(grounder), strict=False):
        if "digest" in then and "digest" in now and then["digest"] != now["digest"]:
            raise UserError(
                f"{name} was trained on other weights than those now in {now['name']}. "
                "Restore that folder, or train again."
            )
        if then["revision"] and now["revision"] and then != now:
            raise UserError(
                f"{name} was trained on {then['name']} at revision {then['revision']}, and the "
                f"config gives {now['name']} at {now['revision']}. Name the former in the config."
            )


def read_saved(path: PathLike) -> Any:
    """Any checkpoint's contents, read without running any code from it."""
    path = model_path(path) if is_shipped(path) else path
    if "://" not in str(path) and not Path(path).expanduser().is_file():
        raise UserError(f"No checkpoint file is at {path}. Give a .pth file that training wrote.")
    try:
        return CheckpointLoader._get_checkpoint_loader(str(path))(str(path), "cpu")
    except OSError as error:
        raise_if_shortage(error)
        raise UserError(f"{path} cannot be read ({error}). Check the address.") from error


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """The contents of one that describes its model."""
    checkpoint = read_saved(path)
    if not description(checkpoint, path):
        raise UserError(f"{path} is no oacbm_mm checkpoint. Give a .pth file that training wrote.")
    return checkpoint


def load_model(
    path: PathLike, options: Mapping[str, Any] | None = None, cache: bool = False
) -> tuple[ConceptModel, dict[str, Any]]:
    """The model in evaluation mode, and its description.

    Args:
        options: Changes to the model's config, such as `{"head.concepts_per_class": 10}`.
        cache: Keep the towers' output on disk.
    """
    checkpoint = read_checkpoint(path)
    meta = copy.deepcopy(checkpoint["meta"]["oacbm"])
    if meta["model"].get("type") not in _MODELS or meta["scope"] not in _SCOPES:
        raise UserError(f"{path} holds a stock model. Load it with its own config and stack.")
    cfg = Config(meta["model"])
    for stage in ("backbone", "concept_encoder"):
        for key in ("fast", "device"):  # These are for whoever runs the model to choose.
            cfg.grounder.get(stage, {}).pop(key, None)
    cfg.merge_from_dict(copy.deepcopy(dict(options or {})))  # It takes `_delete_` out of them.
    meta["model"] = cfg.to_dict()
    with DefaultScope.overwrite_default_scope(meta["scope"]):
        model = MODELS.build(_for_inference(meta, path, cache))
    check_fit(checkpoint, model.grounder, path)
    try:
        model.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise_if_shortage(error)
        raise UserError(
            f"{path} does not fit its model with the options {dict(options or {})}: "
            f"{' '.join(str(error).split())[:300]}. Leave out those that change its sizes."
        ) from None
    return model.eval(), meta


def safe_config(meta: Mapping[str, Any], path: PathLike) -> dict[str, Any]:
    """Copy a checkpoint's model config, and refuse one that would build anything but our models."""
    config = copy.deepcopy(meta["model"])
    for node in _dicts(config):
        node.pop("init_cfg", None)
        kind = node.get("type", "")
        if (kind and kind not in _OUR_TYPES) or node.get("_scope_", "mmseg") not in _SCOPES:
            raise UserError(f"{path} names the type {kind!r}. Load it through its config instead.")
    return config


def pin_towers(config: dict[str, Any], meta: Mapping[str, Any], overwrite: bool = False) -> None:
    """Give the towers of a model's config the revisions that a checkpoint was trained on.

    Args:
        overwrite: Also where the config names a revision.
    """
    revisions = {tower["name"]: tower["revision"] for tower in meta["towers"]}
    for node in _dicts(config):
        for key, pin in _PINS.items():
            known = isinstance(node.get(key), str) and revisions.get(node[key])
            if known and (overwrite or not node.get(pin)):
                node[pin] = known


def _for_inference(meta: dict[str, Any], path: PathLike, cache: bool) -> dict[str, Any]:
    """The model's config with each tower pinned to its revision, and only models in it."""
    config = safe_config(meta, path)
    pin_towers(config, meta, overwrite=True)
    for node in _dicts(config):
        kind = node.get("type", "")
        if kind in ("CLIPBackbone", "GuidanceBackbone", "DetectorProposer"):
            node["cache"] = cache
        if kind == "TowerTextEncoder":
            node.setdefault("fast", config["grounder"]["backbone"].get("fast", False))
        if kind:  # Asked for a name, a registry would import every model of both stacks.
            node["type"] = getattr(models, kind)
    return config


def save_model(
    state_dict: Mapping[str, torch.Tensor],
    meta: dict[str, Any],
    path: PathLike,
    half: bool = False,
) -> None:
    """Write weights and description alone, without what resuming needs."""
    weights = {
        name: (x.half() if half and x.dtype == torch.float32 else x).cpu().clone()
        for name, x in state_dict.items()
    }
    # Torch's own writer does not say why a write failed.
    torch.save({"meta": {"oacbm": meta}, "state_dict": weights}, saved := io.BytesIO())
    with replacing(path) as temporary:
        temporary.write_bytes(saved.getbuffer())
