"""What the commands do, as Python functions. Importing this package loads no torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oacbm_mm.explain.inferencer import ConceptInferencer

__all__ = ["ConceptInferencer"]


def __getattr__(name: str) -> Any:
    if name == "ConceptInferencer":
        from oacbm_mm.explain.inferencer import ConceptInferencer

        return ConceptInferencer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
