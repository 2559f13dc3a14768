"""From concept scores to classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.logging import MessageHub
from mmengine.model import BaseModule
from mmpretrain.structures import DataSample
from numpy.typing import NDArray
from torch import Tensor, nn

from oacbm_mm.concepts.edits import only_classes
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import tensor_key
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.discriminant import calibrated_head
from oacbm_mm.layers.losses import distillation
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.heads.edits import TreeMatch, Weights, edited_weights
from oacbm_mm.models.heads.familiarity import Familiarity
from oacbm_mm.models.heads.kept_scores import KeptScores
from oacbm_mm.models.heads.linear import ConceptLinear
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.registry import register
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import READOUTS, Grounding
from oacbm_mm.structures.rule import DecisionRule, shared_weight

Features = Grounding | Sequence[Tensor]
_tree_match = lru_cache(maxsize=4)(TreeMatch)


@register("MODELS")
class ConceptBottleneckHead(BaseModule):
    """A linear classifier that sees concept scores and nothing else.

    After a `Grounder` it takes its size from the tree. After any other backbone or neck, give
    `num_concepts` and `num_classes`; it then reads (B, K) scores, or pools (B, K, h, w) logits.

    Args:
        readout: "patch" pools each concept's map. "cls" uses the whole photo's embedding, and
            "patch_guided" the product of both; those two are not grounded.
        concepts_per_class: Prune during training until each class uses this many. None for all.
        variants: More layers to train beside that one, each a dict of those two arguments. The
            same checkpoint then loads with any of them chosen.
        joint: Whether the chosen layer's loss also trains the grounder, or the names of the
            layers whose losses do, such as `["patch", "patch-10"]`.
        distil: The weight of a loss that draws each sparse layer's probabilities towards those of
            the dense layer of its readout, where there is one.
        prefer_positive: Let pruning keep the evidence for a class, rather than that against it.
        signed: In a model that calibrates, keep the tree's word: a concept that a class owns never
            counts against it, and no other counts for it. False for a free head. Such a model has
            no class loss, so `joint`, `loss_weight`, `label_smoothing` and `distil` do nothing.
    """

    def __init__(
        self,
        readout: str = "patch",
        concepts_per_class: int | None = None,
        variants: Sequence[Mapping[str, Any]] = (),
        joint: bool | Sequence[str] = True,
        loss_weight: float = 1.0,
        label_smoothing: float = 0.0,
        num_concepts: int = 1,
        num_classes: int = 1,
        distil: float = 0.0,
        prefer_positive: bool = False,
        init_cfg: Mapping[str, Any] | None = None,
        signed: bool = True,
    ) -> None:
        super().__init__(init_cfg)
        self.loss_weight, self.label_smoothing, self.distil = loss_weight, label_smoothing, distil
        self.chosen = _name(readout, concepts_per_class)
        chosen = {"readout": readout, "concepts_per_class": concepts_per_class}
        kinds = {_name(**one): one.get("concepts_per_class") for one in (*variants, chosen)}
        self.layers: Any = nn.ModuleDict()
        for name, keep in kinds.items():
            self.layers[name] = ConceptLinear(num_concepts, num_classes, keep, prefer_positive)
        self.joint = {self.chosen} if joint is True else set(joint or ())
        if unknown := self.joint - kinds.keys():
            raise UserError(f"head.joint names {min(unknown)!r}. Use some of {', '.join(kinds)}.")
        self.trained = TrainedTree(off=[])
        self.signed, self.kept, self.familiarity = signed, KeptScores(), Familiarity()
        self._latest: tuple[Any, Weights] | None = None

    @property
    def findings(self) -> list[str]:
        """Sentences on where the training photos contradicted the tree."""
        return self.trained.value.get("findings", [])

    @property
    def readout(self) -> str:
        return self.variants[self.chosen]["readout"]

    @property
    def variants(self) -> dict[str, dict[str, Any]]:
        """The `readout` and `concepts_per_class` of each layer, by a name such as "patch-10"."""
        return {
            name: {"readout": name.partition("-")[0], "concepts_per_class": layer.keep}
            for name, layer in self.layers.items()
        }

    def start_training(self, tree: ConceptTree) -> None:
        """Start from the tree's own weights, unless this very tree is being trained on already."""
        was_fitted = self.kept.is_fitted
        self.kept.clear()
        self.familiarity.clear()
        if tree != self.trained.tree or was_fitted:
            for layer in self.layers.values():
                layer.reset(tree_weights(tree.seen()) if tree.objects else torch.zeros(1, 1))
            off = self.trained.value["off"] if tree == self.trained.tree else []
            self.trained.update(tree, off=off, findings=[])

    def fit(self, examples: Examples, findings: Sequence[str] = ()) -> None:
        """Fit every layer at once, on scores of the tree's seen concepts.

        A class with no photo is then added from its rows.
        """
        whole = self.trained.tree
        assert whole is not None
        shown, labels = examples.labels.unique(return_inverse=True)
        tree, examples = (
            only_classes(whole.seen(), shown.tolist()),
            replace(examples, labels=labels),
        )
        signs = torch.where(torch.as_tensor(tree.ownership), 1, -1) * self.signed
        for name, layer in self.layers.items():
            scores = examples.scores.under(name.partition("-")[0])
            variance, mean = torch.var_mean(scores, dim=0, correction=0)
            settings = signs, layer.keep, layer.prefer_positive
            linear = calibrated_head(scores - mean, examples.labels, *settings)
            layer.store(Weights(*linear, mean, variance))
        self.kept.fit(examples)
        self.familiarity.fit(examples.scores.patch, examples.features, examples.labels, tree)
        if len(shown) < len(whole.seen().objects):
            self.trained.update(tree)
            self.adopt(whole)
        self.trained.update(findings=list(findings))

    def choose(self, source: object, **wanted: Any) -> None:
        """Classify with the layer that has these settings and is most like the present one."""
        variants, now = self.variants, self.variants[self.chosen]
        if not (fits := [name for name, one in variants.items() if one == {**one, **wanted}]):
            raise UserError(
                f"{source} holds no head with {_describe(wanted)}. It holds: "
                f"{'; '.join(map(_describe, variants.values()))}. Choose one of those."
            )
        self.chosen = max(fits, key=lambda name: len(variants[name].items() & now.items()))

    def switch(self, part: str, attribute: str, on: bool) -> None:
        """Let the classes use this concept, or let none. Checkpoints remember it."""
        others = [key for key in self.trained.value["off"] if key != [part, attribute]]
        self.trained.update(off=others if on else [*others, [part, attribute]])

    def allowed(self, tree: ConceptTree) -> Tensor:
        """(K,) false for each concept that is switched off."""
        off = set(map(tuple, self.trained.value["off"]))
        return torch.tensor([concept.key not in off for concept in tree.concepts])

    def _match(self, tree: ConceptTree) -> TreeMatch | None:
        """None if the weights have nothing to say of this tree."""
        own = self.trained.tree
        if not (own and own.seen().objects and (match := _tree_match(own.seen(), tree)).labels):
            return None
        known = (match.columns >= 0).sum()
        if (match.rows >= 0).any():
            return match if 4 * known >= min(len(tree.concepts), len(own.concepts)) else None
        return match if self.kept.is_fitted and 2 * known >= len(tree.concepts) else None

    def _weights(self, name: str, match: TreeMatch, photos: Examples | None = None) -> Weights:
        layer, readout, shown = self.layers[name], name.partition("-")[0], {}
        if photos is not None:
            scores = photos.scores.under(readout)
            shown = {int(label): scores[photos.labels == label] for label in photos.labels.unique()}
        return edited_weights(layer.weights(), match, self.kept.under(readout), layer.keep, shown)

    @torch.no_grad()
    def rule(self, tree: ConceptTree) -> DecisionRule:
        """Return the trained weights, matched by name, or else the tree's own.

        A concept that is switched off, or that `tree` lacks, counts as having its ordinary score.
        """
        if (match := self._match(tree)) is None:
            weight = tree_weights(tree) * self.allowed(tree)
            return DecisionRule(tree.objects, _array(weight), _array(0 * weight[:, 0]), False)
        # Working out a new class takes too long to repeat for each batch.
        key = match, self.chosen, *map(tensor_key, self.layers[self.chosen].state_dict().values())
        if not (self._latest and self._latest[0] == key):
            self._latest = key, self._weights(self.chosen, match)
        own = self._latest[1]
        weight, owned = own.weight * self.allowed(tree), tree.ownership[match.labels]
        return DecisionRule(
            tuple(tree.objects[label] for label in match.labels),
            _array(weight),
            _array(own.bias - weight @ own.ordinary),
            labels=match.labels,
            ordinary=_array(own.ordinary),
            shared=shared_weight(_array(weight), owned),
            threshold=self.familiarity.threshold(tree),
        )

    def likeness(self, grounding: Grounding, rule: DecisionRule) -> Tensor | None:
        """(N,) each object's familiarity as the class that `rule` gives it, if measured."""
        if rule.threshold is None or (match := self._match(grounding.vocabulary.tree)) is None:
            return None
        predicted = rule.logits(_array(_scores(grounding, self.readout))).argmax(axis=1)
        return self.familiarity(grounding, match.rows[predicted])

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
            own = self._weights(name, match, photos)
            layer.store(replace(own, weight=own.weight[order], bias=own.bias[order]))
        if self.kept.is_fitted:
            self.kept.adopt(match, photos)
        if self.familiarity.is_fitted:
            self.familiarity.adopt(match.rows[order], photos, seen)
        self.trained.update(tree, findings=[])

    def forward(self, feats: Features) -> Tensor:
        """(N, C) logits. After a `Grounder`, one for each class, -inf where it has no weights."""
        scores = _scores(feats, self.readout)
        if self.training or not isinstance(feats, Grounding):
            return self.layers[self.chosen](scores)
        rule = self.rule(feats.vocabulary.tree)
        logits = scores.new_full((len(scores), len(feats.vocabulary.tree.objects)), -torch.inf)
        logits[:, list(rule.labels)] = rule_logits(rule, scores).to(logits)
        return logits

    def loss(self, feats: Features, data_samples: Sequence[Any]) -> dict[str, Tensor]:
        labels = torch.cat([sample.gt_label for sample in data_samples])
        if tree := self.trained.tree:  # From the tree's numbers to those of its seen objects.
            seen = ~torch.as_tensor(tree.unseen_objects, device=labels.device)
            labels = torch.where(seen, seen.cumsum(0) - 1, -100)[labels]
        hub = MessageHub.get_current_instance()
        progress = ((hub.get_info("iter") or 0) + 1) / (hub.get_info("max_iters") or torch.inf)
        logits, losses = {}, {}
        for name, layer in self.layers.items():
            scores = _scores(feats, name.partition("-")[0])
            scores = scores if name in self.joint else scores.detach()
            layer.observe(scores, progress)
            logits[name] = layer(scores)
        for name, own in logits.items():
            loss = F.cross_entropy(own, labels, label_smoothing=self.label_smoothing)
            dense = logits.get(name.partition("-")[0], own)
            if self.distil and dense is not own:
                loss = loss + self.distil * distillation(own, dense)
            losses[name] = self.loss_weight * loss
        main = {"loss_class": losses.pop(self.chosen)}
        return {**main, "loss_variants": torch.stack([*losses.values()]).sum()} if losses else main

    def predict(self, feats: Features, data_samples: Sequence[Any] | None = None) -> list[Any]:
        """Add `pred_score`, `pred_label` and, after a `Grounder`, `concept_scores`."""
        scores = _scores(feats, self.readout)
        if isinstance(feats, Grounding):
            rule, count = self.rule(feats.vocabulary.tree), len(feats.vocabulary.tree.objects)
        else:
            weight, bias = map(_array, self.layers[self.chosen].rule())
            rule, count = DecisionRule(("",) * len(bias), weight, bias), len(bias)
        probabilities = scores.new_zeros(len(scores), count)
        probabilities[:, list(rule.labels)] = _tensor(rule.probabilities(_array(scores)), scores)
        samples = list(data_samples or (DataSample() for _ in scores))
        for sample, own, row in zip(samples, scores, probabilities, strict=True):
            sample.pred_score, sample.pred_label = row, row.argmax(dim=0, keepdim=True)
            if isinstance(feats, Grounding):
                sample.concept_scores = own
        return samples


