"""What our grounder and the baselines share: the towers, the text, and the tree."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.state import Record
from oacbm_mm.models.text_encoders.text_bank import TextBank, Vocabulary
from oacbm_mm.structures.grounding import Encoded, Grounding

Config = Mapping[str, Any]


class BaseGrounder(BaseModule):
    """Photos and a concept tree to a map and a score for each concept.

    In training mode it sees only the tree's seen objects, parts and concepts.
    `Grounder` describes the arguments.
    """

    def __init__(
        self,
        backbone: Config,
        concept_encoder: Config,
        prompts: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        super().__init__()
        self.backbone = MODELS.build(backbone)
        self.text = TextBank(MODELS.build(concept_encoder), prompts)
        if (text := self.text.encoder.out_channels) != self.backbone.patch_channels:
            raise UserError(
                f"The concept encoder gives {text} channels and the backbone "
                f"{self.backbone.patch_channels}. Name matching weights, or set out_channels."
            )
        self.frozen_channels = text + self.backbone.guidance_channels
        self.trained = Record({"tree": None, "queries": []})
        self._tree: ConceptTree | None = None
        self._forget()
        self.register_load_state_dict_post_hook(BaseGrounder._forget)

    def _forget(self, *_: Any) -> None:
        self._lookups: dict[ConceptTree, tuple[Tensor, ...]] = {}
        self._vocabulary: tuple[Tensor, Vocabulary] | None = None
        self._untrained: tuple[ConceptTree, Tensor] | None = None
        records = self.trained.value["tree"]
        self.trained_tree = records and ConceptTree.from_records(records, "the model's tree")

    @property
    def tree(self) -> ConceptTree:
        """The vocabulary that was set, or else the one of training."""
        if tree := self._tree or self.trained_tree:
            return tree
        raise UserError(
            "The model has no concept tree. Call set_vocabulary(tree), load a checkpoint, "
            "or add dict(type='VocabularyHook') to custom_hooks."
        )

    def set_vocabulary(self, tree: ConceptTree) -> None:
        self._lookup(tree)
        self._tree = tree

    def start_training(self, tree: ConceptTree) -> None:
        """Size what depends on the vocabulary, and note what training will have seen."""
        self.trained.set({**self.trained.value, "tree": tree.to_records()})
        self._forget()
        self.set_vocabulary(tree)

    def _tables(self, tree: ConceptTree) -> tuple[Tensor, ...]:
        """What a subclass works out once for each tree."""
        return ()

    def _lookup(self, tree: ConceptTree) -> tuple[Tensor, ...]:
        """The tree's rows in the text bank, and then its `_tables`."""
        if tree not in self._lookups:
            if len(self._lookups) > 8:
                self._lookups.clear()
            self._lookups[tree] = (self.text.add(tree), *self._tables(tree))
        return tuple(x.to(self.text.embeddings.device) for x in self._lookups[tree])

    def vocabulary(self, tree: ConceptTree) -> Vocabulary:
        """The latest is kept, unless the encoder learns: a large one is slow to gather."""
        rows, kept = self._lookup(tree)[0], self._vocabulary
        if kept and kept[0] is self.text.embeddings and kept[1].tree is tree:
            return kept[1]
        vocabulary = self.text(tree, rows)
        if not (self.training or list(self.text.parameters()) or torch.compiler.is_compiling()):
            self._vocabulary = self.text.embeddings, vocabulary
        return vocabulary

    def untrained(self, tree: ConceptTree) -> Tensor:
        """(K,) true for each concept that training did not see."""
        if self._untrained is None or self._untrained[0] is not tree:
            trained = self.trained_tree.seen().concepts if self.trained_tree else ()
            seen = {concept[:2] for concept in trained}
            self._untrained = tree, torch.tensor([one[:2] not in seen for one in tree.concepts])
        return self._untrained[1].to(self.text.embeddings.device)

    def prunes(self, tree: ConceptTree) -> bool:
        """Whether photos are best grounded one by one, with `prune=True`."""
        return False

    def encode(self, inputs: Tensor) -> Encoded:
        """All work on (B, 3, H, W) RGB in 0..255 that does not depend on the vocabulary."""
        towers = self.backbone(inputs)
        grid = towers.guidance.shape[-2:]
        frozen = torch.cat([resize(_unit(towers.patches), grid), _unit(towers.guidance)], dim=1)
        return Encoded(towers, inputs / 64 - 2, frozen, towers.guidance)

    def forward(self, inputs: Tensor) -> Grounding:
        return self.ground(self.encode(inputs), self.tree.seen() if self.training else self.tree)

    def ground(self, encoded: Encoded, tree: ConceptTree) -> Grounding:
        raise NotImplementedError

    def concept_logits(
        self, grounding: Grounding, among: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """(B, n, H, W) logits of the (n,) concepts. Their argmax labels a pixel."""
        return grounding.log_shares.index_select(1, grounding.map_of[among])


def _unit(features: Tensor) -> Tensor:
    """Scale each patch of (B, D, h, w) to unit mean square, and keep D contiguous."""
    return F.rms_norm(features.movedim(1, -1), features.shape[1:2]).movedim(-1, 1)
