"""From patch features and text queries to one logit map a query."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .aggregation import CostAggregation
from .blocks import resize
from .pooling import pool_features
from .upsampling import SCALE, EdgeAwareUpsampler, GuidedDecoder, blend

# A query that training never saw ties with a trained one whose learned cosine is this.
UNTRAINED_COSINE = 0.2
# How far an attribute's cost moves towards its mean over the part.
_WHAT_POOLING = 0.75
# However low `keep` is, this many new queries are aggregated, so that none pushes another out.
_KEEP_NEW = 128


def cosine_maps(features: Tensor, text: Tensor) -> Tensor:
    """(B, D, h, w) and (K, D) to (B, K, h, w)."""
    features = F.normalize(features.movedim(1, -1), dim=-1)
    return F.linear(features, F.normalize(text, dim=-1)).movedim(-1, 1)


def _shares(logits: Tensor, mask: Tensor | None, new: int = 0) -> Tensor:
    """(B, K, h, w) each query's share of each patch of the object.

    Each of the last `new` competes with the earlier ones alone, and takes nothing from them.
    """
    rivals = logits[:, : logits.shape[1] - new]
    share = rivals.softmax(dim=1)
    if new:
        margins = logits[:, -new:] - rivals.logsumexp(dim=1, keepdim=True)
        share = torch.cat([share, margins.sigmoid()], dim=1)
    return share if mask is None else share * resize(mask, logits.shape[-2:])


def strongest(
    logits: Tensor, mask: Tensor | None, count: int | None, at_random: bool = False
) -> Tensor:
    """(B, count) the queries that come nearest to winning somewhere on the object.

    Args:
        at_random: Draw them, each with odds that follow how near it comes.
    """
    if count is None or logits.shape[1] <= count:
        return torch.arange(logits.shape[1], device=logits.device).expand(logits.shape[0], -1)
    peaks = _shares(logits, mask).amax(dim=(2, 3))
    if at_random:
        return torch.multinomial(peaks.float().nan_to_num(0) + 1e-3, count)
    return peaks.topk(count, dim=1).indices


def strongest_new(logits: Tensor, mask: Tensor | None, count: int | None, new: int) -> Tensor:
    """(B, count) the same among the last `new` queries, each set against the earlier ones alone."""
    first = logits.shape[1] - new
    if count is None or new <= count:
        return first + torch.arange(new, device=logits.device).expand(logits.shape[0], -1)
    return first + _shares(logits, mask, new)[:, first:].amax(dim=(2, 3)).topk(count).indices


class CostNeck(nn.Module):
    """Scaled cost maps plus a correction from cost aggregation, upsampled with guidance.

    Args:
        guidance_channels: The width of the guidance features.
        text_channels: The width of the text space.
        learned_cost: Add a second cost, between trained projections of guidance and text. It finds
            the queries of training far better, and is poor at any others.
        disentangled: Take each query as a part's name and an attribute's text, with a cost each,
            after PartCATSeg (Choi et al. 2025). Nothing is then learned about one attribute alone.
        depth: Layers of aggregation. With 0 the cost is only scaled and upsampled.
        keep: Aggregate only this many queries a photo, those with the strongest cost.
        sampled: In training, aggregate only this many, drawn by the strength of their cost.
        with_cp: Compute each block again in the backward pass, in place of keeping its values.
        decoder_widths: The stages of CAT-Seg's convolutional decoder. With none, maps are upsampled
            fourfold along the photo's edges, at a small fraction of the cost.
        edge_aware: If false, that upsampling is bilinear instead, and has no weights to train.
    """

    centre: Tensor

    def __init__(
        self,
        guidance_channels: int,
        text_channels: int,
        learned_cost: bool = True,
        width: int = 32,
        depth: int = 1,
        window: int = 4,
        heads: int = 1,
        mlp_ratio: int = 2,
        keep: int | None = None,
        decoder_widths: Sequence[int] = (),
        edge_aware: bool = True,
        disentangled: bool = False,
        sampled: int | None = None,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        self.keep, self.sampled, self.disentangled = keep, sampled, disentangled
        scales = [40.0] + [15.0] * learned_cost + [40.0] * disentangled
        if disentangled:  # The mean text of the concepts of training, which has a cost of 0.
            self.register_buffer("centre", torch.zeros(text_channels))
        self.log_scales = nn.Parameter(torch.tensor(scales).log())
        self.image = nn.Conv2d(guidance_channels, 128, 1) if learned_cost else None
        self.text = nn.Linear(text_channels, 128) if learned_cost else None
        sizes = (guidance_channels, text_channels, width, depth, window, heads, mlp_ratio)
        self.aggregation = CostAggregation(len(scales), *sizes, with_cp) if depth else None
        self.decoder = self.upsampler = self.out = None
        if depth and decoder_widths:
            self.decoder = GuidedDecoder(width, guidance_channels, decoder_widths, with_cp)
            nn.init.zeros_(self.decoder.out.weight)
            return
        self.upsampler = EdgeAwareUpsampler(guidance_channels) if edge_aware else None
        if depth:
            self.out = nn.Linear(width, 1)
            nn.init.zeros_(self.out.weight)

    def map_size(self, guidance: Tensor) -> tuple[int, int]:
        """(H, W) of the logits for (B, G, h, w) guidance."""
        scale = SCALE if self.decoder is None else 2 ** len(self.decoder.ups)
        return scale * guidance.shape[2], scale * guidance.shape[3]

    def cost(self, patches: Tensor, guidance: Tensor, text: Tensor, known: Tensor) -> Tensor:
        """(B, K, C, h, w) scaled cosines."""
        costs = [resize(cosine_maps(patches, text), guidance.shape[-2:])]
        if self.image is not None or self.disentangled:
            costs[0] = costs[0] - costs[0].mean(dim=(2, 3), keepdim=True)
        if self.image is not None and self.text is not None:
            learned = cosine_maps(self.image(guidance), self.text(text)) - UNTRAINED_COSINE
            costs.append(learned * known[:, None, None])
        return torch.stack(costs, dim=2) * self.log_scales.exp()[: len(costs), None, None]

    def _attribute_cost(self, patches: Tensor, attributes: Tensor, part_maps: Tensor) -> Tensor:
        """(B, K, h, w) each attribute's scaled cosine, moved towards its mean over its part."""
        patches = F.normalize(patches, dim=1)
        given = attributes.any(dim=1, keepdim=True)  # An empty query keeps a cost of 0.
        attributes = (attributes - self.centre) * given
        own = resize(
            F.linear(patches.movedim(1, -1), attributes).movedim(-1, 1), part_maps.shape[2:]
        )
        mean = (pool_features(patches, part_maps) * attributes).sum(dim=-1)[..., None, None]
        return self.log_scales[-1].exp() * (own + _WHAT_POOLING * (mean - own))

    def _choose(self, logits: Tensor, mask: Tensor | None, new: int) -> tuple[Tensor, int]:
        """Give the (B, n) queries to aggregate, and how many of those, the last, are new."""
        sampled, first = self.sampled if self.training else None, logits.shape[1] - new
        chosen = strongest(logits[:, :first], mask, sampled or self.keep, bool(sampled))
        if not new:
            return chosen, 0
        added = strongest_new(logits, mask, self.keep and max(self.keep, _KEEP_NEW), new)
        return torch.cat([chosen, added], dim=1), added.shape[1]

    def forward(
        self,
        patches: Tensor,
        guidance: Tensor,
        text: Tensor,
        known: Tensor,
        pixels: Tensor | None = None,
        mask: Tensor | None = None,
        attributes: Tensor | None = None,
        new: int = 0,
    ) -> Tensor:
        """Return (B, K, H, W) logits.

        Args:
            patches: (B, D, h', w') in the text space.
            guidance: (B, G, h, w). Its grid is the one that is aggregated.
            text: (K, D) queries.
            known: (K,) true for the queries of training. Only those get the learned cost.
            pixels: (B, 3, ., .) RGB in 0..255, whose edges guide the upsampling.
            mask: (B, 1, ., .) in 0..1, to choose which queries are aggregated.
            attributes: (K, D) if `disentangled`: the concepts, whose parts `text` then names.
            new: This many last queries move no other's logits, not even each other's.
        """
        cost = self.cost(patches, guidance, text, known)
        if attributes is not None:
            part_maps = _shares(cost.detach().sum(dim=2), mask, new)
            what = self._attribute_cost(patches, attributes, part_maps)
            cost = torch.cat([cost, what[:, :, None]], dim=2)
        logits = cost.sum(dim=2)
        if self.aggregation is not None:
            chosen, chosen_new = self._choose(logits.detach(), mask, new)
            cost = cost.gather(1, chosen[:, :, None, None, None].expand(-1, -1, *cost.shape[2:]))
            typed = 1 if self.text is None else known[chosen][..., None]
            queries = F.embedding(chosen, text)  # The gradient of `text[chosen]` varies on a CPU.
            volume = self.aggregation(cost / 4, guidance, queries * typed, chosen_new)
            if self.decoder is not None:
                change = self.decoder(volume, guidance)
            elif self.out is not None:
                change = self.out(volume)[..., 0]
            logits = resize(logits, change.shape[-2:])
            index = chosen[:, :, None, None].expand_as(change)
            logits = logits.scatter_add(1, index, change.to(logits.dtype))
        if self.upsampler is not None:
            return blend(logits, self.upsampler(guidance, pixels))
        return resize(logits, self.map_size(guidance))