def rule_logits(rule: DecisionRule, scores: Tensor) -> Tensor:
    """Apply a rule to (N, K) scores in torch, where gradients and exports can follow it."""
    return F.linear(scores, _tensor(rule.weight, scores), _tensor(rule.bias, scores))


def tree_weights(tree: ConceptTree) -> Tensor:
    """(O, K) such that an object's logit is ten times the mean score of its own concepts."""
    return 10 * F.normalize(torch.as_tensor(tree.ownership).float(), p=1, dim=1)


def _name(readout: str = "patch", concepts_per_class: int | None = None) -> str:
    if readout not in READOUTS:
        raise UserError(f"The readout is {readout!r}. Use one of {', '.join(READOUTS)}.")
    if concepts_per_class is not None and concepts_per_class < 1:
        raise UserError(f"concepts_per_class is {concepts_per_class}. Give 1 or more, or None.")
    return readout if concepts_per_class is None else f"{readout}-{concepts_per_class}"


def _describe(variant: Mapping[str, Any]) -> str:
    words = [f"the {variant['readout']} readout"] if "readout" in variant else []
    if "concepts_per_class" in variant:
        count = variant["concepts_per_class"]
        words.append(f"{'all' if count is None else count} concepts per class")
    return " and ".join(words)


def _scores(feats: Features, readout: str) -> Tensor:
    if isinstance(feats, Grounding):
        return feats.scores.under(readout).float()
    last = feats if isinstance(feats, Tensor) else feats[-1]
    return softmax_pool(last.sigmoid()) if last.ndim == 4 else last.float()


def _array(values: Tensor) -> NDArray[np.float64]:
    return values.detach().float().cpu().numpy().astype(np.float64)


def _tensor(values: NDArray[np.float64], like: Tensor) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(like)
