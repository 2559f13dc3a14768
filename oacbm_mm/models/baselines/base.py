"""What the baselines share: one map and one score a concept, and no object mask of their own."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.blocks import resize
from oacbm_mm.models.base_grounder import BaseGrounder
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.text_encoders.text_bank import Vocabulary
from oacbm_mm.shipped import model_path
from oacbm_mm.structures.grounding import Encoded, Grounding

_MAP_SIZE = (56, 56)


class Baseline(BaseGrounder):
    """A subclass implements `read`. `Grounder` describes the other arguments.

    Args:
        mask_from: A checkpoint of ours, such as `oacbm_mm::adeparts`. Its object mask then takes
            the place of the segmentor's `background_threshold`, and changes nothing else.
    """

    def __init__(self, mask_from: PathLike | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self._lender: tuple[Any, tuple[int, ...]] | None = None  # Torch does not register a tuple.
        if mask_from is not None:
            cached = shared["backbone"].get("cache", False)
            model, about = load_model(model_path(mask_from), cache=cached)
            if model.grounder.mask_head is None:
                raise UserError(f"mask_from is {mask_from}, which has no mask head. Name another.")
            self._lender = model.grounder, tuple(about["preprocessing"]["size"][::-1])

    def read(self, encoded: Encoded, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """(B, K, h, w) logits over the concepts, and (B, K) scores."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Grounding:
        found = super().forward(inputs)
        if self._lender is None:
            return found
        ours, size = self._lender[0].to(inputs.device), self._lender[1]
        encoded = ours.encode(resize(inputs, size))
        return replace(found, mask_logits=ours.mask_logits(encoded, ours.vocabulary(self.tree)))

    def ground(self, encoded: Encoded, tree: ConceptTree) -> Grounding:
        vocabulary = self.vocabulary(tree)
        logits, scores = self.read(encoded, vocabulary)
        logits = logits.float() if self.training else resize(logits.float(), _MAP_SIZE)
        log_shares = logits.log_softmax(dim=1)
        return Grounding(
            *(encoded, vocabulary, torch.arange(logits.shape[1], device=logits.device)),
            logits=logits,
            log_shares=log_shares,
            mask_logits=None,
            mask=torch.ones_like(logits[:, :1]),
            maps=log_shares.exp(),
            presence=scores,
            attribute_logits=None,
            learned_attributes=False,
            patch_scores=scores,
            cls_scores=scores,
        )
