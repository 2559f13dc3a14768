"""Importing this module registers the package's hook and visualizer."""

from oacbm_mm.visualization.hook import ConceptVisualizationHook
from oacbm_mm.visualization.visualizer import ConceptVisualizer

__all__ = ["ConceptVisualizationHook", "ConceptVisualizer"]
