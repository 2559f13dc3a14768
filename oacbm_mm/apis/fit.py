"""Train on a user's own photos."""

from oacbm_mm.fitting.fit import fit

__all__ = ["fit"]
