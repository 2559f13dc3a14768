"""OA-CBM as an mmpretrain classifier."""

from typing import Any

from mmpretrain.models import BaseClassifier
from mmpretrain.structures import DataSample
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import Grounding


@register("MODELS")
class OACBMClassifier(ConceptModel, BaseClassifier):
    """Classifies from concept scores. `ConceptModel` lists the arguments.

    `predict` adds `pred_score`, `pred_label`, `concept_scores` and `pred_points`.
    """

    def _forward(self, inputs: Tensor, data_samples: Any = None) -> Tensor:
        """(B, O) class logits."""
        if self.head is None:
            raise UserError("OACBMClassifier has no head. Set model.head in the config.")
        return self.head(self.extract_feat(inputs))

    def postprocess_result(
        self, grounding: Grounding, data_samples: Any = None
    ) -> list[DataSample]:
        samples = list(data_samples or (DataSample() for _ in range(len(grounding))))
        self.add_class_and_points(grounding, samples)
        return samples
