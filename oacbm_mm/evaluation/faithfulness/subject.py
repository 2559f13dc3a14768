"""What the checks may ask of a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.io.cache import TensorCache, digest, tensor_key
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.models.backbones.tower import PretrainedTower
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.structures.grounding import Grounding
from oacbm_mm.structures.rule import DecisionRule


class Reading(NamedTuple):
    """A model's answers for B photos.

    Attributes:
        scores: (B, K) the concepts' scores.
        random: (B, K) random directions in the features that each score is read from.
        logits: (B, O) -inf for an object that the head was not trained on.
        activation: (B, h, w) the sum of the maps that are shown.
    """

    scores: Tensor
    random: Tensor
    logits: Tensor
    activation: Tensor


class Subject(Protocol):
    """A model under audit.

    Attributes:
        rule: The rule that its explanations follow.
        weight: (O, K) the rule's weights, with a row for every object of the tree.
    """

    tree: ConceptTree
    rule: DecisionRule
    weight: Tensor

    def read(self, photos: Sequence[Tensor], edited: bool = False) -> Reading: ...


class ModelSubject:
    """Any `ConceptModel`. Its readings are cached, so an audit that was killed loses no work.

    Args:
        settings: All besides the weights that the readings depend on, such as the config's text.
    """

    def __init__(self, model: ConceptModel, settings: str, seed: int = 0) -> None:
        self.model, self.tree, self.seed = model.eval(), model.tree, seed
        self.device = model.grounder.text.embeddings.device
        self.head = (model.head or ConceptBottleneckHead()).to(self.device).eval()
        self.rule = rule = self.head.rule(self.tree)
        self.weight = torch.zeros(self.tree.ownership.shape)
        self.weight[list(rule.labels)] = torch.from_numpy(rule.weight).float()
        weights = map(tensor_key, model.state_dict().values())
        self.cache = TensorCache(digest("audit", settings, f"{seed} {self.tree.rows}", *weights))

    def read(self, photos: Sequence[Tensor], edited: bool = False) -> Reading:
        """The towers' features of `edited` photos are large and never reused, so not kept."""

        def compute(rows: list[int]) -> dict[str, Tensor]:
            batch = torch.stack([photos[row] for row in rows]).to(self.device)
            with torch.no_grad(), _caching(self.model, not edited):
                grounding = self.model.extract_feat(batch)
                scores, maps = grounding.scores.under(self.head.readout), grounding.parts.maps
                answers = scores, self._random(grounding), self.head(grounding), maps.sum(dim=1)
            return Reading(*(one.float() for one in answers))._asdict()

        return Reading(**self.cache.fetch([tensor_key(photo) for photo in photos], compute))

    def _random(self, grounding: Grounding) -> Tensor:
        photos, parts = grounding.features, grounding.parts
        if self.head.readout == "cls":
            features = F.normalize(photos.towers.pooled, dim=-1)[:, None]
        else:
            features = pool_features(photos.frozen, parts.maps)[:, parts.concept_to_map]
        generator = torch.Generator().manual_seed(self.seed)
        directions = torch.randn(len(self.tree.concepts), features.shape[-1], generator=generator)
        return (features * directions.to(features)).sum(dim=-1)


@contextmanager
def _caching(model: nn.Module, wanted: bool) -> Iterator[None]:
    towers = [] if wanted else [m for m in model.modules() if isinstance(m, PretrainedTower)]
    caches = [tower.cache for tower in towers]
    for tower in towers:
        tower.cache = None
    try:
        yield
    finally:
        for tower, cache in zip(towers, caches, strict=True):
            tower.cache = cache
