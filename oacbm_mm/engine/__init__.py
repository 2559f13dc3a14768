"""Extensions of MMEngine's Runner. Importing this package registers them."""

from oacbm_mm.engine.checkpoints import AtomicCheckpointHook
from oacbm_mm.engine.optim import BFloat16OptimWrapper, PlainParamGroupsHook
from oacbm_mm.engine.progress_hook import ProgressBarHook
from oacbm_mm.engine.resume import ExactResumeHook
from oacbm_mm.engine.runner import build_runner

__all__ = [
    "AtomicCheckpointHook",
    "BFloat16OptimWrapper",
    "ExactResumeHook",
    "PlainParamGroupsHook",
    "ProgressBarHook",
    "build_runner",
]
