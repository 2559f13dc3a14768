"""The registered object mask head."""

from oacbm_mm.layers.clustering import HierarchicalClustering
from oacbm_mm.registry import register


@register("MODELS")
class HCMaskHead(HierarchicalClustering):
    """`HierarchicalClustering`. Inside a `Grounder`, both input widths are filled in."""
