"""Write a checkpoint as ONNX."""

from oacbm_mm.inference.export import export

__all__ = ["export"]
