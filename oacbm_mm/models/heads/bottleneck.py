"""From concept scores to classes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmengine.logging import MessageHub
from mmengine.model import BaseModule
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.losses import distillation
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.layers.state import Record
from oacbm_mm.models.heads.linear import ConceptLinear
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import READOUTS, Grounding

Features = Grounding | Sequence[Tensor]


class Rule(NamedTuple):
    """`logits = weight @ scores + bias` over a tree's K concepts, for its objects in `labels`."""

    weight: Tensor
    bias: Tensor
    labels: Tensor
    trained: bool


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
    ) -> None:
        super().__init__()
        self.loss_weight, self.label_smoothing, self.distil = loss_weight, label_smoothing, distil
        self.readout, self.chosen = readout, _name(readout, concepts_per_class)
        chosen = {"readout": readout, "concepts_per_class": concepts_per_class}
        kinds = {_name(**one): one.get("concepts_per_class") for one in (*variants, chosen)}
        self.layers: Any = nn.ModuleDict()
        for name, keep in kinds.items():
            self.layers[name] = ConceptLinear(num_concepts, num_classes, keep, prefer_positive)
        self.joint = {self.chosen} if joint is True else set(joint or ())
        if unknown := self.joint - kinds.keys():
            raise UserError(f"head.joint names {min(unknown)!r}. Use some of {', '.join(kinds)}.")
        self.trained = Record({"tree": None, "off": []})
        self._forget()
        self.register_load_state_dict_post_hook(ConceptBottleneckHead._forget)

    def _forget(self, *_: Any) -> None:
        records = self.trained.value["tree"]
        self.trained_tree = records and ConceptTree.from_records(records, "the model's tree")
        self._matches: dict[ConceptTree, tuple[Tensor, Tensor] | None] = {}

    def start_training(self, tree: ConceptTree) -> None:
        """Start from the tree's own weights, unless this very tree is being trained on already."""
        if tree != self.trained_tree:
            for layer in self.layers.values():
                layer.reset(tree_weights(tree.seen()) if tree.objects else torch.zeros(1, 1))
            self.trained.set({"tree": tree.to_records(), "off": []})
            self._forget()

    def choose(self, name: str) -> None:
        """Classify with another of `layers` from now on, such as "cls" or "patch-10"."""
        self.chosen, self.readout = name, name.partition("-")[0]

    def switch_off(self, part: str, attribute: str) -> None:
        """Let no class use this concept any more. Checkpoints remember it."""
        record = self.trained.value
        self.trained.set({**record, "off": [*record["off"], [part, attribute]]})

    def _allowed(self, tree: ConceptTree) -> Tensor:
        off = set(map(tuple, self.trained.value["off"]))
        allowed = [concept[:2] not in off for concept in tree.concepts]
        return torch.tensor(allowed, device=self.trained.data.device)

    def rule(self, tree: ConceptTree) -> Rule:
        """The trained weights if `tree` is the model's, in any order. Else the tree's own."""
        layer = self.layers[self.chosen]
        if tree not in self._matches:
            self._matches = {tree: _match(self.trained_tree, tree) if self.trained_tree else None}
        if (match := self._matches[tree]) is None:
            weight = tree_weights(tree).to(layer.bias) * self._allowed(tree)
            labels = torch.arange(len(weight), device=weight.device)
            return Rule(weight, weight.new_zeros(len(weight)), labels, trained=False)
        columns, labels = (index.to(layer.bias.device) for index in match)
        weight, bias = layer.rule(self._allowed(self.trained_tree.seen()))
        spread = weight.new_zeros(len(weight), len(tree.concepts)).index_copy(1, columns, weight)
        return Rule(spread, bias, labels, trained=True)

    def forward(self, feats: Features) -> Tensor:
        """(B, C) logits. After a `Grounder`, one for each object, -inf where it has no weights."""
        if not isinstance(feats, Grounding):
            return self.layers[self.chosen](_plain_scores(feats))
        tree, scores = feats.vocabulary.tree, feats.scores(self.readout).float()
        if self.training:
            return self.layers[self.chosen](scores)
        weight, bias, labels, _ = self.rule(tree)
        logits = scores.new_full((len(scores), len(tree.objects)), -torch.inf)
        return logits.index_copy(1, labels, F.linear(scores, weight, bias).float())

    def loss(self, feats: Features, data_samples: Sequence[Any]) -> dict[str, Tensor]:
        labels = torch.cat([sample.gt_label for sample in data_samples])
        if isinstance(feats, Grounding):  # From the tree's numbers to those of its seen objects.
            seen = ~torch.as_tensor(self.trained_tree.unseen_objects, device=labels.device)
            labels = torch.where(seen, seen.cumsum(0) - 1, -100)[labels]
        hub = MessageHub.get_current_instance()
        progress = ((hub.get_info("iter") or 0) + 1) / (hub.get_info("max_iters") or torch.inf)
        logits, losses = {}, {}
        for name, layer in self.layers.items():
            if isinstance(feats, Grounding):
                scores = feats.scores(name.partition("-")[0])
            else:
                scores = _plain_scores(feats)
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
        probabilities = self(feats).softmax(dim=1)
        samples = list(data_samples or (DataSample() for _ in probabilities))
        for index, (sample, row) in enumerate(zip(samples, probabilities, strict=True)):
            sample.pred_score, sample.pred_label = row, row.argmax(dim=0, keepdim=True)
            if isinstance(feats, Grounding):
                sample.concept_scores = feats.scores(self.readout)[index]
        return samples


