"""Label maps drawn over a photo."""

from oacbm_mm.visualization.overlays import draw_overlay

__all__ = ["draw_overlay"]
