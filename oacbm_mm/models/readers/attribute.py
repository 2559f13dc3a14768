"""What a part looks like, learned from attribute labels."""

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.state import Record, Resizable
from oacbm_mm.models.heads.linear import GAIN
from oacbm_mm.registry import register


@register("MODELS")
class AttributeReader(Resizable):
    """One linear detector a concept, on features pooled from the map of that concept's part.

    Args:
        in_channels: The width of the features. A `Grounder` fills it in.
        dropout: The share of pooled features dropped in training.
    """

    mean: Tensor

    def __init__(self, in_channels: int, dropout: float = 0.3) -> None:
        super().__init__()
        self.dropout = dropout
        self.names = Record([])
        self.weight = nn.Parameter(torch.zeros(1, in_channels))
        self.bias = nn.Parameter(torch.zeros(1))
        self.register_buffer("mean", torch.zeros(1, in_channels))  # Of each part's features.

    def rows(self, tree: ConceptTree) -> Tensor:
        """(K,) each concept's detector, or -1 where it has none."""
        index = {(part, attribute): row for row, (part, attribute) in enumerate(self.names.value)}
        return torch.tensor([index.get(concept[:2], -1) for concept in tree.concepts])

    def start_training(self, tree: ConceptTree) -> None:
        """Have a detector for each seen concept, keeping those that exist."""
        seen = tree.seen()
        rows = self.rows(seen).to(self.bias.device)
        self.weight.data = torch.where(rows[:, None] >= 0, self.weight.data[rows], 0)
        self.bias.data = torch.where(rows >= 0, self.bias.data[rows], -2 / GAIN)
        self.mean = self._means(seen, rows)
        self.names.set([concept[:2] for concept in seen.concepts])

    def _means(self, tree: ConceptTree, rows: Tensor) -> Tensor:
        """(R, D) for the tree's parts, or zeros for a part with no detector."""
        index = {part: row for row, part in enumerate(dict(self.names.value))}
        parts = rows.new_tensor([index.get(part, -1) for part in tree.parts])
        return torch.where(parts[:, None] >= 0, self.mean[parts], 0)

    def forward(self, pooled: Tensor, tree: ConceptTree, rows: Tensor) -> Tensor:
        """(B, R, D) features of each of the tree's parts to (B, K) logits."""
        if self.training and pooled.shape[1] == len(self.mean):
            batch = pooled.detach().float().mean(dim=0)
            all_reduce(batch, "mean")
            self.mean.lerp_(batch, 0.02 if self.mean.any() else 1.0)
        pooled = F.dropout(pooled - self._means(tree, rows), self.dropout, self.training)
        every = F.linear(pooled, self.weight, GAIN * self.bias)  # (B, R, detectors)
        return every[:, tree.part_of, rows]