def tree_weights(tree: ConceptTree) -> Tensor:
    """(O, K) such that an object's logit is ten times the mean score of its own concepts."""
    return 10 * F.normalize(torch.as_tensor(tree.ownership).float(), p=1, dim=1)


def _name(readout: str = "patch", concepts_per_class: int | None = None) -> str:
    if readout not in READOUTS:
        raise UserError(f"The readout is {readout!r}. Use one of {', '.join(READOUTS)}.")
    if concepts_per_class is not None and concepts_per_class < 1:
        raise UserError(f"concepts_per_class is {concepts_per_class}. Give 1 or more, or None.")
    return readout if concepts_per_class is None else f"{readout}-{concepts_per_class}"


def _plain_scores(feats: Sequence[Tensor]) -> Tensor:
    last = feats if isinstance(feats, Tensor) else feats[-1]
    return softmax_pool(last.sigmoid()) if last.ndim == 4 else last


def _match(trained: ConceptTree, tree: ConceptTree) -> tuple[Tensor, Tensor] | None:
    """Where the trained concepts and classes stand in `tree`, if it says the same as `trained`."""

    def identities(one: ConceptTree) -> list[tuple[str, frozenset[tuple[str, str]]]]:
        owned = ([one.concepts[k][:2] for k in row.nonzero()[0]] for row in one.ownership)
        return list(zip(one.objects, map(frozenset, owned), strict=True))

    def take(identity: tuple[str, frozenset[tuple[str, str]]], object_id: str) -> int:
        """Of classes alike in name and concepts, the one with this id, or else the first."""
        alike, own = places[identity], tree.object_index.get(object_id, -1)
        return alike.pop(alike.index(own) if own in alike else 0)

    places: dict[tuple[str, frozenset[tuple[str, str]]], list[int]] = {}
    for label, identity in enumerate(identities(tree)):
        places.setdefault(identity, []).append(label)
    columns = {concept[:2]: column for column, concept in enumerate(tree.concepts)}
    try:
        labels = torch.tensor(list(map(take, identities(trained), trained.object_ids)))
        found = torch.tensor([columns[concept[:2]] for concept in trained.seen().concepts])
    except LookupError:
        return None
    if not trained.objects or any(places.values()):
        return None
    return found, labels[~torch.as_tensor(trained.unseen_objects)]
