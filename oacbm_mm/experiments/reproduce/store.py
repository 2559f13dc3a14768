"""The folder of runs. Whatever is in it is not worked out again."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from oacbm_mm.engine.building import build_model
from oacbm_mm.fitting.train_and_report import train_quietly
from oacbm_mm.io.cache import digest
from oacbm_mm.io.storage import write_json

_FORMAT_VERSION = 1


class Digests(NamedTuple):
    """Of the data that a run learns from or chooses its epoch on, and of that it is scored on."""

    training: str
    test: str


class Run:
    """One config, its training data and its weights. A change to any gives it another folder.

    Args:
        checkpoint: Weights to use in place of training.
    """

    def __init__(
        self, root: Path, name: str, cfg: Config, data: Digests, checkpoint: Path | None = None
    ) -> None:
        self.name, self.cfg, self._data, self._given = name, cfg, data, checkpoint
        settings = json.dumps([cfg.to_dict(), data.training], sort_keys=True, default=repr)
        weights = checkpoint.read_bytes() if checkpoint else b""
        self.folder = root / "runs" / f"{name}-{digest(settings, weights)[:10]}"

    @cached_property
    def checkpoint(self) -> Path | None:
        """Trains, or goes on training, if need be."""
        if self._given or self.cfg.get("training_free"):
            return self._given
        work_dir = self.folder / "training"
        return work_dir / self._once("training", lambda: train_quietly(self.cfg, work_dir).name)

    def model(self) -> Any:
        return build_model(self.cfg, self.checkpoint)

    def scored(self, step: str, compute: Callable[[], Any]) -> Any:
        """The step's result on this test data. Other test data needs no new training."""
        return self._once(step, compute, f"-{self._data.test[:10]}")

    def _once(self, step: str, compute: Callable[[], Any], mark: str = "") -> Any:
        """The step's result, from its file or else computed and saved."""
        file = self.folder / f"{step}{mark}.json"
        try:
            saved = json.loads(file.read_bytes())
            if saved["format_version"] == _FORMAT_VERSION:
                return saved["result"]
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            pass
        print(f"{self.name}: {step.replace('_', ' ')}", flush=True)
        result = compute()
        write_json(file, {"format_version": _FORMAT_VERSION, "result": result})
        return result
