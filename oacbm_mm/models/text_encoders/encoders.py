"""Concept encoders: a frozen part whose output is cached, and a part that may be learned."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from oacbm_mm.errors import UserError
from oacbm_mm.registry import register
from oacbm_mm.towers import TextTower, Weights, load_text_tower, resolve, text_width
from oacbm_mm.towers.loading import family_of

_DTYPES = ("float32", "bfloat16", "float16")


class ConceptEncoder(nn.Module):
    """Text to the backbone's text space, as `self(self.encode(texts))`.

    The language model is loaded by the first `encode`, and is never part of the state dict.

    Attributes:
        fingerprint: Identifies all that `encode` depends on. Cached embeddings are keyed by it.
        sources: The `name` and `revision` of each pretrained checkpoint.
        raw_channels: The width that `encode` gives.
        out_channels: The width that `forward` gives.
    """

    def __init__(
        self, recipe: str, sources: Sequence[Weights], raw_channels: int, out_channels: int
    ) -> None:
        super().__init__()
        self.fingerprint = " ".join([recipe, *(weights.fingerprint for weights in sources)])
        self.sources = [weights.source for weights in sources]
        self.raw_channels, self.out_channels = raw_channels, out_channels
        self._loaded: list[TextTower] = []  # In a list, torch does not register it.
        self._anchor: Tensor  # Follows `.to(device)`, so that the language model can.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    def _load(self) -> TextTower:
        raise NotImplementedError

    def encode(self, texts: Sequence[str]) -> Tensor:
        """The frozen part: (N, raw_channels) float32 on the CPU."""
        if not texts:
            return torch.empty(0, self.raw_channels)
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0].to(self._anchor.device).encode(texts)

    def release(self) -> None:
        """Drop the language model. A later `encode` loads it again."""
        self._loaded.clear()

    def forward(self, raw: Tensor) -> Tensor:
        """(N, raw_channels) to (N, out_channels)."""
        return raw


@register("MODELS")
class TowerTextEncoder(ConceptEncoder):
    """The text half of a CLIP or SigLIP model. It has no parameters.

    Args:
        pretrained: The same weights as the backbone's.
        revision: A hub commit, tag or branch.
    """

    def __init__(self, pretrained: str, revision: str | None = None) -> None:
        weights = resolve(pretrained, revision)
        if family_of(weights) == "llm2clip":
            raise UserError(
                f"{pretrained} has an adapter for Llama 3 in place of a text tower. "
                f"Use LlamaConceptEncoder with adapter={pretrained!r}."
            )
        width = text_width(weights)
        super().__init__("tower-text-v1", [weights], width, width)
        self.weights = weights

    def _load(self) -> TextTower:
        return load_text_tower(self.weights)


@register("MODELS")
class LlamaConceptEncoder(ConceptEncoder):
    """A frozen Llama, read bidirectionally, with LLM2CLIP's adapter or a learned one.

    Args:
        pretrained: A model of the Llama architecture.
        revision: A hub commit, tag or branch of it.
        adapter: The LLM2CLIP checkpoint that is also the backbone. Its adapter is frozen.
            With None, an adapter is learned, and is all that the state dict holds.
        out_channels: The width of the backbone's text space. A learned adapter needs it.
        dtype: The language model's precision, by default that of its checkpoint.
        adapter_revision: A hub commit, tag or branch of `adapter`.
    """

    def __init__(
        self,
        pretrained: str,
        revision: str | None = None,
        adapter: str | None = None,
        out_channels: int | None = None,
        dtype: str | None = None,
        adapter_revision: str | None = None,
    ) -> None:
        weights = _resolve_as("llama", "pretrained", pretrained, revision)
        config = weights.read_json("config.json")
        dtype = dtype or config.get("dtype") or config.get("torch_dtype") or "float32"
        if dtype not in _DTYPES:
            raise UserError(f"LlamaConceptEncoder has dtype={dtype!r}. Use one of {_DTYPES}.")
        sources, width = [weights], config["hidden_size"]
        if adapter is not None:
            sources.append(_resolve_as("llm2clip", "adapter", adapter, adapter_revision))
            width = text_width(sources[1])
            if out_channels not in (None, width):
                raise UserError(
                    f"LlamaConceptEncoder has out_channels={out_channels}, but the adapter of "
                    f"{adapter} gives {width}. Leave out_channels out."
                )
        elif out_channels is None:
            raise UserError(
                "LlamaConceptEncoder has neither adapter nor out_channels. Name an LLM2CLIP "
                "checkpoint as adapter, or give the backbone's width as out_channels to learn one."
            )
        super().__init__(f"llama-v1-{dtype}", sources, width, out_channels or width)
        self.weights, self.dtype = weights, getattr(torch, dtype)
        self.adapter_weights = None if adapter is None else sources[1]
        self.adapter = _learned(width, self.out_channels) if adapter is None else nn.Identity()

    def _load(self) -> TextTower:
        from oacbm_mm.towers.llama import LlamaText  # Importing transformers takes seconds.

        return LlamaText(self.weights, self.dtype, self.adapter_weights).eval()

    def forward(self, raw: Tensor) -> Tensor:
        return self.adapter(raw)


def _learned(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(in_channels),
        nn.Linear(in_channels, out_channels),
        nn.GELU(),
        nn.Linear(out_channels, out_channels),
    )


def _resolve_as(family: str, key: str, name: str, revision: str | None) -> Weights:
    weights = resolve(name, revision)
    if (found := family_of(weights)) != family:
        raise UserError(
            f"LlamaConceptEncoder has {key}={name!r}, a model of type {found!r}. "
            f"Name one of type {family!r}."
        )
    return weights
