"""The cost aggregation neck, as a stage of a `Grounder` and as a stock model's neck."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import columns, resize
from oacbm_mm.layers.edges import snap_to_edges
from oacbm_mm.layers.neck import CostNeck, strongest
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
        self, features: ImageFeatures, objects: Objects, queries: Queries, known: Tensor, count: int
    ) -> Tensor:
        """Return the (count,) strongest queries on one object, by their cost alone."""
        cost = self.cost(features.towers.patches, features.adapted, queries.embeddings, known)
        (kept,) = strongest(cost.sum(dim=2), objects.masks, count)
        return kept

    def locate(
        self,
        features: ImageFeatures,
        objects: Objects,
        queries: Queries,
        known: Tensor,
        exclusive: bool = True,
        dropout: float = 0.0,
        kept: Tensor | None = None,
    ) -> PartMaps:
        """Map the queries on each object.

        Args:
            known: (Q,) true for the queries of training.
            exclusive: Whether the queries of a group compete for each pixel.
            dropout: How often a query is hidden, and equally how often one is treated as new.
            kept: The only queries to map. The others share one last, empty map.
        """
        text, rows = self._texts(queries), slice(None) if kept is None else kept
        query_to_map = torch.arange(len(known), device=text.device)
        text, known, active = text[:, rows], known[rows], torch.ones_like(known[rows])
        if dropout:
            draw = torch.rand(len(known), device=text.device)
            draw = draw[queries.part_of] if self.disentangled else draw
            active, known = draw >= dropout, known & (draw >= 2 * dropout)
            text = text * active[:, None]
        patches, pixels = features.towers.patches, features.pixels
        logits = self._query(patches, features.adapted, text, known, pixels, objects.masks)
        if self.sharpen and not self.training:
            logits = snap_to_edges(logits, pixels)
        hidden = F.pad(~active, (0, 1))[:, None, None]
        masked = logits.masked_fill(hidden, -torch.inf) if dropout else logits
        if not exclusive:
            log_probs = F.logsigmoid(masked[:, :-1] - masked[:, -1:])
        elif queries.group_of.any():
            log_probs = _log_softmax_by_group(masked, queries.group_of)
        else:
            log_probs = masked.log_softmax(dim=1)[:, :-1]
        if kept is not None:
            log_probs = F.pad(log_probs, (0, 0, 0, 0, 0, 1), value=-torch.inf)
            active, own = F.pad(active, (0, 1)), query_to_map[: len(kept)]
            query_to_map = torch.full_like(query_to_map, len(kept)).scatter(0, kept, own)
        maps = log_probs.exp() * resize(objects.masks, logits.shape[-2:])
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
    ) -> Tensor:
        """The logits of each query and, last, of an empty one that means anything else."""
        text, known = F.pad(text, (0, 0, 0, 1)), torch.cat([known, known.new_zeros(1)])
        return super().forward(patches, guidance, text[0], known, pixels, mask, *text[1:]).float()


def _log_softmax_by_group(logits: Tensor, group_of: NDArray[np.int64]) -> Tensor:
    """(N, Q + 1, H, W) to (N, Q, H, W). The last channel competes in every group."""
    rivals = [np.append(group_of == group, True) for group in range(group_of.max() + 1)]
    totals = torch.stack([logits[:, among].logsumexp(dim=1) for among in rivals], dim=1)
    return logits[:, :-1] - columns(totals, group_of)
