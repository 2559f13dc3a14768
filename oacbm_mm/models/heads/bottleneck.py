"""From concept scores to classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.logging import MessageHub
from mmengine.model import BaseModule
from mmpretrain.structures import DataSample
from numpy.typing import NDArray
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.losses import distillation
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.heads.linear import ConceptLinear
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import READOUTS, Grounding
from oacbm_mm.structures.rule import DecisionRule

Features = Grounding | Sequence[Tensor]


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
        self._matches: dict[tuple[ConceptTree, ConceptTree], tuple[Tensor, Tensor] | None] = {}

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
        if tree != self.trained.tree:
            for layer in self.layers.values():
                layer.reset(tree_weights(tree.seen()) if tree.objects else torch.zeros(1, 1))
            self.trained.update(tree, off=[])

    def choose(self, source: object, **wanted: Any) -> None:
        """Classify with the layer that has these settings and is most like the present one."""
        variants, now = self.variants, self.variants[self.chosen]
        if not (fits := [name for name, one in variants.items() if one == {**one, **wanted}]):
            raise UserError(
                f"{source} holds no head with {_describe(wanted)}. It holds: "
                f"{'; '.join(map(_describe, variants.values()))}. Choose one of those."
            )
        self.chosen = max(fits, key=lambda name: len(variants[name].items() & now.items()))

    def switch_off(self, part: str, attribute: str) -> None:
        """Let no class use this concept any more. Checkpoints remember it."""
        self.trained.update(off=[*self.trained.value["off"], [part, attribute]])

    def allowed(self, tree: ConceptTree) -> Tensor:
        """(K,) false for each concept that is switched off."""
        off = set(map(tuple, self.trained.value["off"]))
        return torch.tensor([concept.key not in off for concept in tree.concepts])

    @torch.no_grad()
    def rule(self, tree: ConceptTree) -> DecisionRule:
        """Return the trained weights if `tree` is the model's, in any order; else the tree's."""
        own, layer = self.trained.tree, self.layers[self.chosen]
        if own and (own, tree) not in self._matches:
            self._matches = {(own, tree): _match(own, tree)}
        if not (own and (match := self._matches[own, tree])):
            weight = tree_weights(tree) * self.allowed(tree)
            return DecisionRule(tree.objects, _array(weight), _array(0 * weight[:, 0]), False)
        weight, bias = layer.rule(self.allowed(own.seen()).to(layer.bias.device))
        spread = torch.zeros(len(weight), len(tree.concepts)).index_copy(1, match[0], weight.cpu())
        labels = match[1].tolist()
        ordinary = _array(torch.zeros(len(tree.concepts)).index_copy(0, match[0], layer.mean.cpu()))
        shared = _array(spread.mean(dim=0))
        classes = tuple(tree.objects[label] for label in labels)
        return DecisionRule(classes, _array(spread), _array(bias), True, labels, ordinary, shared)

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


def _match(trained: ConceptTree, tree: ConceptTree) -> tuple[Tensor, Tensor] | None:
    """Where the trained concepts and classes stand in `tree`, if it says the same as `trained`."""

    def identities(one: ConceptTree) -> list[tuple[str, frozenset[tuple[str, str]]]]:
        owned = ([one.concepts[k].key for k in row.nonzero()[0]] for row in one.ownership)
        return list(zip(one.objects, map(frozenset, owned), strict=True))

    def take(identity: tuple[str, frozenset[tuple[str, str]]], object_id: str) -> int:
        """Of classes alike in name and concepts, the one with this id, or else the first."""
        alike, own = places[identity], tree.object_index.get(object_id, -1)
        return alike.pop(alike.index(own) if own in alike else 0)

    places: dict[tuple[str, frozenset[tuple[str, str]]], list[int]] = {}
    for label, identity in enumerate(identities(tree)):
        places.setdefault(identity, []).append(label)
    columns = {concept.key: column for column, concept in enumerate(tree.concepts)}
    try:
        labels = torch.tensor(list(map(take, identities(trained), trained.object_ids)))
        found = torch.tensor([columns[concept.key] for concept in trained.seen().concepts])
    except LookupError:
        return None
    if not trained.objects or any(places.values()):
        return None
    return found, labels[~torch.as_tensor(trained.unseen_objects)]
