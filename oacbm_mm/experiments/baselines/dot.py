"""DOT-CBM (Xie et al. 2025)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.experiments.baselines.base import MAP_SIZE, Baseline
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.losses import attribute_bce
from oacbm_mm.layers.transport import overlap, saliency, sinkhorn
from oacbm_mm.models.losses.grounding_loss import attribute_targets
from oacbm_mm.models.readers.base import BaseReader
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Grounding, Objects
from oacbm_mm.structures.vocabulary import Vocabulary


@register("MODELS")
class DOTCBM(Baseline):
    """Transports adapted patches to adapted concepts. A score is the cosine under the plan.

    Args:
        width: The adapters' output.
        entropy: Sinkhorn's regularisation. The lower, the fewer patches a concept takes.
        focus: How sharply the patches' prior follows their saliency. 0 for a uniform one.
        dropout: The share of the frozen channels dropped in training.
        scale: The inverse temperature of the maps. It changes no score.
        context: How far a concept's score raises its map. It changes no score either.
    """

    def __init__(
        self,
        width: int = 256,
        entropy: float = 0.1,
        focus: float = 1.5,
        dropout: float = 0.2,
        scale: float = 1.0,
        context: float = 1.0,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.entropy, self.focus, self.dropout = entropy, focus, dropout
        self.scale, self.context = scale, context
        self.patch_adapter = _adapter(self.frozen_channels, width)
        self.text_adapter = _adapter(self.backbone.patch_channels, width)
        self.log_gain = nn.Parameter(torch.tensor(20.0).log())
        self.offset = nn.Parameter(torch.tensor(0.15))

    def encode(self, inputs: Tensor) -> ImageFeatures:
        features = super().encode(inputs)
        patches = F.dropout2d(features.frozen, self.dropout, self.training).movedim(1, -1)
        adapted = F.normalize(self.patch_adapter(patches), dim=-1)
        return replace(features, adapted=adapted.movedim(-1, 1))

    def vocabulary(self, tree: ConceptTree) -> Vocabulary:
        seen = self.text((self.trained_tree or tree).seen()).concepts
        vocabulary = self.text(tree)
        # Concepts' texts are nearly parallel, so the adapter gets only what sets them apart.
        text = F.layer_norm(vocabulary.concepts - seen.mean(dim=0), seen.shape[1:])
        return replace(vocabulary, concepts=F.normalize(self.text_adapter(text), dim=-1))

    def read(self, features: ImageFeatures, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        cosines = (features.adapted.flatten(2).mT @ vocabulary.concepts.T).float()
        salient = saliency(features.towers.guidance, self.focus)
        owners = cosines.new_tensor(vocabulary.tree.ownership.sum(axis=0) + 1)
        prior = owners / owners.sum()
        with torch.autocast(cosines.device.type, enabled=False):
            shares = sinkhorn(1 - cosines, salient, prior, self.entropy, steps=10) / prior
        activation = self.log_gain.exp() * ((shares * cosines).sum(dim=1) - self.offset)
        logits = (shares + 1e-12).log().mT + self.context * F.logsigmoid(activation)[..., None]
        return self.scale * logits.unflatten(-1, features.adapted.shape[-2:]), activation.sigmoid()

    def find_objects(self, features: ImageFeatures, vocabulary: Vocabulary) -> Objects:
        """Let the maps fade with the saliency, as the plan does."""
        guidance = features.towers.guidance
        masks = saliency(guidance, self.focus).unflatten(1, (1, *guidance.shape[-2:]))
        masks = masks if self.training else resize(masks, MAP_SIZE)
        masks = masks / masks.amax(dim=(2, 3), keepdim=True)
        return replace(super().find_objects(features, vocabulary), masks=masks)


@register("MODELS")
class DOTLoss(nn.Module):
    """Attribute labels teach the scores, and both sides' vectors are pushed apart.

    Args:
        what: The weight of the loss on attributes: each photo's, or else its class's.
        patches: The weight of the patches' orthogonality; `concepts` likewise.
    """

    def __init__(self, what: float = 10.0, patches: float = 1.0, concepts: float = 1.0) -> None:
        super().__init__()
        self.what, self.patches, self.concepts = what, patches, concepts

    def forward(
        self, grounding: Grounding, samples: Sequence[Any], tree: ConceptTree, reader: BaseReader
    ) -> dict[str, Tensor]:
        targets = attribute_targets(samples, tree).to(grounding.scores.patch.device)
        what = attribute_bce(grounding.scores.patch.logit(1e-6), targets)
        return {
            "loss_what": self.what * what,
            "loss_patches": self.patches * overlap(grounding.features.adapted.flatten(2).mT),
            "loss_concepts": self.concepts * overlap(grounding.vocabulary.concepts),
        }


def _adapter(in_channels: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_channels, width), nn.GELU(), nn.Linear(width, width))
