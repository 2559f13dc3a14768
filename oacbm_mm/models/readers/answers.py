"""What a person's yes and no add to a reader, be they a few clicks or a table of findings."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.platt import stacked_logistic
from oacbm_mm.layers.ridge import Ridge
from oacbm_mm.layers.state import Fitted
from oacbm_mm.structures.examples import MANY_ANSWERS, PartFeatures

Keys = Sequence[tuple[str, str]]

_FEW_PENALTY = 0.3
PENALTIES = (0.1, 0.4, 1.5, 6.0, 25.0)  # Relative to the features' variance.


class AnswerCorrection(Fitted):
    """Moves a probability towards the answers that were given for parts that look alike.

    It is a ridge regression on the features under the part's map. From a few answers it learns the
    reader's errors, and is added. From `MANY_ANSWERS` it learns the answers themselves, and a
    logistic regression weighs it against the reader. `meta` holds the T keys.
    """

    centre: Tensor  # (T, D)
    weight: Tensor  # (T, D)
    link: Tensor  # (T, 3) that regression's two weights and its bias, or zeros.

    def __init__(self) -> None:
        super().__init__("centre", "weight", "link")

    def forward(self, probabilities: Tensor, parts: PartFeatures, keys: Keys) -> Tensor:
        """Correct (N, K) probabilities, whose K `keys` may repeat."""
        known = [tuple(key) for key in self.meta.value or ()]
        if not (answered := [k for k, key in enumerate(keys) if key in known]):
            return probabilities
        rows = positions((keys[k] for k in answered), known)
        features = parts.features[:, parts.map_of[answered]] - self.centre[rows]
        detected = (F.normalize(features, dim=-1) * self.weight[rows]).sum(dim=-1)
        corrected = _joined(detected, probabilities[:, answered], self.link[rows])
        return probabilities.index_copy(
            1, torch.tensor(answered, device=corrected.device), corrected
        )

    def fit(
        self,
        probabilities: Tensor,
        parts: PartFeatures,
        keys: Keys,
        answers: Tensor,
        groups: Tensor,
        facets: Tensor | None = None,
        penalties: Sequence[float] = PENALTIES,
    ) -> Tensor:
        """Learn from (N, K) answers of 1 and 0, where -1 is none.

        Args:
            groups: (N,) photos that are left out together.
            facets: (K,) as `ConceptTree.exclusive_groups`.
            penalties: Those to choose from, for a concept with many answers.

        Returns:
            The (N, K) corrected probabilities, each without the answers of its group.
        """
        self.clear()
        given = answers >= 0
        if not len(answered := given.any(dim=0).nonzero()[:, 0]):
            return probabilities
        many, centres = given.sum(dim=0) >= MANY_ANSWERS, parts.features.mean(dim=0)[parts.map_of]
        weights, detected = torch.zeros_like(centres), torch.zeros_like(probabilities)
        # Concepts of one part that were answered on the same photos share their regression.
        kinds = torch.cat([parts.map_of[None], given])[:, answered].unique(False, True, dim=1)[1]
        for same in (answered[kinds == kind] for kind in kinds.unique()):
            first = same[0]
            inputs = F.normalize(parts.features[:, parts.map_of[first]] - centres[first])
            wanted = (answers if many[first] else answers - probabilities)[:, same]
            rows = given[:, first]
            regress = partial(_detect, penalties) if many[first] else _correct
            weights[same], held_out = regress(inputs[rows], wanted[rows], groups[rows])
            detected[:, same] = (inputs @ weights[same].T).index_put((rows,), held_out)
        link = torch.zeros(len(keys), 3)
        if many.any():
            cues = torch.stack([detected, probabilities], dim=-1)[:, many]
            link[many] = stacked_logistic(
                cues, answers[:, many], None if facets is None else facets[many]
            )
        buffers = dict(centre=centres[answered], weight=weights[answered], link=link[answered])
        self.store([keys[k] for k in answered], **buffers)
        return _joined(detected, probabilities, link)


def _joined(detected: Tensor, probabilities: Tensor, link: Tensor) -> Tensor:
    logits = link[:, 0] * detected + link[:, 1] * probabilities + link[:, 2]
    return logits.sigmoid().where(link[:, 0] > 0, probabilities + detected)


def _correct(inputs: Tensor, errors: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Regress (n, K) errors. Returns the (K, D) weights and the leave-one-out predictions."""
    ridge = Ridge(inputs, _FEW_PENALTY / len(errors), intercept=False)
    return ridge.fit(errors).weight, ridge.leave_one_out(errors, groups)


def _detect(
    penalties: Sequence[float], inputs: Tensor, answers: Tensor, groups: Tensor
) -> tuple[Tensor, Tensor]:
    """Likewise for answers, less their mean, each column under the penalty that predicts it best.

    The mean is that of all photos. One that left a photo out would speak against its answer.
    """
    answers, fits = answers - answers.mean(dim=0), []
    for penalty in penalties:
        ridge = Ridge(inputs, penalty, relative=True, intercept=False)
        fits.append((ridge.fit(answers).weight, ridge.leave_one_out(answers, groups).T))
    weights, held_out = map(torch.stack, zip(*fits, strict=True))
    # By correlation, since the logistic regression undoes any shrinkage.
    best = F.cosine_similarity(held_out, answers.T, dim=-1).argmax(dim=0)
    columns = torch.arange(len(best))
    return weights[best, columns], held_out[best, columns].T
