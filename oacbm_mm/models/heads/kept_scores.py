"""The scores of some training photos, which a head keeps in order to place new classes."""

import torch
from torch import Tensor

from oacbm_mm.layers.classifiers import even_sample
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.heads.transfer import TreeMatch
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import ConceptScores

MAX_KEPT = 2000


class KeptScores(Fitted):
    """(n, K) scores under each readout, and the photos' classes. No pixel or feature is kept."""

    patch: Tensor
    cls: Tensor

    def __init__(self) -> None:
        super().__init__("patch", "cls")

    def under(self, readout: str) -> tuple[Tensor, Tensor] | None:
        """The (n, K) scores and (n,) classes on the CPU, if any are kept."""
        if not self.meta.value:
            return None
        scores = ConceptScores(self.patch.cpu(), self.cls.cpu())
        return scores.under(readout), torch.tensor(self.meta.value)

    def fit(self, examples: Examples) -> None:
        rows = even_sample(examples.labels, MAX_KEPT)
        scores, labels = examples.scores, examples.labels[rows].tolist()
        self.store(labels, patch=scores.patch[rows], cls=scores.cls[rows])

    def adopt(self, match: TreeMatch, photos: Examples | None) -> None:
        """Follow an edit of the tree, and take in the photos of its new classes."""
        renumbered = dict(zip(match.rows.tolist(), match.labels, strict=True))
        rows = [n for n, label in enumerate(self.meta.value) if label in renumbered]
        labels = [renumbered[self.meta.value[n]] for n in rows]
        kept = {
            name: match.carried(getattr(self, name).cpu()[rows], 0) for name in ("patch", "cls")
        }
        if photos is not None:
            labels += photos.labels.tolist()
            kept = {name: torch.cat([kept[name], photos.scores.under(name)]) for name in kept}
        self.store(labels, **kept)
