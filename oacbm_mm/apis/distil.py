"""`oacbm distil` as a function."""

from oacbm_mm.fitting.distil import distil

__all__ = ["distil"]
