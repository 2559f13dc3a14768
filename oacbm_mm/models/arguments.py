"""A model's config with every argument written out, so that defaults are free to change."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmseg.registry import MODELS

from oacbm_mm.layers.adapter import FeatureAdapter
from oacbm_mm.models.base import ConceptModel, head_config
from oacbm_mm.models.base_grounder import Config
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.models.grounder import Grounder, reader_config
from oacbm_mm.models.text_encoders.text_bank import PROMPTS

# These are filled in by the stage's owner, or by upstream's APIs.
_NOT_STORED = ("init_cfg", "text_channels", "loss_decode", "train_cfg")
# These are for whoever runs the model to choose.
_NOT_INHERITED = ("cache", "fast", "device", "flip_tta")


def resolved(config: Config, stored: Config | None = None) -> dict[str, Any]:
    """Copy a config as plain data, with every argument of each of our stages in it.

    Args:
        stored: A checkpoint's config. What `config` leaves out comes from there before it comes
            from a default, except for whole stages.
    """
    node, cls = _plain(config), _class_of(config)
    stored = stored if stored and stored.get("type") == node.get("type") else {}
    node, done = _with_defaults(node, cls, stored), {}
    if issubclass(cls, Grounder):
        reader = reader_config(node["neck"].get("queries", "factorised"), node["attributes"])
        node |= _plain({"attributes": reader, "prompts": PROMPTS | (node["prompts"] or {})})
    if cls is DistilledGrounder or (issubclass(cls, Grounder) and node["adapter"] is not None):
        node["adapter"] = _with_defaults(
            node["adapter"] or {}, FeatureAdapter, stored.get("adapter")
        )
    if issubclass(cls, ConceptModel):
        node["loss"] = {"type": "GroundingLoss", **(node["loss"] or {})}
        if head := node["head"]:
            head_class = _class_of(head_config(head, node["calibrate"]))
            done["head"] = _with_defaults(head, head_class, stored.get("head"))
    stages = (key for key, child in node.items() if isinstance(child, dict) and "type" in child)
    return node | {key: resolved(node[key], stored.get(key)) for key in stages} | done


def _class_of(config: Config) -> type:
    kind = config.get("type")
    cls = MODELS.get(kind) if isinstance(kind, str) else kind
    return cls if isinstance(cls, type) else object


def _with_defaults(node: Config, cls: type, stored: Config | None) -> dict[str, Any]:
    inherited = {key: value for key, value in (stored or {}).items() if _inherits(key, value)}
    missing = {name: inherited.get(name, _plain(default)) for name, default in _defaults(cls)}
    return {**node, **{name: value for name, value in missing.items() if name not in node}}


def _inherits(key: str, value: Any) -> bool:
    """A file names no class to build, and `pin_towers` matches revisions to towers."""
    values = value if isinstance(value, list) else [value]
    plain = not any(isinstance(item, Mapping | list) for item in values)
    return plain and key not in _NOT_INHERITED and not key.endswith("revision")


def _defaults(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the optional arguments of one of our classes, and those that it passes to its bases."""
    names = {*_NOT_STORED, "pretrained"} if issubclass(cls, ConceptModel) else set(_NOT_STORED)
    for base in cls.__mro__:
        if base.__module__.startswith("oacbm_mm.") and "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
            for parameter in parameters:
                if parameter.default is not parameter.empty and parameter.name not in names:
                    yield parameter.name, parameter.default
            names.update(parameter.name for parameter in parameters)
            if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
                return


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, type):
        return value.__name__
    return str(value) if isinstance(value, Path) else value
