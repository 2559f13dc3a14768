"""The cost aggregation neck, as a stage of a `Grounder` and as a stock model's neck."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import columns, resize
from oacbm_mm.layers.edges import snap_to_edges
from oacbm_mm.layers.neck import CostNeck, strongest_new
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.text_encoders.text_bank import TextBank
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

_QUERIES = {"factorised": Vocabulary.part_queries, "joint": Vocabulary.concept_queries}


@register("MODELS")
class CostAggregationNeck(CostNeck, BaseModule):
    """Maps each query on each object. `CostNeck` lists the other arguments.

    Args:
        guidance_channels: With `text_channels`, the input's widths. A `Grounder` fills them in.
        queries: "joint" for one map a concept, as in the paper. "factorised" for one map a part,
            from which each of that part's attributes is then read.
        concept_encoder: In a stock model, what encodes the training data's tree.
        sharpen: Outside training, move the maps' borders onto the photo's edges. Scores are read
            from the result.
        learned_cost: By default true, except for joint queries that are not disentangled.
    """

    least_evidence = 2.4
    """What a new part needs to count as there; see `gate_new_parts`."""

    def __init__(
        self,
        guidance_channels: int,
        text_channels: int,
        queries: str = "factorised",
        concept_encoder: Mapping[str, Any] | None = None,
        init_cfg: Mapping[str, Any] | None = None,
        sharpen: bool = False,
        learned_cost: bool | None = None,
        **sizes: Any,
    ) -> None:
        if queries not in _QUERIES:
            raise UserError(f"The neck's queries are {queries!r}. Use 'joint' or 'factorised'.")
        # A part's name has no attribute to tell apart from it.
        sizes["disentangled"] = queries == "joint" and sizes.get("disentangled", False)
        if learned_cost is None:
            learned_cost = queries == "factorised" or sizes["disentangled"]
        super().__init__(guidance_channels, text_channels, learned_cost, **sizes)
        self.queries, self.init_cfg, self.sharpen = queries, init_cfg, sharpen
        self.bank = TextBank(MODELS.build(concept_encoder)) if concept_encoder else None
        self.trained = TrainedTree() if concept_encoder else None

    def likely(
        self,
        features: ImageFeatures,
        objects: Objects,
        queries: Queries,
        known: Tensor,
        new: int,
        count: int,
    ) -> list[int]:
        """Return the `count` strongest of the last `new` queries on one object, by their cost."""
        cost = self.cost(features.towers.patches, features.adapted, queries.embeddings, known)
        return strongest_new(cost.sum(dim=2), objects.masks, count, new)[0].tolist()

    def locate(
        self,
        features: ImageFeatures,
        objects: Objects,
        queries: Queries,
        known: Tensor,
        exclusive: bool = True,
        dropout: float = 0.0,
        new: int = 0,
    ) -> PartMaps:
        """Map the queries on each object.

        Args:
            known: (Q,) true for the queries of training.
            exclusive: Whether the queries of a group compete for each pixel.
            dropout: How often a query is hidden, and equally how often one is treated as new.
            new: How many of the queries, the last, are not of the background. They move no map
                but their own.
        """
        text, active = self._texts(queries), torch.ones_like(known)
        if dropout:
            draw = torch.rand(len(known), device=text.device)
            draw = draw[queries.part_of] if self.disentangled else draw
            active, known = draw >= dropout, known & (draw >= 2 * dropout)
            text = text * active[:, None]
        patches, pixels = features.towers.patches, features.pixels
        logits = self._query(patches, features.adapted, text, known, pixels, objects.masks, new)
        if self.sharpen and not self.training:
            logits = snap_to_edges(logits, pixels)
        hidden = F.pad(~active, (0, 1))[:, None, None]
        masked = logits.masked_fill(hidden, -torch.inf) if dropout else logits
        if not exclusive:
            log_probs = F.logsigmoid(masked[:, :-1] - masked[:, -1:])
        elif new or queries.group_of.any():
            log_probs = _log_shares(masked, queries, new)
        else:
            log_probs = masked.log_softmax(dim=1)[:, :-1]
        maps = log_probs.exp() * resize(objects.masks, logits.shape[-2:])
        query_to_map = torch.arange(len(known), device=text.device)
        return PartMaps(queries, logits, log_probs, maps, softmax_pool(maps), query_to_map, active)

    def start_training(self, tree: ConceptTree) -> None:
        """Take a stock model's vocabulary."""
        if self.bank and self.trained:
            self.bank.rows(tree)
            self.trained.update(tree)
            self.centre_on(self.bank(tree.seen()))

    def centre_on(self, vocabulary: Vocabulary) -> None:
        """Measure attributes' costs from these concepts' mean, whatever is asked for later."""
        if self.disentangled:
            self.centre.copy_(vocabulary.concepts.detach().mean(dim=0))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:  # type: ignore[override]
        """Append (B, Q + 1, H, W) logits of the seen queries to a backbone's two maps."""
        if not (self.bank and self.trained and self.trained.tree):
            raise UserError(
                "CostAggregationNeck has no concepts to map. In a stock model, give it a "
                "concept_encoder, and add dict(type='VocabularyHook') to custom_hooks."
            )
        text = self._texts(_QUERIES[self.queries](self.bank(self.trained.tree.seen())))
        known = torch.ones_like(text[0, :, 0], dtype=torch.bool)
        return *inputs[:2], self._query(inputs[0], inputs[1], text, known)

    def _texts(self, queries: Queries) -> Tensor:
        """(1, Q, D) the queries or, if disentangled, (2, Q, D) their parts and then themselves."""
        if not self.disentangled:
            return queries.embeddings[None]
        return torch.stack([columns(queries.parts.T, queries.part_of).T, queries.embeddings])

    def _query(
        self,
        patches: Tensor,
        guidance: Tensor,
        text: Tensor,
        known: Tensor,
        pixels: Tensor | None = None,
        mask: Tensor | None = None,
        new: int = 0,
    ) -> Tensor:
        """The logits of each query and, last, of an empty one that means anything else."""
        first = len(known) - new  # The empty query is of the background, so it goes in here.
        text = torch.cat([F.pad(text[:, :first], (0, 0, 0, 1)), text[:, first:]], dim=1)
        known = torch.cat([known[:first], known.new_zeros(1), known[first:]])
        attributes = text[1] if self.disentangled else None
        logits = super().forward(patches, guidance, text[0], known, pixels, mask, attributes, new)
        if new:
            logits = columns(logits, np.r_[:first, first + 1 : len(known), first])
        return logits.float()


def _log_shares(logits: Tensor, queries: Queries, new: int) -> Tensor:
    """Turn (N, Q + 1, H, W) logits into the (N, Q, H, W) log of each query's share of a pixel.

    Its rivals are the last channel, and the background's queries of its group. The first group
    stands in for one that the background lacks, and a new bare part does not compete with its own
    attributes.
    """
    first = len(queries.names) - new
    groups, parts = queries.group_of[:first], queries.part_of[:first]
    group_of = np.where(queries.group_of <= groups.max(), queries.group_of, 0)
    spared = queries.is_part_only & (queries.part_of <= parts.max())
    spared[:first] = False
    pairs = np.stack([group_of, np.where(spared, queries.part_of, -1)], axis=1)
    kinds, kind_of = np.unique(pairs, axis=0, return_inverse=True)
    rivals = (np.flatnonzero((groups == group) & (parts != part)) for group, part in kinds)
    totals = [columns(logits, np.append(ids, first + new)).logsumexp(dim=1) for ids in rivals]
    margins = logits[:, :-1] - columns(torch.stack(totals, dim=1), kind_of.ravel())
    if not new:
        return margins
    return torch.cat([margins[:, :first], F.logsigmoid(margins[:, first:])], dim=1)
