"""Hierarchical clustering: from object names and patches to ever fewer tokens."""

import math

import torch
from torch import Tensor, nn

from .blocks import AttentionBlock, feed_forward


class ClusterStage(nn.Module):
    """Merges any number of object tokens into `clusters` tokens, in the light of the photo."""

    def __init__(self, width: int, clusters: int) -> None:
        super().__init__()
        self.clusters = nn.Parameter(torch.randn(1, clusters, width))
        self.read_objects = AttentionBlock(width)
        self.read_clusters = AttentionBlock(width)
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.mix_tokens = nn.Linear(clusters, clusters)
        self.mix_channels = feed_forward(width)

    def forward(self, objects: Tensor, patches: Tensor) -> Tensor:
        """(B, O, D) and (B, hw, D) to (B, clusters, D)."""
        objects = self.read_objects(objects, patches)
        slots = self.read_clusters(self.clusters.expand(patches.shape[0], -1, -1), patches)
        key, value = self.key_value(self.norm(objects)).chunk(2, dim=-1)
        # Slot attention: the slots compete for each object token, then each takes its mean.
        share = (self.query(self.norm(slots)) @ key.mT / math.sqrt(key.shape[-1])).softmax(dim=1)
        slots = slots + share / (share.sum(dim=2, keepdim=True) + 1e-6) @ value
        slots = slots + self.mix_tokens(self.norm(slots).mT).mT
        return slots + self.mix_channels(slots)
