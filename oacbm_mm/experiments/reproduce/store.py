"""One row's model and scores, in a folder of its own."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from oacbm_mm.engine.building import build_model
from oacbm_mm.io.run_dir import once, run_id
from oacbm_mm.io.storage import is_whole
from oacbm_mm.models.migration import FORMAT_VERSION

_FORMAT_VERSION = 1

Train = Callable[[Config, Path], Path]
"""Trains or resumes a config in a work folder, and returns the checkpoint."""


class Digests(NamedTuple):
    """Digests of the data that a run learns from or chooses its epoch on, and of its test data."""

    training: str
    test: str


class Run:
    """One config, its training data and its weights. A change to any gives it another folder.

    Args:
        checkpoint: Weights to use in place of training.
    """

    def __init__(
        self,
        root: Path,
        name: str,
        cfg: Config,
        data: Digests,
        train: Train,
        checkpoint: Path | None = None,
    ) -> None:
        self.name, self.cfg, self._data, self._given = name, cfg, data, checkpoint
        self._train = train
        weights = checkpoint.read_bytes() if checkpoint else b""
        key = run_id(FORMAT_VERSION, cfg.to_dict(), data.training, weights=weights)
        self.folder = root / "runs" / f"{name}-{key}"

    @cached_property
    def checkpoint(self) -> Path | None:
        """Trains, or goes on training, if need be."""
        if self._given or self.cfg.get("training_free"):
            return self._given
        work_dir = self.folder / "training"
        trained = work_dir / self._once("training", lambda: self._train(self.cfg, work_dir).name)
        return trained if is_whole(trained) else self._train(self.cfg, work_dir)

    def model(self) -> Any:
        return build_model(self.cfg, self.checkpoint)

    def scored(self, step: str, compute: Callable[[], Any]) -> Any:
        """Run a scoring step once for this test data. Other test data needs no new training."""
        return self._once(step, compute, f"-{self._data.test[:10]}")

    def _once(self, step: str, compute: Callable[[], Any], suffix: str = "") -> Any:
        def run() -> dict[str, Any]:
            print(f"{self.name}: {step.replace('_', ' ')}", flush=True)
            return {"format_version": _FORMAT_VERSION, "result": compute()}

        file = self.folder / f"{step}{suffix}.json"
        return once(file, run, lambda saved: saved["format_version"] == _FORMAT_VERSION)["result"]
