"""Why a photo got its class."""

from oacbm_mm.structures.explanation import Comparison, Explanation
from oacbm_mm.structures.rule import DecisionRule as LinearRule

__all__ = ["Comparison", "Explanation", "LinearRule"]
