"""Time a model beside its towers."""

from oacbm_mm.experiments.benchmark import benchmark

__all__ = ["benchmark"]
