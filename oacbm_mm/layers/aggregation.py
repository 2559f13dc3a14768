"""Cost aggregation, after CAT-Seg (Cho et al. 2024): attention over space, then over concepts."""

from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from .blocks import checkpointed, feed_forward


class _GuidedAttention(nn.Module):
    """The weights of one block whose queries and keys, but not values, see guidance."""

    def __init__(self, width: int, heads: int, mlp_ratio: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.guide = nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(width, width)
        self.mlp = feed_forward(width, mlp_ratio)

    def mix(self, projected: Tensor, new: int = 0) -> Tensor:
        raise NotImplementedError

    def forward(self, volume: Tensor, guidance: Tensor, new: int = 0) -> Tensor:
        """(B, K, h, w, D), with guidance that broadcasts to it. No query sees the last `new`."""
        guide = F.pad(self.guide(guidance), (0, volume.shape[-1]))
        volume = volume + self.out(self.mix(self.project(self.norm(volume)) + guide, new))
        return volume + self.mlp(volume)


class WindowAttention(_GuidedAttention):
    """A Swin block within each query's map, on a grid of any size."""

    def __init__(self, width: int, heads: int, mlp_ratio: int, window: int, shift: int) -> None:
        super().__init__(width, heads, mlp_ratio)
        self.window, self.shift = window, shift

    def _allowed(self, height: int, width: int, device: torch.device) -> Tensor:
        """(windows, n, n) false for pairs that only padding or the cyclic shift joined."""

        def zones(length: int) -> Tensor:
            index = torch.arange(length + -length % self.window, device=device)
            return ((index < self.shift) + 2 * (index >= length)).roll(-self.shift)

        zone = 4 * zones(height)[:, None] + zones(width)
        zone = rearrange(zone, "(h y) (w x) -> (h w) (y x)", y=self.window, x=self.window)
        return zone[:, :, None] == zone[:, None, :]

    def mix(self, projected: Tensor, new: int = 0) -> Tensor:
        count, height, width = projected.shape[1:4]
        size = self.window
        x = F.pad(projected, (0, 0, 0, -width % size, 0, -height % size))
        if self.shift:
            x = x.roll((-self.shift, -self.shift), dims=(2, 3))
        axes = {"y": size, "x": size, "m": self.heads, "k": count, "h": x.shape[2] // size}
        x = rearrange(x, "b k (h y) (w x) (t m d) -> t (b k) (h w m) (y x) d", t=3, **axes)
        allowed = self._allowed(height, width, x.device).repeat_interleave(self.heads, dim=0)
        x = F.scaled_dot_product_attention(x[0], x[1], x[2], attn_mask=allowed[None])
        x = rearrange(x, "(b k) (h w m) (y x) d -> b k (h y) (w x) (m d)", **axes)
        if self.shift:
            x = x.roll((self.shift, self.shift), dims=(2, 3))
        return x[:, :, :height, :width]


class ConceptAttention(_GuidedAttention):
    """Linear attention over the queries at each position. It has no notion of their order."""

    def mix(self, projected: Tensor, new: int = 0) -> Tensor:
        x = rearrange(projected, "b k h w (t m d) -> t b h w m k d", t=3, m=self.heads)
        query, key, value = F.elu(x[0]) + 1, F.elu(x[1]) + 1, x[2]
        seen = key.shape[-2] - new
        key = key / seen  # Sums over a few hundred queries would overflow float16.
        total = (query * key[..., :seen, :].sum(dim=-2, keepdim=True)).sum(dim=-1, keepdim=True)
        mixed = query @ (key[..., :seen, :].mT @ value[..., :seen, :])
        if new:  # Each of these attends to itself too, as every query does in training.
            own = F.pad((query * key)[..., seen:, :].sum(dim=-1, keepdim=True), (0, 0, seen, 0))
            mixed, total = mixed + own * value, total + own
        return rearrange(mixed / (total + 1e-6), "b h w m k d -> b k h w (m d)")


class CostAggregation(nn.Module):
    """Embeds each cost map with one shared convolution and refines them all together."""

    def __init__(
        self,
        cost_channels: int,
        guidance_channels: int,
        text_channels: int,
        width: int,
        depth: int,
        window: int,
        heads: int,
        mlp_ratio: int,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        self.with_cp = with_cp
        self.embed = nn.Conv2d(cost_channels, width, 7, padding=3)
        self.image = nn.Sequential(nn.Linear(guidance_channels, width), nn.LayerNorm(width))
        self.text = nn.Sequential(nn.Linear(text_channels, width), nn.LayerNorm(width))
        self.blocks = nn.ModuleList()
        for _ in range(depth):
            self.blocks.append(WindowAttention(width, heads, mlp_ratio, window, 0))
            self.blocks.append(WindowAttention(width, heads, mlp_ratio, window, window // 2))
            self.blocks.append(ConceptAttention(width, heads, mlp_ratio))

    def forward(self, cost: Tensor, guidance: Tensor, text: Tensor, new: int = 0) -> Tensor:
        """Cost (B, K, C, h, w), guidance (B, G, h, w), text (B, K, T) to (B, K, h, w, D).

        The last `new` queries see the others, but are not seen by them or by each other.
        """
        volume = self.embed(cost.flatten(0, 1))
        volume = rearrange(volume, "(b k) d h w -> b k h w d", k=cost.shape[1]).contiguous()
        over_space = self.image(guidance.movedim(1, -1))[:, None]
        over_concepts = self.text(text)[:, :, None, None]
        for block in self.blocks:
            guide = over_concepts if isinstance(block, ConceptAttention) else over_space
            volume = checkpointed(partial(block, new=new), volume, guide, enabled=self.with_cp)
        return volume
