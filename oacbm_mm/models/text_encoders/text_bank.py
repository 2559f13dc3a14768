"""The store of embeddings that spares inference a language model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.concepts.tree import Concept, ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import digest
from oacbm_mm.layers.state import JsonBuffer, Resizable
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder, Ensemble
from oacbm_mm.structures.vocabulary import Vocabulary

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


class TextBank(Resizable, BaseModule):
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
        self.keys = JsonBuffer([])
        self.register_buffer("embeddings", torch.empty(0, encoder.raw_channels))
        self._reset_caches()
        self.register_load_state_dict_post_hook(TextBank._reset_caches)

    def _reset_caches(self, *_: Any) -> None:
        self._rows: dict[ConceptTree, Tensor] = {}
        self._latest: list[tuple[Tensor, Vocabulary]] = []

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
        self.encoder.prepare(tree, self.prompts)
        keys = [digest(*ensemble) for ensemble in ensembles]
        index = {key: row for row, key in enumerate(self.keys.value)}
        if new := {key: place for place, key in enumerate(keys) if key not in index}:
            if stand_ins is None:
                encoded = self.encoder.encode_ensembles(
                    [ensembles[place] for place in new.values()]
                )
            else:
                encoded = stand_ins[list(new.values())]
            self.embeddings = torch.cat([self.embeddings, encoded.to(self.embeddings)])
            self.keys.set([*index, *new])
            index = {key: row for row, key in enumerate(self.keys.value)}
        return torch.tensor([index[key] for key in keys])

    def rows(self, tree: ConceptTree) -> Tensor:
        """Return what `add` does, which for a recent tree is remembered."""
        if tree not in self._rows:
            self._rows = {**dict([*self._rows.items()][-8:]), tree: self.add(tree)}
        return self._rows[tree]

    def forward(self, tree: ConceptTree) -> Vocabulary:
        """Embed the tree. The latest few are kept unless the encoder learns, to save time."""
        rows = self.rows(tree)
        latest = [pair for pair in self._latest if pair[0] is self.embeddings]
        for _, vocabulary in latest:
            if vocabulary.tree is tree:
                return vocabulary
        text = F.normalize(self.encoder(self.embeddings[rows]), dim=-1)
        sizes = [len(tree.concepts), len(tree.parts), len(tree.objects)]
        vocabulary = Vocabulary(tree, *text.split(sizes))
        if not (self.training or list(self.parameters()) or torch.compiler.is_compiling()):
            self._latest = [*latest[-3:], (self.embeddings, vocabulary)]
        return vocabulary
