"""The paper's head: a linear layer under cross-entropy."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.layers.classifiers import folds, logistic
from oacbm_mm.models.heads.base import BaseHead, Features, head_inputs, layer_settings
from oacbm_mm.models.heads.transfer import Weights
from oacbm_mm.registry import register
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import Grounding

_INVERSE_PENALTY = 0.1


@register("MODELS")
class ConceptBottleneckHead(BaseHead):
    """A linear classifier that sees concept scores and nothing else.

    After a `Grounder` it takes its size from the tree. After any other backbone or neck, give
    `num_concepts` and `num_classes`; it then reads (B, K) scores, or pools (B, K, h, w) logits.
    In a model with `calibrate=True`, a `CalibratedHead` takes its place and its config.

    Args:
        readout: See `BaseHead`.
        concepts_per_class: Chooses a sparse layer that a checkpoint holds. None for all.
        joint: Whether the class loss also trains a `Grounder` before the head.
    """

    def __init__(
        self,
        readout: str = "patch",
        concepts_per_class: int | None = None,
        joint: bool = False,
        loss_weight: float = 1.0,
        label_smoothing: float = 0.0,
        num_concepts: int = 1,
        num_classes: int = 1,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(readout, concepts_per_class, init_cfg)
        self.joint, self.loss_weight, self.label_smoothing = joint, loss_weight, label_smoothing
        self.layer.assign(torch.zeros(num_classes, num_concepts), torch.zeros(num_classes))

    def loss(self, feats: Features, data_samples: Sequence[Any]) -> dict[str, Tensor]:
        labels = torch.cat([sample.gt_label for sample in data_samples])
        if tree := self.trained.tree:  # From the tree's numbers to those of its seen objects.
            seen = ~torch.as_tensor(tree.unseen_objects, device=labels.device)
            labels = torch.where(seen, seen.cumsum(0) - 1, -100)[labels]
        self._refuse_sparse()
        scores = head_inputs(feats, self.readout)
        if isinstance(feats, Grounding) and not self.joint:
            scores = scores.detach()
        self.layer.observe(scores)
        loss = F.cross_entropy(self.layer(scores), labels, label_smoothing=self.label_smoothing)
        return {"loss_class": self.loss_weight * loss}

    def fit(self, examples: Examples) -> Tensor:
        """Minimise the same loss at once, where the scores too were fitted at once."""
        self._refuse_sparse()
        scores, labels = examples.scores.under(self.readout), examples.labels
        variance, mean = torch.var_mean(scores, dim=0, correction=0)
        scores, classes = scores - mean, len(self.layer.bias)
        linear = logistic(scores, labels, classes, _INVERSE_PENALTY)
        self.layer.store(Weights(*linear, mean, variance))
        logits = F.linear(scores, *linear)
        for held in folds(labels, examples.groups):
            rest = logistic(scores[~held], labels[~held], classes, _INVERSE_PENALTY)
            logits[held] = F.linear(scores[held], *rest)
        return logits

    def _refuse_sparse(self) -> None:
        if layer_settings(self.chosen)["concepts_per_class"]:
            raise UserError(
                "Only a calibrated head can be fitted with head.concepts_per_class. "
                "Set model.calibrate=True, or leave that key out."
            )
