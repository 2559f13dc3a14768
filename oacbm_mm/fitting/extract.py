"""All that fitting needs of a photo, from one grounding of it."""

from dataclasses import dataclass

from torch import Tensor

from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.heads.familiarity import Familiarity
from oacbm_mm.structures.examples import PartFeatures
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores
from oacbm_mm.structures.rows import Rows


@dataclass(frozen=True, eq=False)
class Extracted(Rows):
    """N objects, on the CPU.

    Attributes:
        scores: (N, K) under the reader as it was then.
        presence: (N, K) of each concept's map.
        parts: What the reader is fitted on, if that was asked for.
        object_features: (N, D + G) the mean frozen feature inside the object mask.
        context_features: (N, D) from `ObjectContext.features`.
        familiarity_features: (N, D + G) from `Familiarity.features`.
    """

    scores: ConceptScores
    presence: Tensor
    parts: PartFeatures | None
    object_features: Tensor
    context_features: Tensor
    familiarity_features: Tensor


def extract(model: ConceptModel, features: ImageFeatures, for_reader: bool = False) -> Extracted:
    """Ground a batch on the tree's seen rows, and pool what is needed of it."""
    grounder = model.grounder
    grounding = grounder.ground(features, model.tree.seen())
    return Extracted(
        grounding.scores,
        grounding.parts.presence[:, grounding.parts.concept_to_map],
        grounder.reader.extract(features, grounding.parts, colours=True) if for_reader else None,
        pool_features(features.frozen.float(), grounding.objects.masks)[:, 0],
        model.context.features(features, grounding.objects),
        Familiarity().features(grounding),
    ).cpu()
