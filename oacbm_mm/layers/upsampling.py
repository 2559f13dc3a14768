"""Two guided ways from the patch grid to a finer one."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from .blocks import checkpointed, resize

SCALE = 4


def _neighbours(maps: Tensor) -> Tensor:
    """(B, D, h, w) to (B, h, w, 9, D): each cell's 3x3 neighbourhood."""
    height, width = maps.shape[-2:]
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate").movedim(1, -1)
    shifts = [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)]
    return torch.stack(shifts, dim=3)


class EdgeAwareUpsampler(nn.Module):
    """Predicts how each fine pixel blends its 3x3 nearest patches, from the photo's own edges.

    The blend is computed once a photo and costs 9 multiplications a pixel for each map.
    It starts as a Gaussian blur; a pixel then learns to prefer the patches that look like it.
    """

    prior: Tensor

    def __init__(self, guidance_channels: int, width: int = 16) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Conv2d(3, width, 4, stride=2, padding=1),
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.key = nn.Linear(guidance_channels + width, width)
        self.shape = nn.Linear(guidance_channels, 9 * SCALE**2)
        nn.init.zeros_(self.shape.weight)
        nn.init.zeros_(self.shape.bias)
        fine = (torch.arange(SCALE) + 0.5) / SCALE - 0.5
        coarse = torch.arange(3.0) - 1
        distance = torch.cdist(
            torch.cartesian_prod(fine, fine), torch.cartesian_prod(coarse, coarse)
        )
        self.register_buffer("prior", -2 * distance**2, persistent=False)

    def forward(self, guidance: Tensor, pixels: Tensor | None) -> Tensor:
        """Turn (B, G, h, w) features and RGB in 0..255 into blend weights.

        A stock head is not shown the photo. The weights then follow the features alone.
        """
        height, width = guidance.shape[-2:]
        photo = torch.zeros_like(guidance[:, :3]) if pixels is None else pixels / 64 - 2
        fine = self.embed(resize(photo, (2 * SCALE * height, 2 * SCALE * width)))
        fine = rearrange(fine, "b d (h y) (w x) -> b h w (y x) d", y=SCALE, x=SCALE)
        guidance = guidance.movedim(1, -1)
        centre = fine.mean(dim=3)
        keys = _neighbours((centre + self.key(torch.cat([guidance, centre], -1))).movedim(-1, 1))
        closeness = fine @ keys.mT - 0.5 * keys.square().sum(-1)[..., None, :]
        shape = self.shape(guidance).unflatten(-1, (SCALE**2, 9))
        return (closeness + shape + self.prior).softmax(dim=-1)


def blend(maps: Tensor, weights: Tensor) -> Tensor:
    """Upsample (B, K, h, w) to (B, K, 4h, 4w) with an `EdgeAwareUpsampler`'s weights."""
    return rearrange(weights @ _neighbours(maps), "b h w (y x) k -> b k (h y) (w x)", y=SCALE)


class GuidedDecoder(nn.Module):
    """CAT-Seg's decoder. Each stage doubles the size, joins guidance and convolves twice."""

    def __init__(
        self, in_channels: int, guidance_channels: int, widths: Sequence[int], with_cp: bool = False
    ) -> None:
        super().__init__()
        self.with_cp = with_cp
        self.ups, self.guides, self.convs = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for stage, (before, after) in enumerate(pairwise([in_channels, *widths]), start=1):
            joined, step = after // 2, 2**stage
            self.ups.append(nn.ConvTranspose2d(before, before - joined, 2, stride=2))
            self.guides.append(nn.ConvTranspose2d(guidance_channels, joined, step, stride=step))
            self.convs.append(nn.Sequential(*self._conv(before, after), *self._conv(after, after)))
        self.out = nn.Conv2d(widths[-1], 1, 3, padding=1)

    @staticmethod
    def _conv(before: int, after: int) -> list[nn.Module]:
        norm = nn.GroupNorm(max(after // 16, 1), after)
        return [nn.Conv2d(before, after, 3, padding=1, bias=False), norm, nn.ReLU()]

    def forward(self, volume: Tensor, guidance: Tensor, chunk: int = 32) -> Tensor:
        """(B, K, h, w, D) and (B, G, h, w) to (B, K, H, W), `chunk` queries at a time."""
        guides = [guide(guidance).relu() for guide in self.guides]
        pieces = volume.split(chunk, dim=1)
        maps = [checkpointed(self._decode, one, *guides, enabled=self.with_cp) for one in pieces]
        return torch.cat(maps, dim=1)

    def _decode(self, volume: Tensor, *guides: Tensor) -> Tensor:
        count, x = volume.shape[1], rearrange(volume, "b k h w d -> (b k) d h w")
        for up, guide, conv in zip(self.ups, guides, self.convs, strict=True):
            guide = repeat(guide, "b d h w -> (b k) h w d", k=count)  # Channels last is faster.
            x = conv(torch.cat([up(x).movedim(1, -1), guide], dim=-1).movedim(-1, 1))
        return rearrange(self.out(x), "(b k) 1 h w -> b k h w", k=count)
