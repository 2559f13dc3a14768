"""Checks of whether a model's concepts mean what they say. docs/metrics.md defines each."""

CHECKS = (
    *("sparsity", "locality", "object_consistency", "corrections", "deletion"),
    *("paint", "within_species", "reasons", "calibration"),
)
