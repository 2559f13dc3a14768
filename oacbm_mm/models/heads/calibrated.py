"""The calibrated head: a logistic regression under the tree's signs, fitted at once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.concepts.edits import only_classes
from oacbm_mm.layers.discriminant import calibrated_head
from oacbm_mm.models.heads.base import layer_settings, stored_layers
from oacbm_mm.models.heads.linear import ConceptLinear
from oacbm_mm.models.heads.operating import OperatingHead
from oacbm_mm.models.heads.transfer import TreeMatch, Weights, edited_weights
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.operating_point import Percent


class CalibratedHead(OperatingHead):
    """Gives class probabilities that are as high as they are often right.

    Where photos have concept labels it is fitted on those as well as on the scores, so that it is
    right after a correction too. It keeps the training photos' scores, from which it fits any other
    readout or sparse layer when that is first asked for. `BaseHead` lists the other arguments.

    Args:
        signed: Weights are ≥ 0 for a class's own concepts, and ≤ 0 for the others.
        sensitivity: Percentages by class name, such as `dict(melanoma=95)`, that fitting moves
            those classes' biases to reach.
        reject: The percentage of known photos that may be called unknown; 0 for none. By default
            at most 3. Both are read only in fitting: a checkpoint brings its own.
    """

    def __init__(
        self,
        readout: str = "patch",
        concepts_per_class: int | None = None,
        signed: bool = True,
        sensitivity: Mapping[str, Percent | None] | None = None,
        reject: Percent | None = None,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(readout, concepts_per_class, init_cfg)
        self.signed = signed
        self.ask_at_fitting(sensitivity, reject)
        self.requires_grad_(False)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if stored := stored_layers(state_dict, prefix):
            for name in set(self.layers) - set(stored):
                del self.layers[name]
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def fit(self, examples: Examples) -> Tensor:
        self._keep_only_chosen()
        weights, logits = self._fit_layer(self.chosen, examples)
        self.layer.store(weights)
        self.remember(examples, logits.argmax(dim=1))
        return logits

    def remember(self, examples: Examples, predicted: Tensor) -> None:
        """Fit all but the weights: the kept scores, and what is familiar as (n,) `predicted`."""
        self.kept.fit(examples)
        self.familiarity.fit(examples, predicted, self._seen)
        self.choose_after_fitting()

    def _new_layer(self, name: str) -> ConceptLinear | None:
        kept = self.kept.examples
        if kept is None or len(kept.labels.unique()) < 2:
            return super()._new_layer(name)
        layer = ConceptLinear()
        layer.store(self._fit_layer(name, kept)[0])
        return layer

    def _fit_layer(self, name: str, examples: Examples) -> tuple[Weights, Tensor]:
        """Fit on the readable concepts, then add each class with no photo, as an edit would.

        Returns:
            The layer's weights, and the (n, C) out-of-fold logits.
        """
        readout, keep = layer_settings(name).values()
        scores = examples.scores.under(readout) * self.readable(self._seen)
        shown, labels = examples.labels.unique(return_inverse=True)
        tree = only_classes(self._seen, shown.tolist())
        signs = torch.where(torch.as_tensor(tree.ownership), 1, -1) * self.signed
        variance, mean = torch.var_mean(scores, dim=0, correction=0)
        corrected = None
        if (answers := examples.answers) is not None and (answers >= 0).any():
            corrected = (answers * self.readable(self._seen)).where(answers >= 0, scores) - mean
        linear, held_out = calibrated_head(
            scores - mean, labels, signs, keep, examples.groups, corrected
        )
        logits = held_out.new_full((len(labels), len(self._seen.objects)), -torch.inf)
        weights = Weights(*linear, mean, variance)
        if len(shown) < len(self._seen.objects):
            match = TreeMatch(tree, self._seen)
            weights = edited_weights(weights, match, (scores, labels), keep)
            order = torch.tensor(match.labels).argsort()
            weights = replace(weights, weight=weights.weight[order], bias=weights.bias[order])
        return weights, logits.index_copy(1, shown, held_out)
