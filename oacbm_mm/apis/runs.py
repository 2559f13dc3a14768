"""Read, train and score a config."""

from oacbm_mm.engine.configs import load_config
from oacbm_mm.engine.runs import test, train

__all__ = ["load_config", "test", "train"]
