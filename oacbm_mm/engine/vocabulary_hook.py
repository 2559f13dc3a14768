"""Hands each data set's tree to the model, has it fitted, and describes it in checkpoints."""

import gc
from typing import Any

from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import IterBasedTrainLoop, Runner
from torch import nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.engine.fitting import fit_model
from oacbm_mm.errors import UserError
from oacbm_mm.models.base_grounder import BaseGrounder
from oacbm_mm.models.checkpoints import check_fit, describe
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.models.necks.cost_aggregation import CostAggregationNeck
from oacbm_mm.models.text_encoders.text_bank import TextBank
from oacbm_mm.registry import register


@register("HOOKS")
class VocabularyHook(Hook):
    """Gives the tree to a model that holds a `Grounder` or our neck, and leaves others alone.

    The stages that are fitted at once are fitted before each validation, and as training ends.
    """

    priority = "HIGHEST"
    _fitted_at: int | None = None  # The step of the last fit. None outside training.

    def before_train(self, runner: Runner) -> None:
        if not any(isinstance(module, TextBank) for module in runner.model.modules()):
            return
        tree, self._fitted_at = _tree(runner.train_dataloader), -1
        # DDP fixes the sizes of the gradients as it wraps, and the tree changes some of them.
        wrapped = is_model_wrapper(runner.model)
        if wrapped:
            runner.model = runner.model.module
            gc.collect()
        # After a stock backbone or neck, the head has the sizes that its config gives.
        grounded = _grounders(runner.model)
        sized = (BaseGrounder, ConceptBottleneckHead) if grounded else CostAggregationNeck
        for module in runner.model.modules():
            if isinstance(module, sized):
                module.start_training(tree)
        if wrapped:
            runner.model = runner.wrap_model(runner.cfg.get("model_wrapper_cfg"), runner.model)
            runner._maybe_compile("train_step")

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
            fit_model(runner)

    def before_val(self, runner: Runner) -> None:
        self._fit(runner, runner.iter)
        self._validated = True
        _use(runner, runner.val_dataloader)

    def before_test(self, runner: Runner) -> None:
        _use(runner, runner.test_dataloader)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for grounder in _grounders(runner.model):
            checkpoint["meta"]["oacbm"] = describe(runner.cfg, grounder)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for grounder in _grounders(runner.model):
            check_fit(checkpoint, grounder, runner.cfg.get("load_from") or "The checkpoint")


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
