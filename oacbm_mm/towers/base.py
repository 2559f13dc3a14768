"""What all towers share: pixels in and maps out, or texts in and rows out."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from oacbm_mm.errors import UserError
from oacbm_mm.io.progress import progress


class VisionTower(nn.Module):
    """A vision transformer that takes any input size.

    Attributes:
        width: D, the width of both outputs. For an image-text tower, that of the text space.
        patch_size: The side of a patch, in pixels.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, width: int, patch_size: int, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.width, self.patch_size = width, patch_size
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    @property
    def blocks(self) -> nn.ModuleList:
        """The transformer blocks, first to last."""
        raise NotImplementedError

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map standardised pixels in whole patches to (B, h * w, D) patches and (B, D) pooled."""
        raise NotImplementedError

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """Return (h, w), the nearest whole number of patches along each side."""
        patch = self.patch_size
        return max(1, (height + patch // 2) // patch), max(1, (width + patch // 2) // patch)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """Map (B, 3, H, W) RGB in 0..1 to unnormalised `patches` (B, D, h, w) and `pooled` (B, D).

        The photo is resized to whole patches, never cropped, so the grid covers all of it.
        """
        rows, columns = self.grid(*pixels.shape[-2:])
        size = (rows * self.patch_size, columns * self.patch_size)
        if size != tuple(pixels.shape[-2:]):
            pixels = F.interpolate(pixels, size, mode="bilinear", align_corners=False)
        patches, pooled = self.embed((pixels - self.mean) / self.std)
        return {"patches": rearrange(patches, "b (h w) d -> b d h w", h=rows), "pooled": pooled}


class TextTower(nn.Module):
    """A frozen text encoder.

    Attributes:
        name: The weights' name, for messages.
        width: D, the width of the output.
        max_tokens: The longest input, special tokens included.
    """

    batch_size = 32
    advice = "Shorten it, or use LlamaConceptEncoder, which takes 512 tokens."

    def __init__(self, name: str, width: int, max_tokens: int) -> None:
        super().__init__()
        self.name, self.width, self.max_tokens = name, width, max_tokens

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tokenize(self, text: str) -> list[int]:
        """Return all tokens of a text, neither padded nor cut."""
        raise NotImplementedError

    def embed(self, tokens: list[list[int]]) -> Tensor:
        """Map one batch of token lists to (N, D)."""
        raise NotImplementedError

    def use_int8(self, key: str) -> None:
        """Embed in int8 from now on, if this family can. `key` identifies the weights."""

    def pad(self, tokens: list[list[int]], value: int, length: int | None = None) -> Tensor:
        """Pad on the right to (N, length) ids. The length is `max_tokens` by default."""
        rows = [row + [value] * ((length or self.max_tokens) - len(row)) for row in tokens]
        return torch.tensor(rows, device=self.device)

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """Encode to (N, D) float32 on the CPU, unnormalised. A text over the limit is refused."""
        tokens = [self._within_limit(text) for text in texts]
        encoded = torch.empty(len(tokens), self.width)
        starts = range(0, len(tokens), self.batch_size)
        # The result is cached, so it must not depend on the caller's mixed precision.
        with torch.autocast(self.device.type, enabled=False):
            for start in progress(starts, "Encoding text", " batches"):
                batch = slice(start, start + self.batch_size)
                encoded[batch] = self.embed(tokens[batch])
        return encoded

    def _within_limit(self, text: str) -> list[int]:
        tokens = self.tokenize(text)
        if len(tokens) > self.max_tokens:
            shown = text if len(text) <= 80 else text[:80] + "..."
            raise UserError(
                f"The text {shown!r} has {len(tokens)} tokens, and {self.name} takes "
                f"{self.max_tokens}. {self.advice}"
            )
        return tokens
