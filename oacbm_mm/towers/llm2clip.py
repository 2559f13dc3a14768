"""LLM2CLIP's vision tower and text adapter, read without the repository's own code."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from oacbm_mm.errors import UserError

from .clip import CLIPVision
from .pretrained import fill, read_tensors
from .weights import Weights

_PREFIX = "text_adapter."


def load_vision(weights: Weights) -> CLIPVision:
    """Load OpenAI's CLIP as tuned towards Llama 3, which is published without preprocessing."""
    return CLIPVision(weights, (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD))


class _ResidualMLP(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.ln = nn.LayerNorm(width)
        # The identity stands where training had dropout, and keeps the published numbering.
        self.fn = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), nn.Identity(), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.fn(self.ln(x))


class LLM2CLIPAdapter(nn.Module):
    """L2 norm, pre-norm residual MLPs, layer norm, and a linear map into the vision space."""

    def __init__(
        self, in_channels: int = 4096, hidden: int = 8192, out_channels: int = 1280, depth: int = 4
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.adaptor = nn.Sequential(
            *(_ResidualMLP(in_channels, hidden) for _ in range(depth)),
            nn.LayerNorm(in_channels),
            nn.Linear(in_channels, out_channels),
        )

    @classmethod
    def load(cls, weights: Weights) -> "LLM2CLIPAdapter":
        """Load an LLM2CLIP checkpoint's adapter. The config omits its sizes; the tensors tell."""
        tensors = read_tensors(weights, weights.tensor_files())
        depth = 0
        while f"{_PREFIX}adaptor.{depth}.fn.0.weight" in tensors:
            depth += 1
        if not depth:
            raise UserError(
                f"{weights.name} has no tensor {_PREFIX}adaptor.0.fn.0.weight. Name an LLM2CLIP "
                "checkpoint with a text adapter, such as microsoft/LLM2CLIP-Openai-B-16."
            )
        hidden, in_channels = tensors[f"{_PREFIX}adaptor.0.fn.0.weight"].shape
        out_channels = weights.read_json("config.json")["projection_dim"]
        with torch.device("meta"):
            adapter = cls(in_channels, hidden, out_channels, depth)
        fill(adapter, weights, tensors, _PREFIX)
        return adapter.eval()

    def forward(self, states: Tensor) -> Tensor:
        """Map (N, in_channels) pooled Llama states to (N, out_channels)."""
        return self.adaptor(F.normalize(states, dim=-1))
