"""The registered models and their parts. Each is imported when it is first named."""

from importlib import import_module
from typing import Any

from oacbm_mm.registry import MODEL_MODULES

__all__ = list(MODEL_MODULES)


def __getattr__(name: str) -> Any:
    if name not in MODEL_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"oacbm_mm.{MODEL_MODULES[name]}"), name)
