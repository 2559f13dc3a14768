"""Fitting at once what is not trained step by step."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from mmengine.dataset import pseudo_collate
from mmengine.model import is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, Runner, set_random_seed
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.classifiers import even_sample
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.registry import register

_BATCH = 4


@register("LOOPS")
class FittingLoop(EpochBasedTrainLoop):
    """Trains a model that has nothing for gradients to learn. The optimiser is never used.

    An epoch is one call of a baseline's `grounder.fit`. `VocabularyHook` fits our own models.
    """

    def run_epoch(self) -> None:
        runner = self.runner
        if runner.distributed:
            raise UserError("FittingLoop runs in one process. Start it with tools/train.py.")
        fit = getattr(getattr(runner.model, "grounder", None), "fit", None)
        if fit is None and not getattr(runner.model, "calibrate", False):
            raise UserError("FittingLoop cannot train this model. Use EpochBasedTrainLoop.")
        runner.call_hook("before_train_epoch")
        runner.model.eval()
        if fit is not None:
            fit(self.dataloader, runner.model.head)
        self._iter += len(self.dataloader)
        runner.call_hook("after_train_epoch")
        self._epoch += 1


def fit_model(runner: Runner) -> None:
    """Fit the model's stages that need it. Every process reads the same photos, so all agree."""
    model = runner.model.module if is_model_wrapper(runner.model) else runner.model
    if isinstance(model, ConceptModel) and model.needs_fitting:
        set_random_seed(runner.seed)
        was_training = model.training
        model.eval().fit(partial(fitting_batches, model, runner.train_dataloader.dataset))
        model.train(was_training)


def fitting_batches(
    model: ConceptModel, data: Any, title: str | None, limit: int
) -> Iterator[tuple[Tensor, list[Any]]]:
    """Yield at most `limit` photos, but one of each class: the marked ones, and an even sample."""
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    records = list(map(data.get_data_info, order.tolist()))
    labels = torch.tensor([record.get("gt_label", -1) for record in records])
    marked = torch.tensor([record.get("marked", False) for record in records])
    evenly = even_sample(labels, len(labels))
    first = evenly[(~marked[evenly]).argsort(stable=True)]
    chosen = order[first[: max(limit, len(labels.unique()))]]
    batches = chosen.sort()[0].split(_BATCH)
    for numbers in progress(batches, title, " batches") if title else batches:
        batch = model.data_preprocessor(pseudo_collate([data[n] for n in numbers.tolist()]), True)
        yield batch["inputs"], batch["data_samples"]
