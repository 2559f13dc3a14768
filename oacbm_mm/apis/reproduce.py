"""Work out one of the paper's tables."""

from oacbm_mm.experiments.reproduce import reproduce

__all__ = ["reproduce"]
