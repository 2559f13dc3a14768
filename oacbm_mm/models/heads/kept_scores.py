"""The scores of some training photos, which a head keeps for edits and for other layers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.layers.classifiers import even_sample
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.heads.transfer import TreeMatch
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import ConceptScores

_LEAST_KEPT, _KEPT_OF_A_CLASS = 2000, 30  # From 10 of each, a head of 200 birds loses 5 points.


class KeptScores(Fitted):
    """(n, K) out-of-fold scores. `meta` holds each photo's class and group. No pixel is kept."""

    patch: Tensor
    cls: Tensor
    answers: Tensor  # (n, K) as in `Examples`, or empty if there are none.

    def __init__(self) -> None:
        super().__init__("patch", "cls", "answers")

    @property
    def examples(self) -> Examples | None:
        """The photos on the CPU, with no features, if any are kept."""
        if not self.meta.value:
            return None
        scores, (labels, groups) = self.patch.cpu(), torch.tensor(self.meta.value).T
        answers = self.answers.cpu() if self.answers.numel() else None
        return Examples(
            ConceptScores(scores, self.cls.cpu()), scores[:, :0], labels, groups, answers
        )

    def under(self, readout: str) -> tuple[Tensor, Tensor] | None:
        """The (n, K) scores and (n,) classes on the CPU, if any are kept."""
        kept = self.examples
        return None if kept is None else (kept.scores.under(readout), kept.labels)

    def fit(self, examples: Examples) -> None:
        classes = len(examples.labels.unique())
        rows = even_sample(examples.labels, max(_LEAST_KEPT, _KEPT_OF_A_CLASS * classes))
        groups = rows if examples.groups is None else examples.groups[rows]
        meta = torch.stack([examples.labels[rows], groups], dim=1).tolist()
        kept, answers = examples[rows], torch.empty(0)
        if kept.answers is not None and (kept.answers >= 0).any():
            answers = kept.answers
        self.store(meta, patch=kept.scores.patch, cls=kept.scores.cls, answers=answers)

    def adopt(self, match: TreeMatch, photos: Examples | None) -> None:
        """Follow an edit of the tree, and take in the photos of its new classes."""
        renumbered, old = dict(zip(match.rows.tolist(), match.labels, strict=True)), self.meta.value
        rows = [n for n, (label, _) in enumerate(old) if label in renumbered]
        meta = [[renumbered[old[n][0]], old[n][1]] for n in rows]
        kept = {
            name: match.carried(getattr(self, name).cpu()[rows], 0) for name in ("patch", "cls")
        }
        if photos is not None:
            start = max((group for _, group in old), default=0) + 1
            meta += [[label, group] for group, label in enumerate(photos.labels.tolist(), start)]
            kept = {name: torch.cat([kept[name], photos.scores.under(name)]) for name in kept}
        if self.answers.numel():
            answers = match.carried(self.answers.cpu()[rows], -1)
            kept["answers"] = F.pad(answers, (0, 0, 0, len(meta) - len(rows)), value=-1)
        self.store(meta, **kept)
