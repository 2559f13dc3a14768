"""Groundings made of given numbers, so that what follows from one can be worked out on paper."""

import torch

from oacbm_mm.structures.features import ImageFeatures, TowerFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, Objects, PartMaps
from oacbm_mm.structures.vocabulary import Vocabulary


def directions(*degrees):
    """(N, 2) unit vectors. The cosine of two is that of the angle between them."""
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def features(patches, pooled=None):
    """(B, D, h, w) patches, as both towers' features and as the adapter's."""
    pooled = patches.mean(dim=(2, 3)) if pooled is None else pooled
    pixels = torch.zeros(len(patches), 3, *patches.shape[2:])
    return ImageFeatures(pixels, TowerFeatures(patches, patches, pooled), patches, patches)


def grounding(tree, probs, joint=False, presence=None, text=None, **stages):
    """A grounding whose maps are (N, Q + 1, H, W) `probs`, less the last: "anything else".

    `text` is the embeddings of the concepts, parts and objects. `stages` replace whole stages.
    """
    text = text or [
        torch.zeros(len(names), 2) for names in (tree.concepts, tree.parts, tree.objects)
    ]
    vocabulary, logits, maps = Vocabulary(tree, *text), probs.log().requires_grad_(), probs[:, :-1]
    queries = vocabulary.concept_queries() if joint else vocabulary.part_queries()
    presence = torch.ones(maps.shape[:2]) if presence is None else torch.tensor(presence)
    each = torch.arange(maps.shape[1])
    parts = PartMaps(queries, logits, logits[:, :-1], maps, presence, each, each >= 0)
    scores = presence[:, parts.concept_to_map]
    defaults = dict(
        features=features(torch.ones_like(probs[:, :2])),
        objects=Objects(torch.ones_like(probs[:, :1])),
        scores=ConceptScores(scores, scores),
    )
    return Grounding(vocabulary=vocabulary, parts=parts, **(defaults | stages))


def found(masks):
    """The objects of a mask head that gave these (N, 1, H, W) probabilities."""
    return Objects(masks, masks.logit().requires_grad_())
