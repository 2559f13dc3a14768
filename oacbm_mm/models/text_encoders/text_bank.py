"""A concept tree as embeddings, and the store that spares inference a language model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import Concept, ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import TensorCache, digest
from oacbm_mm.layers.state import Record, Resizable
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder

PROMPTS = {
    "concept": ("{part}: {attribute}", "{attribute} {part}", "{attribute}"),
    "part": ("{part}", "a photo of a {part}."),
    "object": (
        "{object}",
        "a photo of a {object}.",
        "a low resolution photo of the {object}.",
        "a cropped photo of a {object} in the scene.",
    ),
}

Ensemble = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A tree with its (K, D) concept, (R, D) part and (O, D) object embeddings, of unit length."""

    tree: ConceptTree
    concepts: Tensor
    parts: Tensor
    objects: Tensor


class TextBank(Resizable):
    """The mean embedding of each name's prompts, saved with the model.

    A name that is not in the bank is looked for in the disk cache, and only then encoded.

    Args:
        prompts: Other templates for "concept", "part" or "object" than those in `PROMPTS`.
    """

    embeddings: Tensor

    def __init__(
        self, encoder: ConceptEncoder, prompts: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.prompts = {**PROMPTS, **(prompts or {})}
        self.keys = Record([])
        self.register_buffer("embeddings", torch.empty(0, encoder.raw_channels))

    def _ensemble(self, kind: str, **names: str) -> Ensemble:
        try:
            return tuple(template.format(**names) for template in self.prompts[kind])
        except (LookupError, ValueError):
            raise UserError(
                f"The {kind} prompts {self.prompts[kind]} may only hold "
                f"{' and '.join(f'{{{name}}}' for name in names)}. Correct `prompts`."
            ) from None

    def _of_concept(self, concept: Concept) -> Ensemble:
        if not concept.attribute:
            return self._ensemble("part", part=concept.part)
        return self._ensemble("concept", part=concept.part, attribute=concept.attribute)

    def _encode(self, ensembles: list[Ensemble]) -> Tensor:
        texts = list(dict.fromkeys(text for ensemble in ensembles for text in ensemble))
        cache = TensorCache(self.encoder.fingerprint)
        rows: dict[str, Tensor] = {}
        for start in range(0, len(texts), 512):  # A kill loses at most this many.
            batch = texts[start : start + 512]

            def compute(missing: list[int], batch: list[str] = batch) -> dict[str, Tensor]:
                return {"text": self.encoder.encode([batch[index] for index in missing])}

            found = cache.fetch([digest(text) for text in batch], compute)["text"]
            rows.update(zip(batch, F.normalize(found, dim=-1), strict=True))
        self.encoder.release()
        return torch.stack([torch.stack([rows[t] for t in one]).mean(dim=0) for one in ensembles])

    def add(self, tree: ConceptTree, stand_ins: Tensor | None = None) -> Tensor:
        """Take in the tree's names. Returns their rows: concepts, then parts, then objects.

        Args:
            stand_ins: Embeddings in that order, which new names get in place of their own.
        """
        ensembles = [
            *map(self._of_concept, tree.concepts),
            *(self._ensemble("part", part=part) for part in tree.parts),
            *(self._ensemble("object", object=name) for name in tree.objects),
        ]
        keys = [digest(*ensemble) for ensemble in ensembles]
        index = {key: row for row, key in enumerate(self.keys.value)}
        if new := {key: place for place, key in enumerate(keys) if key not in index}:
            if stand_ins is None:
                encoded = self._encode([ensembles[place] for place in new.values()])
            else:
                encoded = stand_ins[list(new.values())]
            self.embeddings = torch.cat([self.embeddings, encoded.to(self.embeddings)])
            self.keys.set([*index, *new])
            index = {key: row for row, key in enumerate(self.keys.value)}
        return torch.tensor([index[key] for key in keys])

    def forward(self, tree: ConceptTree, rows: Tensor) -> Vocabulary:
        """The vocabulary, from the rows that `add(tree)` gave."""
        text = F.normalize(self.encoder(self.embeddings[rows]), dim=-1)
        return Vocabulary(
            tree, *text.split([len(tree.concepts), len(tree.parts), len(tree.objects)])
        )
