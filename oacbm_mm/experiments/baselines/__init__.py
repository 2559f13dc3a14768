"""The methods that the paper compares with. Each takes a `Grounder`'s place in either model."""

from .dense import CLIPBaseline, DINOBaseline
from .dot import DOTCBM, DOTLoss
from .labo import LaBo
from .salf import SALFCBM
from .scclip import SCCBM, SCCLIPBackbone

__all__ = [
    "DOTCBM",
    "SALFCBM",
    "SCCBM",
    "CLIPBaseline",
    "DINOBaseline",
    "DOTLoss",
    "LaBo",
    "SCCLIPBackbone",
]
