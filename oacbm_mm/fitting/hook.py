"""Hands each data set's tree to the model, has it fitted, and describes it in checkpoints."""

import gc
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook, SyncBuffersHook
from mmengine.model import is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner, set_random_seed
from torch import nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.engine.averaging import average_only_trained, averaged_weights
from oacbm_mm.errors import UserError
from oacbm_mm.fitting.fit import MAX_PHOTOS, fit_model
from oacbm_mm.fitting.misfiled import keep_doubts
from oacbm_mm.fitting.targets import labelled_batches
from oacbm_mm.fitting.tuning import tune, tuned_blocks
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.base_grounder import BaseGrounder
from oacbm_mm.models.checkpoints import check_fit, describe
from oacbm_mm.models.grounder import Grounder
from oacbm_mm.models.heads.base import BaseHead
from oacbm_mm.models.necks.cost_aggregation import CostAggregationNeck
from oacbm_mm.models.text_encoders.text_bank import TextBank
from oacbm_mm.registry import register


@register("LOOPS")
class FittingLoop(EpochBasedTrainLoop):
    """Trains a model that has nothing for gradients to learn. The optimiser is never used.

    An epoch is one call of a baseline's `grounder.fit`. `VocabularyHook` fits our own models.
    """

    def run_epoch(self) -> None:
        runner, model = self.runner, self.runner.model
        if runner.distributed:
            raise UserError("FittingLoop runs in one process. Start it with tools/train.py.")
        fit = getattr(getattr(model, "grounder", None), "fit", None)
        if fit is None and not _fits_head(runner, model):
            raise UserError("FittingLoop cannot train this model. Use EpochBasedTrainLoop.")
        runner.call_hook("before_train_epoch")
        model.eval()
        if fit is not None:
            fit(self.dataloader, model.head)
        self._iter += len(self.dataloader)
        runner.call_hook("after_train_epoch")
        self._epoch += 1


@register("HOOKS")
class VocabularyHook(Hook):
    """Gives the tree to a model that holds a `Grounder` or our neck, and leaves others alone.

    The stages that are fitted at once are fitted before each validation, and as training ends,
    on as many training photos as the config's `fit_photos`, by default `MAX_PHOTOS`.
    """

    priority = "HIGHEST"
    _fitted_at: int | None = None  # The step of the last fit. None outside training.
    _stored: dict[str, Any] | None = None  # The loaded checkpoint's model, until it is trained on.

    def before_train(self, runner: Runner) -> None:
        if not _reads_text(runner.model):
            return
        if runner.distributed and any(isinstance(one, SyncBuffersHook) for one in runner.hooks):
            raise UserError(
                "SyncBuffersHook would average the buffers that hold this model's tree, and spoil "
                "them. Remove it. For batch statistics, set sync_bn='torch'."
            )
        tree, self._fitted_at, self._stored = _tree(runner.train_dataloader), -1, None
        # DDP fixes the sizes of the gradients as it wraps, and the tree changes some of them.
        wrapped = is_model_wrapper(runner.model)
        if wrapped:
            runner.model = runner.model.module
            gc.collect()
        # After a stock backbone or neck, the head has the sizes that its config gives.
        grounded = _grounders(runner.model)
        sized = (BaseGrounder, BaseHead) if grounded else CostAggregationNeck
        for module in runner.model.modules():
            if isinstance(module, sized):
                module.start_training(tree)
        if wrapped:
            runner.model = runner.wrap_model(runner.cfg.get("model_wrapper_cfg"), runner.model)
            runner._maybe_compile("train_step")
        average_only_trained(runner)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if getattr(self, "_validated", False):
            self._validated = False
            _use(runner, runner.train_dataloader)

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        if self.is_last_train_iter(runner) and isinstance(runner.train_loop, IterBasedTrainLoop):
            self._fit(runner, runner.iter + 1)

    def after_train_epoch(self, runner: Runner) -> None:
        if runner.iter >= runner.max_iters:
            self._fit(runner, runner.iter)

    def after_train(self, runner: Runner) -> None:
        self._fit(runner, runner.iter)  # A run that is resumed at its end has taken no step.
        self._fitted_at = None

    def _fit(self, runner: Runner, step: int) -> None:
        if self._fitted_at not in (None, step):
            self._fitted_at = step
            _use(runner, runner.train_dataloader)
            with averaged_weights(runner):
                _fit_in(runner)

    def before_val(self, runner: Runner) -> None:
        self._fit(runner, runner.iter)
        self._validated = True
        self._before_scoring(runner, runner.val_dataloader)

    def before_test(self, runner: Runner) -> None:
        self._before_scoring(runner, runner.test_dataloader)

    def _before_scoring(self, runner: Runner, loader: Any) -> None:
        if _reads_text(runner.model):
            average_only_trained(runner)
        for model in runner.model.modules():
            if self._stored and isinstance(model, ConceptModel):
                model.inherit_settings(self._stored)
        _use(runner, loader)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for grounder in _grounders(runner.model):
            checkpoint["meta"]["oacbm"] = describe(runner.cfg, grounder)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for grounder in _grounders(runner.model):
            check_fit(checkpoint, grounder, runner.cfg.get("load_from") or "The checkpoint")
        self._stored = checkpoint.get("meta", {}).get("oacbm", {}).get("model")


def _fit_in(runner: Runner) -> None:
    """Fit the model, if it needs that. Every process reads the same photos, so all agree."""
    model = runner.model.module if is_model_wrapper(runner.model) else runner.model
    ours = isinstance(getattr(model, "grounder", None), Grounder)  # A baseline has no context.
    if (fit_head := _fits_head(runner, model)) or (ours and model.context_scale):
        set_random_seed(runner.seed)
        was_training = model.training
        batches = partial(labelled_batches, model, data := runner.train_dataloader.dataset)
        if tuned_blocks(model.grounder):
            tune(model.eval().grounder, partial(batches, held=False))
            batches = partial(batches, held=True)
        fit = fit_model(model.eval(), batches, fit_head, runner.cfg.get("fit_photos", MAX_PHOTOS))
        if runner.rank == 0:
            keep_doubts(fit, data, model.tree.seen().objects, Path(runner.work_dir))
        model.train(was_training)


def _fits_head(runner: Runner, model: nn.Module) -> bool:
    """Whether the head is left to `fit_model`: all but the paper's, which gradients train."""
    if not isinstance(model, ConceptModel):
        return False
    frozen = getattr(model.grounder, "frozen", False)
    return model.fitted_at_once or (frozen and isinstance(runner.train_loop, FittingLoop))


def _reads_text(model: nn.Module) -> bool:
    return any(isinstance(module, TextBank) for module in model.modules())


def _grounders(model: nn.Module) -> list[BaseGrounder]:
    return [module for module in model.modules() if isinstance(module, BaseGrounder)]


def _use(runner: Runner, loader: Any) -> None:
    for grounder in _grounders(runner.model):
        grounder.set_vocabulary(_tree(loader))


def _tree(loader: Any) -> ConceptTree:
    if (tree := loader.dataset.metainfo.get("tree")) is None:
        raise UserError(
            f"{type(loader.dataset).__name__} has no concept tree. Wrap it in "
            "dict(type='ConceptLabelDataset', dataset=..., concepts=TREE)."
        )
    return tree
