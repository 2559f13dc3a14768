"""Baselines whose head is fitted at once on the scores of all training photos."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor

from oacbm_mm.errors import UserError
from oacbm_mm.experiments.baselines.dense import CLIPBaseline
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.classifiers import Linear, cross_validated
from oacbm_mm.layers.state import JsonBuffer
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.vocabulary import Vocabulary

Fit = Callable[[Tensor, Tensor], Linear]


class FittedBaseline(CLIPBaseline):
    """Trained by `FittingLoop`. Cross-validation chooses among a subclass's poolings and heads.

    Scores are stretched so that the 5th and 95th percentile of training lie at 0 and 1. The head
    makes up for that, so it changes no class; it lets the audit correct and delete concepts.
    """

    def __init__(self, **shared: Any) -> None:
        super().__init__(**shared)
        self.fitted = JsonBuffer({"pooling": 0, "ranges": {}})

    def poolings(
        self, features: ImageFeatures, vocabulary: Vocabulary, maps: Tensor
    ) -> Sequence[Tensor]:
        """The (B, K) raw scores under each way to read them."""
        raise NotImplementedError

    def heads(self, scores: Tensor, labels: Tensor, vocabulary: Vocabulary) -> Mapping[str, Fit]:
        """Each way to fit a head, by a description of its settings."""
        raise NotImplementedError

    def scores(self, features: ImageFeatures, vocabulary: Vocabulary, maps: Tensor) -> Tensor:
        ranges, pooling = self.fitted.value["ranges"], self.fitted.value["pooling"]
        own = [ranges.get(concept.name, (0.0, 1.0)) for concept in vocabulary.tree.concepts]
        low, span = torch.tensor(own, device=maps.device).T
        return (self.poolings(features, vocabulary, maps)[pooling] - low) / span

    def pixels(self, photos: Iterable[Tensor]) -> Tensor:
        return torch.stack(list(photos)).to(self.text.embeddings.device).float()

    @torch.no_grad()
    def fit(self, loader: Any, head: ConceptBottleneckHead | None) -> None:
        if head is None:
            return
        vocabulary = self.vocabulary(self.tree.seen())
        scores, labels = self._gather(loader, vocabulary)
        fits = {
            (pooling, name): fit
            for pooling, some in enumerate(scores)
            for name, fit in self.heads(some, labels, vocabulary).items()
        }

        def right(key: tuple[int, str], held: Tensor) -> Tensor:
            some = scores[key[0]]
            return fits[key](some[~held], labels[~held]).predict(some[held]) == labels[held]

        pooling, name = cross_validated(list(fits), labels, right)
        linear = fits[pooling, name](scores[pooling], labels)
        low, high = scores[pooling].quantile(torch.tensor([0.05, 0.95]), dim=0)
        span = (high - low).clamp(min=1e-6)
        head.layer.assign(*linear.before(-low / span, 1 / span))
        names = (concept.name for concept in vocabulary.tree.concepts)
        ranges = dict(zip(names, torch.stack([low, span], dim=1).tolist(), strict=True))
        self.fitted.set({"pooling": pooling, "ranges": ranges})
        used = (linear.weight != 0).sum(dim=1).float().mean()
        print_log(f"Chose pooling {pooling}, {name}: {used:.0f} concepts a class.", "current")

    def _gather(self, loader: Any, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
        """(poolings, N, K) scores, and (N,) labels among the seen objects."""
        if not vocabulary.tree.objects:
            raise UserError(f"{self.tree.source} names no object to classify. Set model.head=None.")
        scores, labels = [], []
        for batch in progress(loader, "Scoring the training photos", " batches"):
            features = self.encode(self.pixels(batch["inputs"]))
            maps = self.similarity(features, vocabulary.concepts)
            scores.append(
                torch.stack(list(self.poolings(features, vocabulary, maps))).float().cpu()
            )
            labels += [int(sample.gt_label) for sample in batch["data_samples"]]
        among_seen = (~self.tree.unseen_objects).cumsum() - 1
        return torch.cat(scores, dim=1), torch.as_tensor(among_seen[labels])
