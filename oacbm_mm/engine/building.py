"""A config's model and data sets, built without a Runner."""

import copy
import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS, MODELS, DefaultScope
from torch import Tensor

from oacbm_mm.engine.configs import plain_errors
from oacbm_mm.engine.devices import chosen_device
from oacbm_mm.errors import UserError
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import PathLike
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import check_fit, read_checkpoint


def build_quietly(registry: Any, cfg: Config, settings: Any) -> Any:
    """Build `settings` in the config's scope, with no log on stdout."""
    scope = DefaultScope.overwrite_default_scope(cfg.default_scope)
    with scope, redirect_stdout(io.StringIO()), plain_errors(cfg):
        return registry.build(copy.deepcopy(settings))


def build_data(cfg: Config, loader: str, **changes: Any) -> Any:
    """Build the data set of `loader`, such as "train_dataloader", through the test pipeline."""
    name = cfg.filename or "The config"
    for key in ("test_dataloader", loader):
        if not cfg.get(key):
            raise UserError(f"{name} sets no {key}, which this run needs. Add it.")
    pipeline = cfg.test_dataloader.dataset.get("pipeline", ())
    data = build_quietly(DATASETS, cfg, {**cfg[loader].dataset, "pipeline": pipeline, **changes})
    if data.metainfo.get("tree") is None:
        raise UserError(f"The data of {name} has no concept tree. Set its `concepts`.")
    return data


def build_model(cfg: Config, checkpoint: PathLike | None) -> ConceptModel:
    """Build the model in evaluation mode, on a GPU if there is one."""
    saved = None if checkpoint is None else read_checkpoint(checkpoint)
    model, name = build_quietly(MODELS, cfg, cfg.model), cfg.filename or "the config"
    if not isinstance(model, ConceptModel):
        raise UserError(f"{name} has a stock model. Give an OACBMClassifier or OACBMSegmentor.")
    if saved is not None:
        check_fit(saved, model.grounder, str(checkpoint))
        try:
            model.load_state_dict(saved["state_dict"])
        except RuntimeError:
            raise UserError(
                f"{checkpoint} does not fit {name}. Give the config of its training."
            ) from None
    return model.to(chosen_device()).eval()


def batches(
    model: ConceptModel, data: Any, numbers: Sequence[int] | None = None, size: int = 4
) -> Iterator[tuple[Tensor, list[Any]]]:
    """Give the model the data's tree, and yield its inputs and samples for these photos, or all."""
    model.set_vocabulary(data.tree)
    numbers = range(len(data)) if numbers is None else numbers
    for start in progress(range(0, len(numbers), size), "Scoring", " batches"):
        items = [data[number] for number in numbers[start : start + size]]
        batch = model.data_preprocessor(pseudo_collate(items))
        yield batch["inputs"], batch["data_samples"]
