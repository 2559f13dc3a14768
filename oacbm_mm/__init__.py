"""Object-Aware Concept Bottleneck Models for MMSegmentation and MMPretrain.

Importing this package loads no torch. It arranges for the stack's faults to be mended, and for
our classes to be found in its registries, whether the stack is imported before or after.
"""

from types import ModuleType

from wrapt import when_imported

from oacbm_mm import compat, registry

__version__ = "0.2.0"

compat.install()
registry.install()


@when_imported("mmengine.runner.checkpoint")
def _allow_trees_in_checkpoints(_: ModuleType) -> None:
    """The Runner saves a data set's `metainfo`, which holds its tree: plain data."""
    from torch.serialization import add_safe_globals

    from oacbm_mm.concepts.tree import Concept, ConceptTree, Row

    add_safe_globals([Concept, ConceptTree, Row])
