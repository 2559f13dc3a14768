"""The paper's reader: one map a concept."""

from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.losses import attribute_bce
from oacbm_mm.models.readers.base import BaseReader, at_most_one, cls_scores
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary


@register("MODELS")
class JointReader(BaseReader):
    """Asks the neck for each "part: attribute" as a whole. A score is that map, pooled."""

    def queries(self, vocabulary: Vocabulary) -> Queries:
        return vocabulary.concept_queries()

    def forward(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> ConceptScores:
        patch = at_most_one(parts.presence, vocabulary.tree)
        return ConceptScores(patch, cls_scores(features.towers.pooled, vocabulary))

    def untrained(self, tree: ConceptTree, trained: TrainedTree) -> dict[str, list[str]]:
        queries = set(trained.value["queries"])
        return {"concepts": [c.name for c in tree.concepts if c.name not in queries]}

    def loss(
        self, grounding: Grounding, targets: Tensor, labelled: bool, visible: Tensor | None
    ) -> Tensor | None:
        """Without attribute labels, the masks teach the concepts."""
        scores = grounding.scores.patch
        if not (labelled and scores.requires_grad):
            return None
        return attribute_bce(scores.logit(1e-4), targets, 1 if visible is None else visible)
