"""Check that a checkpoint's concepts mean what they say."""

from oacbm_mm.experiments.audit import audit

__all__ = ["audit"]
