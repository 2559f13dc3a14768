"""DINOv2 on half of its patches, once it knows where the object is.

It is token merging (Bolya et al. 2023), led by the class token's attention (Liang et al. 2022).
Axes: B photos, n patches, m those that are kept, T tokens.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import VisionTower

VERSION = 1
"""Names the converted graphs and the cached features, so it changes with any number here."""
_FROM = 0.6  # Of the depth. Earlier, the class token does not yet look at the object.
_ANCHORS = 3  # One patch in this many along each side is kept, so that all have a like one near.
_ATTENTION = 2.0  # The weight of a patch's log attention, against its log distance from an anchor.


class MergedDinov2(VisionTower):
    """Wraps a `Dinov2Vision`. Its last blocks see the background's like patches as one token.

    Each patch is given its token's features, so the output has the tower's own shape.
    """

    def __init__(self, tower: Any) -> None:
        mean, std = (x.flatten().tolist() for x in (tower.mean, tower.std))
        super().__init__(tower.width, tower.patch_size, mean, std)
        self.tower, self.heads = tower, tower.model.config.num_attention_heads

    @property
    def blocks(self) -> nn.ModuleList:
        return self.tower.blocks

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        start, first = round(_FROM * (len(self.blocks) - 1)), self.tower.first_patch
        tokens = self.tower.model.embeddings(pixels)
        for block in self.blocks[:start]:
            tokens = self._run(block, tokens)
        members = self._members(self.blocks[start], tokens, pixels)
        sizes = members.sum(dim=2, keepdim=True)
        tokens = torch.cat([tokens[:, :first], members @ tokens[:, first:] / sizes], dim=1)
        bias = F.pad(sizes.log().mT, (first, 0))[:, None]  # A token counts as all its patches.
        for block in self.blocks[start:]:
            tokens = self._run(block, tokens, bias)
        tokens = self.tower.model.layernorm(tokens)
        return members.mT @ tokens[:, first:], tokens[:, 0]

    def _members(self, block: Any, tokens: Tensor, pixels: Tensor) -> Tensor:
        """(B, m, n) 1 where a patch joins a kept one, from the (B, T, D) input of a block."""
        (rows, columns), first = self.grid(*pixels.shape[-2:]), self.tower.first_patch
        normed, (query, key, *_) = block.norm1(tokens), _projections(block)
        patches = normed[:, first:]
        logits = self._split(query(normed[:, :1])) @ self._split(key(patches)).mT
        attention = (logits * (self.width // self.heads) ** -0.5).softmax(dim=-1).mean(dim=1)
        attention = attention.unflatten(-1, (rows, columns))
        attention = attention + F.avg_pool2d(attention, 3, 1, 1, count_include_pad=False)

        unit = F.normalize(patches, dim=-1)
        cosines, numbers = unit @ unit.mT, torch.arange(rows * columns, device=tokens.device)
        anchor = (numbers // columns % _ANCHORS == 1) & (numbers % columns % _ANCHORS == 1)
        # A patch that is like no anchor, such as a defect, is kept with little attention.
        distance = 1 - cosines.masked_fill(~anchor, -1.0).amax(dim=-1)
        worth = distance.clamp(min=1e-4) * attention.flatten(1) ** _ATTENTION
        kept = worth.masked_fill(anchor, 100.0).topk((rows * columns + 1) // 2).indices
        is_itself = (kept[..., None] == numbers).to(cosines)
        nearest = (is_itself @ cosines + is_itself).argmax(dim=1, keepdim=True)
        return (nearest == numbers[: kept.shape[1], None]).to(tokens)

    def _run(self, block: Any, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        """Run a block with a (B, 1, 1, T) bias on its attention, which older ones cannot take."""
        normed, (*inputs, out) = block.norm1(tokens), _projections(block)
        query, key, value = (self._split(project(normed)) for project in inputs)
        mixed = F.scaled_dot_product_attention(query, key, value, bias)
        tokens = tokens + block.layer_scale1(out(mixed.transpose(1, 2).flatten(2)))
        return tokens + block.layer_scale2(block.mlp(block.norm2(tokens)))

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)


def _projections(block: Any) -> list[nn.Linear]:
    """Give the query's, key's, value's and output's. Their names vary with the version."""
    return [module for module in block.attention.modules() if isinstance(module, nn.Linear)]
