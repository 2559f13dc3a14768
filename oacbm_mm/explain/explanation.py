"""Why a photo got its class."""

from oacbm_mm.structures.explanation import Comparison, Explanation
from oacbm_mm.structures.rule import LinearRule

__all__ = ["Comparison", "Explanation", "LinearRule"]
