"""Distilling a language model into a text tower's space."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.logging import print_log
from torch import Tensor

from oacbm_mm.io.cache import TensorCache, digest
from oacbm_mm.layers.ridge import Ridge
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder, one_rank_at_a_time

_PENALTIES = (0.1, 0.3, 1.0)


class Alignment(Fitted):
    """A linear map from a student's embeddings to its teacher's, fitted by ridge regression.

    `meta` holds the number of `phrases`, and as `cosine` how near the map comes to a phrase that
    is left out, measured about the teacher's mean.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__("weight", "bias")

    def forward(self, raw: Tensor) -> Tensor:
        with torch.autocast(raw.device.type, enabled=False):  # Its terms nearly cancel.
            return F.linear(raw.float(), self.weight, self.bias)

    def fit(self, student: ConceptEncoder, teacher: ConceptEncoder, phrases: Sequence[str]) -> None:
        """Fit the map, or take it from the disk cache."""
        cache = TensorCache(f"alignment-v1 {student.fingerprint} {teacher.fingerprint}")

        def compute(_: list[int]) -> dict[str, Tensor]:
            print_log(f"Aligning the language model on {len(phrases):,} phrases, once.", "current")
            ensembles = [(phrase,) for phrase in teacher.within_limit(phrases)]
            pair = student.encode_ensembles(ensembles), teacher.encode_ensembles(ensembles)
            return {name: x[None] for name, x in _regress(*pair).items()}

        with one_rank_at_a_time(cache), torch.autocast("cpu", enabled=False):
            fitted = {name: x[0] for name, x in cache.fetch([digest(*phrases)], compute).items()}
        self.store({"phrases": len(phrases), "cosine": fitted.pop("cosine").item()}, **fitted)


def _regress(inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Fit with the penalty that does best on left-out examples."""
    mean, ridges = targets.mean(dim=0), [Ridge(inputs, p, relative=True) for p in _PENALTIES]
    predictions = (ridge.leave_one_out(targets) for ridge in ridges)
    cosines = torch.stack(
        [F.cosine_similarity(predicted - mean, targets - mean).mean() for predicted in predictions]
    )
    return {**ridges[int(cosines.argmax())].fit(targets)._asdict(), "cosine": cosines.max()}
