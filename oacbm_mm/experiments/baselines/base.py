"""What the baselines share: one map and one score a concept, and no object mask of their own."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.blocks import resize
from oacbm_mm.models.base_grounder import BaseGrounder
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.readers.joint import JointReader
from oacbm_mm.shipped import model_path
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Objects, PartMaps
from oacbm_mm.structures.vocabulary import Vocabulary

MAP_SIZE = (56, 56)


class Baseline(BaseGrounder):
    """A subclass implements `read`. `Grounder` describes the other arguments.

    Args:
        mask_from: A checkpoint of ours, such as `oacbm_mm::adeparts`. Its object mask then takes
            the place of the segmentor's `background_threshold`, and changes nothing else.
    """

    def __init__(self, mask_from: PathLike | None = None, **shared: Any) -> None:
        super().__init__(**shared)
        self.attributes = JointReader(self.frozen_channels)
        self._lender: tuple[Any, tuple[int, ...]] | None = None  # Torch does not register a tuple.
        if mask_from is not None:
            cached = shared["backbone"].get("cache", False)
            model, about = load_model(model_path(mask_from), cache=cached)
            if model.grounder.mask_head is None:
                raise UserError(f"mask_from is {mask_from}, which has no mask head. Name another.")
            self._lender = model.grounder, tuple(about["preprocessing"]["size"][::-1])

    def read(self, features: ImageFeatures, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """(B, K, h, w) logits over the concepts, and (B, K) scores."""
        raise NotImplementedError

    def find_objects(self, features: ImageFeatures, vocabulary: Vocabulary) -> Objects:
        whole = Objects.whole_photos(features)
        if self._lender is None or self.training:
            return whole
        ours, size = self._lender[0].to(features.pixels.device), self._lender[1]
        features = ours.encode(resize(features.pixels, size))
        lent = ours.find_objects(features, ours.vocabulary(vocabulary.tree))
        return replace(whole, mask_logits=lent.mask_logits)

    def map_and_score(
        self, features: ImageFeatures, vocabulary: Vocabulary, objects: Objects
    ) -> tuple[PartMaps, ConceptScores]:
        logits, scores = self.read(features, vocabulary)
        logits = logits.float() if self.training else resize(logits.float(), MAP_SIZE)
        log_probs, own = logits.log_softmax(dim=1), torch.arange(logits.shape[1]).to(logits.device)
        maps = log_probs.exp() * resize(objects.masks, logits.shape[-2:])
        queries = self.reader.queries(vocabulary)
        parts = PartMaps(queries, logits, log_probs, maps, scores, own, own >= 0)
        return parts, ConceptScores(scores, scores)
