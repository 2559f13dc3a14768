"""Concept encoders: a frozen part whose output is cached, and a part that may be learned."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from filelock import FileLock
from mmengine.dist import is_distributed
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import TensorCache, digest
from oacbm_mm.io.progress import progress
from oacbm_mm.registry import register
from oacbm_mm.towers import TextTower, Weights, load_text_tower, resolve, text_width
from oacbm_mm.towers.loading import family_of

Ensemble = tuple[str, ...]
"""The prompts of one name."""
Prompts = Mapping[str, Sequence[str]]
"""The templates for a "concept", a "part" and an "object"."""
MANY_NAMES = 300
"""Fewer new names than this are encoded sooner than a text tower is converted to int8."""


def one_rank_at_a_time(cache: TensorCache) -> AbstractContextManager[Any]:
    """Have a machine's processes take turns, so that the first fills the cache for the others.

    Unlike a barrier, a lock has no time limit, and does not wait for a rank that never comes.
    """
    name = f"oacbm-{digest(str(cache.folder))}.lock"
    return FileLock(Path(tempfile.gettempdir()) / name) if is_distributed() else nullcontext()


class ConceptEncoder(BaseModule):
    """Text to the backbone's text space, as `self(self.encode(texts))`.

    The language model is loaded by the first `encode`, and is never part of the state dict.

    Attributes:
        fingerprint: Identifies all that `encode` depends on. Cached embeddings are keyed by it.
        sources: The `name` and `revision` of each pretrained checkpoint.
        raw_channels: The width that `encode` gives.
        out_channels: The width that `forward` gives.
        run_on: The language model's device, if not that of this module.
    """

    def __init__(
        self,
        recipe: str,
        sources: Sequence[Weights],
        raw_channels: int,
        out_channels: int,
        init_cfg: Any = None,
    ) -> None:
        super().__init__(init_cfg)
        self.fingerprint = " ".join([recipe, *(weights.fingerprint for weights in sources)])
        self.sources = [weights.source for weights in sources]
        self.raw_channels, self.out_channels = raw_channels, out_channels
        self.run_on: torch.device | None = None
        self._loaded: list[TextTower] = []  # In a list, torch does not register it.
        self._anchor: Tensor  # Follows `.to(device)`, so that the language model can.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    def _load(self) -> TextTower:
        raise NotImplementedError

    def prepare(self, tree: ConceptTree | None, prompts: Prompts) -> None:
        """Do what must come before the first `forward`, without the tree's unseen rows."""

    def encode(self, texts: Sequence[str]) -> Tensor:
        """The frozen part: (N, raw_channels) float32 on the CPU."""
        if not texts:
            return torch.empty(0, self.raw_channels)
        return self._tower().to(self.run_on or self._anchor.device).encode(texts)

    def _tower(self) -> TextTower:
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0]

    def within_limit(self, texts: Sequence[str]) -> list[str]:
        """Leave out the texts that `encode` would refuse as too long."""
        tower = self._tower()
        return [text for text in texts if len(tower.tokenize(text)) <= tower.max_tokens]

    def encode_ensembles(self, ensembles: Sequence[Ensemble]) -> Tensor:
        """Average each ensemble's unit embeddings, through the disk cache, and then `release`."""
        # By length, since most towers pad a batch only to its longest text.
        texts = sorted(dict.fromkeys(text for ensemble in ensembles for text in ensemble), key=len)
        cache, rows, size = TensorCache(self.fingerprint), dict[str, Tensor](), TextTower.batch_size

        def compute(batch: list[str], missing: list[int]) -> dict[str, Tensor]:
            return {"text": self.encode([batch[index] for index in missing])}

        with one_rank_at_a_time(cache):
            for start in progress(range(0, len(texts), size), "Encoding text", " batches"):
                batch = texts[start : start + size]
                raw = cache.fetch([digest(text) for text in batch], partial(compute, batch))["text"]
                rows.update(zip(batch, F.normalize(raw, dim=-1), strict=True))
            self.release()
        return torch.stack([torch.stack([rows[t] for t in one]).mean(dim=0) for one in ensembles])

    def release(self) -> None:
        """Drop the language model. A later `encode` loads it again."""
        self._loaded.clear()
        torch.cuda.empty_cache()

    def forward(self, raw: Tensor) -> Tensor:
        """(N, raw_channels) to (N, out_channels)."""
        return raw


@register("MODELS")
class TowerTextEncoder(ConceptEncoder):
    """The text half of a CLIP or SigLIP model. It has no parameters.

    Args:
        pretrained: The same weights as the backbone's.
        revision: A hub commit, tag or branch.
        fast: Run a SigLIP in int8 where `MANY_NAMES` or more are new to the model at once.
    """

    def __init__(
        self, pretrained: str, revision: str | None = None, init_cfg: Any = None, fast: bool = False
    ) -> None:
        weights = resolve(pretrained, revision)
        if family_of(weights) == "llm2clip":
            raise UserError(
                f"{pretrained} has an adapter for Llama 3 in place of a text tower. "
                f"Use LlamaConceptEncoder with adapter={pretrained!r}."
            )
        width = text_width(weights)
        super().__init__("tower-text-v1", [weights], width, width, init_cfg)
        self.weights, self.fast = weights, fast and family_of(weights) == "siglip"

    def _load(self) -> TextTower:
        return load_text_tower(self.weights)

    def encode_ensembles(self, ensembles: Sequence[Ensemble]) -> Tensor:
        if self.fast and len(ensembles) >= MANY_NAMES:
            return _Int8Encoder(self.weights, self.raw_channels).encode_ensembles(ensembles)
        return super().encode_ensembles(ensembles)


class _Int8Encoder(ConceptEncoder):
    """The same tower on the CPU, with a cache of its own."""

    def __init__(self, weights: Weights, width: int) -> None:
        super().__init__("tower-text-int8-v1", [weights], width, width)
        self.weights = weights

    def _load(self) -> TextTower:
        tower = load_text_tower(self.weights)
        tower.use_int8(digest(self.fingerprint))
        return tower
