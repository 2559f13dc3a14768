"""What both heads share: a rule by name, its edits, and predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmpretrain.structures import DataSample
from numpy.typing import NDArray
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import tensor_key
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.heads.familiarity import Familiarity
from oacbm_mm.models.heads.kept_scores import KeptScores
from oacbm_mm.models.heads.linear import ConceptLinear
from oacbm_mm.models.heads.transfer import TreeMatch, Weights, edited_weights, worst_margins
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import READOUTS, Grounding
from oacbm_mm.structures.rule import DecisionRule, shared_weight

Features = Grounding | Sequence[Tensor]
_tree_match = lru_cache(maxsize=4)(TreeMatch)


class BaseHead(BaseModule):
    """Holds a linear rule from concept scores to classes, and matches it to any tree by name.

    Args:
        readout: "patch" pools each concept's map. "cls" uses the whole photo's embedding, and
            "patch_guided" the product of both; those two are not grounded.
        concepts_per_class: The most concepts that a class uses. None for all.

    Attributes:
        layers: Each rule that is stored, by a name such as "patch" or "patch-10".
        chosen: The name of the one that classifies.
    """

    def __init__(
        self,
        readout: str = "patch",
        concepts_per_class: int | None = None,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.chosen = layer_name(readout, concepts_per_class)
        self.layers: Any = nn.ModuleDict({self.chosen: ConceptLinear()})
        self.trained = TrainedTree(off=[], unreadable=[], findings=[])
        self.kept, self.familiarity, self.sensitivities = KeptScores(), Familiarity(), Fitted()
        self._latest: tuple[Any, Weights] | None = None

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Have each layer that the checkpoint has."""
        for name in stored_layers(state_dict, prefix):
            if name not in self.layers:
                self.layers[name] = ConceptLinear().to(self.trained.data.device)
                self.layers[name].requires_grad_(False)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @property
    def findings(self) -> list[str]:
        """Sentences on where the training photos contradicted the tree."""
        return self.trained.value["findings"]

    @property
    def readout(self) -> str:
        return layer_settings(self.chosen)["readout"]

    @property
    def layer(self) -> ConceptLinear:
        """The layer that classifies."""
        if self.chosen not in self.layers:
            self.choose("The checkpoint")
        return self.layers[self.chosen]

    def choose(self, source: object, **wanted: Any) -> None:
        """Classify with this `readout` or `concepts_per_class`. An error names `source`."""
        name = layer_name(**layer_settings(self.chosen) | wanted)
        if name not in self.layers:
            if (layer := self._new_layer(name)) is None:
                raise UserError(
                    f"{source} holds no head with {_describe(name)}. It holds: "
                    f"{'; '.join(map(_describe, self.layers))}. Choose one of those."
                )
            self.layers[name] = layer.to(self.trained.data.device).requires_grad_(False)
        self.chosen = name

    def _new_layer(self, name: str) -> ConceptLinear | None:
        """Make a layer that is not stored, if possible. The tree's own weights need none."""
        untrained = self.trained.tree is None and name in READOUTS
        return ConceptLinear() if untrained else None

    def start_training(self, tree: ConceptTree) -> None:
        """Start from the tree's own weights, unless this very tree is being trained on already."""
        resumed = tree == self.trained.tree and not self.kept.is_fitted
        self.kept.clear()
        self.familiarity.clear()
        self._keep_only_chosen()
        if not resumed:
            weight = tree_weights(tree.seen()) if tree.objects else torch.zeros(1, 1)
            self.layer.assign(weight, torch.zeros(len(weight)))
            off = self.trained.value["off"] if tree == self.trained.tree else []
            self.trained.update(tree, off=off, unreadable=[], findings=[])

    def _keep_only_chosen(self) -> None:
        layer = dict(self.layers.items()).get(self.chosen)
        layer = layer or ConceptLinear().to(self.trained.data.device).requires_grad_(False)
        self.layers = nn.ModuleDict({self.chosen: layer})

    def fit(self, examples: Examples) -> Tensor:
        """Fit the head at once, on scores of the tree's seen concepts.

        Returns:
            The (n, C) out-of-fold logits of the seen classes, -inf for a class with no photo.
        """
        raise NotImplementedError

    def switch(self, part: str, attribute: str, on: bool) -> None:
        """Let the classes use this concept, or let none. Checkpoints remember it."""
        others = [key for key in self.trained.value["off"] if key != [part, attribute]]
        self.trained.update(off=others if on else [*others, [part, attribute]])

    def allowed(self, tree: ConceptTree) -> Tensor:
        """(K,) false for each concept that is switched off."""
        off = set(map(tuple, self.trained.value["off"]))
        return torch.tensor([concept.key not in off for concept in tree.concepts])

    def readable(self, tree: ConceptTree) -> Tensor:
        """(K,) false for each concept that the grounder cannot read, which gets no weight."""
        unreadable = set(map(tuple, self.trained.value["unreadable"]))
        return torch.tensor([concept.key not in unreadable for concept in tree.concepts])

    def shifts(self) -> Tensor:
        """(C,) what sensitivities add to the trained classes' biases. See `OperatingHead`."""
        return torch.zeros(len(self.layer.bias))

    def _match(self, tree: ConceptTree) -> TreeMatch | None:
        """None if the weights have nothing to say of this tree."""
        trained = self.trained.tree
        if not (
            trained
            and trained.seen().objects
            and (match := _tree_match(trained.seen(), tree)).labels
        ):
            return None
        known = (match.columns >= 0).sum()
        if (match.rows >= 0).any():
            return match if 4 * known >= min(len(tree.concepts), len(trained.concepts)) else None
        return match if self.kept.is_fitted and 2 * known >= len(tree.concepts) else None

    def _weights(self, name: str, match: TreeMatch, photos: Examples | None = None) -> Weights:
        (readout, keep), shown = layer_settings(name).values(), {}
        if photos is not None:
            scores = photos.scores.under(readout)
            shown = {int(label): scores[photos.labels == label] for label in photos.labels.unique()}
        return edited_weights(
            self.layers[name].weights(), match, self.kept.under(readout), keep, shown
        )

    @torch.no_grad()
    def rule(self, tree: ConceptTree) -> DecisionRule:
        """Return the trained weights, matched by name, or else the tree's own.

        A concept that is switched off, or that `tree` lacks, counts as having its ordinary score.
        """
        used = self.allowed(tree) & self.readable(tree)
        if (match := self._match(tree)) is None:
            weight = tree_weights(tree) * used
            return DecisionRule(tree.objects, _array(weight), _array(0 * weight[:, 0]), False)
        # Working out a new class takes too long to repeat for each batch.
        key = match, self.chosen, *map(tensor_key, self.layer.state_dict().values())
        if not (self._latest and self._latest[0] == key):
            self._latest = key, self._weights(self.chosen, match)
        weights = self._latest[1]
        weight, owned = weights.weight * used, tree.ownership[match.labels]
        shift = _array(self.shifts()[match.rows] * (match.rows >= 0))
        return DecisionRule(
            tuple(tree.objects[label] for label in match.labels),
            _array(weight),
            _array(weights.bias - weight @ weights.mean) + shift,
            labels=match.labels,
            ordinary=_array(weights.mean),
            shared=shared_weight(_array(weight), owned),
            threshold=self.familiarity.threshold(tree),
            shift=shift,
        )

    def familiarity_of(self, grounding: Grounding, rule: DecisionRule) -> Tensor | None:
        """(N,) each object's familiarity as the class that `rule` gives it, if measured.

        That is its class with no bias shifted, or what a sensitivity wins would be rejected.
        """
        if rule.threshold is None or self.trained.tree is None:
            return None
        # Only a matched rule has a threshold, and an export cannot trace the tests of `_match`.
        match = _tree_match(self.trained.tree.seen(), grounding.vocabulary.tree)
        scores = head_inputs(grounding, self.readout)
        with torch.autocast(scores.device.type, enabled=False):
            predicted = (rule_logits(rule, scores) - _tensor(rule.shift, scores)).argmax(dim=1)
            rows = match.rows.to(scores.device)[predicted]
            data = grounding.scores.patch.float(), self.familiarity.features(grounding)
            return self.familiarity(*data, rows, grounding.vocabulary.tree)

    def kept_accuracy(self, classes: Sequence[str]) -> tuple[float, int] | None:
        """Score the kept photos of the classes with these ids, if there are any.

        A concept that training never measured is taken to do its worst.

        Returns:
            Top-1 in percent, and the number of photos.
        """
        kept, tree = self.kept.under(self.readout), self.trained.tree
        if kept is None or tree is None:
            return None
        tree, (scores, labels), weights = tree.seen(), kept, self.layer.weights()
        wanted = (positions(tree.object_ids, classes) >= 0)[labels]
        if not wanted.any():
            return None
        weight = weights.weight * self.allowed(tree) * self.readable(tree)
        weights = replace(weights, weight=weight, bias=weights.bias + self.shifts())
        margins = worst_margins(weights, scores[wanted], labels[wanted])
        return 100 * (margins.amin(dim=1) > 0).float().mean().item(), len(margins)

    @torch.no_grad()
    def adopt(self, tree: ConceptTree, photos: Examples | None = None) -> None:
        """Make an edited tree the head's own. `photos` teach its new classes, by their labels."""
        seen, match = tree.seen(), self._match(tree.seen())
        if match is None:
            raise UserError(
                f"The model has no class weights for {tree.source}: it is untrained, or shares too "
                "little with that tree. Train on it with `oacbm fit`."
            )
        if photos is not None:
            labels = positions(tree.object_ids, seen.object_ids)[photos.labels]
            photos = replace(photos, labels=labels)
        order = torch.tensor(match.labels).argsort()
        for name, layer in self.layers.items():
            new = self._weights(name, match, photos)
            layer.store(replace(new, weight=new.weight[order], bias=new.bias[order]))
        if self.kept.is_fitted:
            self.kept.adopt(match, photos)
        if self.familiarity.is_fitted:
            self.familiarity.adopt(match.rows[order], photos, seen)
        self.trained.update(tree, findings=[])

    def forward(self, feats: Features) -> Tensor:
        """(N, C) logits. After a `Grounder`, one for each class, -inf where it has no weights."""
        scores = head_inputs(feats, self.readout)
        if self.training or not isinstance(feats, Grounding):
            return self.layer(scores)
        rule = self.rule(feats.vocabulary.tree)
        logits = scores.new_full((len(scores), len(feats.vocabulary.tree.objects)), -torch.inf)
        logits[:, list(rule.labels)] = rule_logits(rule, scores).to(logits)
        return logits

    def predict(self, feats: Features, data_samples: Sequence[Any] | None = None) -> list[Any]:
        """Add `pred_score`, `pred_label` and, after a `Grounder`, `concept_scores`, their
        `rule` and `pred_unknown`."""
        scores = head_inputs(feats, self.readout)
        if isinstance(feats, Grounding):
            rule, count = self.rule(feats.vocabulary.tree), len(feats.vocabulary.tree.objects)
        else:
            weight, bias = map(_array, self.layer.rule())
            rule, count = DecisionRule(("",) * len(bias), weight, bias), len(bias)
        probabilities = scores.new_zeros(len(scores), count)
        probabilities[:, list(rule.labels)] = _tensor(rule.probabilities(_array(scores)), scores)
        samples = list(data_samples or (DataSample() for _ in scores))
        for sample, concept_scores, row in zip(samples, scores, probabilities, strict=True):
            sample.pred_score, sample.pred_label = row, row.argmax(dim=0, keepdim=True)
            if isinstance(feats, Grounding):
                sample.concept_scores, sample.rule = concept_scores, rule
        if isinstance(feats, Grounding) and (known := self.familiarity_of(feats, rule)) is not None:
            for sample, familiarity in zip(samples, known.tolist(), strict=True):
                sample.pred_unknown = familiarity < rule.threshold
        return samples


