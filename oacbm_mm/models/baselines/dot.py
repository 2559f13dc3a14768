"""DOT-CBM (Xie et al. 2025)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.losses import weighted_bce
from oacbm_mm.layers.transport import overlap, saliency, sinkhorn
from oacbm_mm.models.baselines.base import Baseline
from oacbm_mm.models.losses.grounding_loss import attribute_targets
from oacbm_mm.models.text_encoders.text_bank import Vocabulary
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import Encoded, Grounding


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

    def _tables(self, tree: ConceptTree) -> tuple[Tensor, ...]:
        """The concepts' prior, from how many objects own each; and the seen concepts' text."""
        owners = torch.as_tensor(tree.ownership.sum(axis=0) + 1.0).float()
        seen = (self.trained_tree or tree).seen()
        return owners / owners.sum(), self.text.add(seen)[: len(seen.concepts)]

    def encode(self, inputs: Tensor) -> Encoded:
        encoded = super().encode(inputs)
        features = F.dropout2d(encoded.frozen, self.dropout, self.training).movedim(1, -1)
        adapted = F.normalize(self.patch_adapter(features), dim=-1)
        return replace(encoded, guidance=adapted.movedim(-1, 1))

    def vocabulary(self, tree: ConceptTree) -> Vocabulary:
        vocabulary, rows = super().vocabulary(tree), self._lookup(tree)[2]
        seen = F.normalize(self.text.encoder(self.text.embeddings[rows]), dim=-1)
        # Concepts' texts are nearly parallel, so the adapter gets only what sets them apart.
        text = F.layer_norm(vocabulary.concepts - seen.mean(dim=0), seen.shape[1:])
        return replace(vocabulary, concepts=F.normalize(self.text_adapter(text), dim=-1))

    def read(self, encoded: Encoded, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        cosines = (encoded.guidance.flatten(2).mT @ vocabulary.concepts.T).float()
        salient, prior = (
            saliency(encoded.towers.guidance, self.focus),
            self._lookup(vocabulary.tree),
        )
        with torch.autocast(cosines.device.type, enabled=False):
            shares = sinkhorn(1 - cosines, salient, prior[1], self.entropy, steps=10) / prior[1]
        activation = self.log_gain.exp() * ((shares * cosines).sum(dim=1) - self.offset)
        logits = (shares + 1e-12).log().mT + self.context * F.logsigmoid(activation)[..., None]
        return self.scale * logits.unflatten(-1, encoded.guidance.shape[-2:]), activation.sigmoid()

    def ground(self, encoded: Encoded, tree: ConceptTree) -> Grounding:
        """The maps fade with the saliency, as the plan does."""
        found, guidance = super().ground(encoded, tree), encoded.towers.guidance
        salient = saliency(guidance, self.focus).unflatten(1, (1, *guidance.shape[-2:]))
        mask = F.interpolate(salient, found.maps.shape[-2:], mode="bilinear")
        mask = mask / mask.amax(dim=(2, 3), keepdim=True)
        return replace(found, mask=mask, maps=found.maps * mask)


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
        self, found: Grounding, samples: Sequence[Any], tree: ConceptTree
    ) -> dict[str, Tensor]:
        targets = attribute_targets(found, samples, tree)
        what = weighted_bce(found.patch_scores.logit(1e-6), targets.clamp(min=0), targets >= 0)
        return {
            "loss_what": self.what * what,
            "loss_patches": self.patches * overlap(found.encoded.guidance.flatten(2).mT),
            "loss_concepts": self.concepts * overlap(found.vocabulary.concepts),
        }


def _adapter(in_channels: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_channels, width), nn.GELU(), nn.Linear(width, width))
