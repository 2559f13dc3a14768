"""Importing this module registers the package's hook."""

from oacbm_mm.visualization.hook import ConceptVisualizationHook

__all__ = ["ConceptVisualizationHook"]