def rule_logits(rule: DecisionRule, scores: Tensor) -> Tensor:
    """Apply a rule to (N, K) scores in torch, where gradients and exports can follow it."""
    return F.linear(scores, _tensor(rule.weight, scores), _tensor(rule.bias, scores))


def tree_weights(tree: ConceptTree) -> Tensor:
    """(O, K) such that an object's logit is ten times the mean score of its own concepts."""
    return 10 * F.normalize(torch.as_tensor(tree.ownership).float(), p=1, dim=1)


def layer_name(readout: str = "patch", concepts_per_class: int | None = None) -> str:
    if readout not in READOUTS:
        raise UserError(f"The readout is {readout!r}. Use one of {', '.join(READOUTS)}.")
    if concepts_per_class is not None and concepts_per_class < 1:
        raise UserError(f"concepts_per_class is {concepts_per_class}. Give 1 or more, or None.")
    return readout if concepts_per_class is None else f"{readout}-{concepts_per_class}"


def layer_settings(name: str) -> dict[str, Any]:
    """Undo `layer_name`."""
    readout, _, count = name.partition("-")
    return {"readout": readout, "concepts_per_class": int(count) if count else None}


def stored_layers(state_dict: Mapping[str, Any], prefix: str) -> list[str]:
    """Name the layers of the head at `prefix`."""
    start = f"{prefix}layers."
    keys = (key.removeprefix(start) for key in state_dict if key.startswith(start))
    return list(dict.fromkeys(key.partition(".")[0] for key in keys))


def _describe(name: str) -> str:
    readout, count = layer_settings(name).values()
    return f"the {readout} readout and {count or 'all'} concepts per class"


def head_inputs(feats: Features, readout: str) -> Tensor:
    """Take (N, K) scores from a grounding, or from a stock backbone's scores or logit maps."""
    if isinstance(feats, Grounding):
        return feats.scores.under(readout).float()
    last = feats if isinstance(feats, Tensor) else feats[-1]
    return softmax_pool(last.sigmoid()) if last.ndim == 4 else last.float()


def _array(values: Tensor) -> NDArray[np.float64]:
    return values.detach().float().cpu().numpy().astype(np.float64)


def _tensor(values: NDArray[np.float64], like: Tensor) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(like)
