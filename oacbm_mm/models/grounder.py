"""The part of OA-CBM that the segmentor and the classifier share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from numpy.typing import ArrayLike
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.adapter import FeatureAdapter
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.pooling import pool_features, softmax_pool
from oacbm_mm.models.base_grounder import BaseGrounder, Config
from oacbm_mm.models.text_encoders.text_bank import Vocabulary
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import Encoded, Grounding, patch_scores

# Turns a difference of cosines into the logit of a concept that has no trained detector.
ZERO_SHOT_SCALE = 50.0
ABSENT = -1e4


@register("MODELS")
class Grounder(BaseGrounder):
    """Photos and a concept tree to a map and a score for each concept, by OA-CBM's method.

    Args:
        backbone: `CLIPBackbone`, or a stock one inside `ProjectedBackbone`.
        concept_encoder: `TowerTextEncoder` or `LlamaConceptEncoder`.
        neck: `CostAggregationNeck`.
        mask_head: `HCMaskHead`. With None, the whole photo is the object.
        adapter: The arguments of a `FeatureAdapter`. With None, the neck and the mask head read
            the towers' features as they are.
        attributes: `AttributeReader`. With None, attributes are read zero-shot.
        exclusive: Whether a pixel belongs to one part only, as in masks. Keypoints lie too close.
        query_dropout: How often training hides a query, and equally how often it treats one as
            new. That teaches the neck vocabularies other than the one it is trained on.
        frozen: Train nothing here but `attributes`.
        prompts: Text templates; see `TextBank`.
        keep_parts: Under a vocabulary of over twice as many parts, and more than training had,
            predictions map only this many parts a photo. None to map them all.
    """

    def __init__(
        self,
        backbone: Config,
        concept_encoder: Config,
        neck: Config,
        mask_head: Config | None = None,
        adapter: Config | None = None,
        attributes: Config | None = None,
        exclusive: bool = True,
        query_dropout: float = 0.0,
        frozen: bool = False,
        prompts: Mapping[str, Sequence[str]] | None = None,
        keep_parts: int | None = 48,
    ) -> None:
        super().__init__(backbone, concept_encoder, prompts)
        self.exclusive, self.query_dropout, self.frozen = exclusive, query_dropout, frozen
        self.keep_parts = keep_parts
        text, both = self.text.encoder.out_channels, self.frozen_channels
        self.adapter = None if adapter is None else FeatureAdapter(both, **adapter)
        width = self.adapter.width if self.adapter else self.backbone.guidance_channels
        self.neck = _build(neck, guidance_channels=width, text_channels=text)
        seen_by_mask = self.adapter.width if self.adapter else both
        self.mask_head = _build(mask_head, in_channels=seen_by_mask, text_channels=text)
        if frozen:
            self.requires_grad_(False)
        self.attributes = _build(attributes, in_channels=both)
        if self.attributes and not self.neck.factorised:
            raise UserError("`attributes` needs factorised queries. Set it to None for joint ones.")

    def start_training(self, tree: ConceptTree) -> None:
        if not self.frozen:
            self.trained.set({**self.trained.value, "queries": self._queries(tree.seen())})
        if self.attributes:
            self.attributes.start_training(tree)
        super().start_training(tree)

    def train(self, mode: bool = True) -> "Grounder":
        super().train(mode)
        for module in filter(None, [self.backbone, self.adapter] if self.frozen else []):
            module.eval()
        return self

    def _queries(self, tree: ConceptTree) -> list[str]:
        return list(tree.parts) if self.neck.factorised else [c.name for c in tree.concepts]

    def _tables(self, tree: ConceptTree) -> tuple[Tensor, ...]:
        """Which of the tree's queries were trained, and its attribute detectors."""
        trained = set(self.trained.value["queries"])
        known = torch.tensor([query in trained for query in self._queries(tree)])
        return known, self.attributes.rows(tree) if self.attributes else torch.empty(0)

    def encode(self, inputs: Tensor) -> Encoded:
        encoded = super().encode(inputs)
        if self.adapter is None:
            return encoded
        return replace(encoded, guidance=self.adapter(encoded.frozen, encoded.guidance))

    def prunes(self, tree: ConceptTree) -> bool:
        """Whether this tree has so many parts, and more than training had, that most are absent."""
        trained = len(self.trained.value["queries"])
        if not (self.keep_parts and trained and self.neck.factorised and not self.training):
            return False
        return len(tree.parts) > max(2 * self.keep_parts, len(self.trained_tree.parts))

    def ground(
        self,
        encoded: Encoded,
        tree: ConceptTree,
        mask: Tensor | None = None,
        prune: bool = False,
        spare: Tensor | None = None,
    ) -> Grounding:
        """Find the tree's concepts.

        Args:
            mask: (B, 1, ., .) in 0..1, to take the place of M.
            prune: For one photo: map only its `keep_parts` likeliest parts, and score the rest 0.
            spare: The numbers of parts that pruning keeps as well.
        """
        vocabulary = self.vocabulary(tree)
        mask_logits = self.mask_logits(encoded, vocabulary) if mask is None else None
        if mask_logits is not None:
            mask = mask_logits.detach().sigmoid()
        logits, log_shares, slots = self._where(encoded, vocabulary, mask, prune, spare)
        mask = torch.ones_like(logits[:, :1]) if mask is None else resize(mask, logits.shape[-2:])
        maps = log_shares.exp() * mask
        presence = softmax_pool(maps)
        map_of, attribute_logits = slots, None
        if self.neck.factorised:
            map_of = slots[tree.part_of]
            attribute_logits = self._read(encoded, vocabulary, maps.detach(), slots)
        whole = F.normalize(encoded.towers.pooled, dim=-1)
        bare = torch.as_tensor(tree.bare, device=maps.device)
        plain = _columns(whole @ vocabulary.parts.T, tree.part_of)
        lead = whole @ vocabulary.concepts.T - ~bare * plain
        return Grounding(
            *(encoded, vocabulary, map_of, logits, log_shares, mask_logits, mask, maps, presence),
            attribute_logits=attribute_logits,
            learned_attributes=self.attributes is not None,
            patch_scores=patch_scores(_columns(presence, map_of), attribute_logits, tree),
            cls_scores=(ZERO_SHOT_SCALE * lead).sigmoid(),
            pruned=prune,
        )

    def mask_logits(self, encoded: Encoded, vocabulary: Vocabulary) -> Tensor | None:
        """(B, 1, H, W) of M, or None for a model with no mask head."""
        if self.mask_head is None:
            return None
        if not len(vocabulary.objects) and self.trained_tree:
            vocabulary = self.vocabulary(self.trained_tree)
        names = vocabulary.objects if len(vocabulary.objects) else vocabulary.parts
        features = encoded.guidance if self.adapter else encoded.frozen
        return self.mask_head(features, names, encoded.photo).float()

    def _where(
        self,
        encoded: Encoded,
        vocabulary: Vocabulary,
        mask: Tensor | None,
        prune: bool,
        spare: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The neck's logits, their log-shares, and the number of each query's map."""
        text = vocabulary.parts if self.neck.factorised else vocabulary.concepts
        known = self._lookup(vocabulary.tree)[1]
        slots = torch.arange(len(text), device=text.device)
        if not prune:
            logits = self._query(encoded, text, known, mask)
            return logits, self._log_shares(logits, vocabulary.tree), slots
        features = encoded.towers.patches, encoded.guidance
        (kept,) = self.neck.likely(*features, text, known, mask, self.keep_parts)
        kept = kept if spare is None else torch.cat([kept, spare]).unique()
        logits = self._query(encoded, text[kept], known[kept], mask)
        log_shares = F.pad(self._log_shares(logits, vocabulary.tree), (0,) * 5 + (1,), value=ABSENT)
        slots = torch.full_like(slots, len(kept)).scatter(0, kept, slots[: len(kept)])
        return logits, log_shares, slots

    def _query(self, encoded: Encoded, text: Tensor, known: Tensor, mask: Tensor | None) -> Tensor:
        """The neck's answer to each query and, last, to an empty one that means anything else."""
        asked = None
        if self.training and self.query_dropout and not self.frozen:
            draw = torch.rand(len(text), device=text.device)
            asked, known = draw >= self.query_dropout, known & (draw >= 2 * self.query_dropout)
            text = text * asked[:, None]
        text, known = F.pad(text, (0, 0, 0, 1)), torch.cat([known, known.new_zeros(1)])
        logits = self.neck(
            encoded.towers.patches, encoded.guidance, text, known, encoded.photo, mask
        ).float()
        if asked is None:
            return logits
        return logits.masked_fill(F.pad(~asked, (0, 1))[:, None, None], ABSENT)

    def _log_shares(self, logits: Tensor, tree: ConceptTree) -> Tensor:
        if not self.exclusive:
            return F.logsigmoid(logits[:, :-1] - logits[:, -1:])
        if self.neck.factorised or len(tree.facets) == 1:
            return logits.log_softmax(dim=1)[:, :-1]
        facet_of = torch.as_tensor(tree.facet_of, device=logits.device)
        rivals = [F.pad(facet_of == facet, (0, 1), value=True) for facet in range(len(tree.facets))]
        totals = torch.stack([logits[:, among].logsumexp(dim=1) for among in rivals], dim=1)
        return logits[:, :-1] - _columns(totals, facet_of)

    def _read(
        self, encoded: Encoded, vocabulary: Vocabulary, maps: Tensor, slots: Tensor
    ) -> Tensor:
        """(B, K) attribute logits, each from the features under its own part's map.

        Without a detector: how much better the concept fits them than the part's bare name.
        """
        tree, width = vocabulary.tree, vocabulary.parts.shape[1]
        pooled = pool_features(encoded.frozen[:, : None if self.attributes else width], maps)
        look = F.normalize(pooled[..., :width], dim=-1)
        with torch.autocast(look.device.type, enabled=False):  # The two cosines are close.
            named = _own_cosines(look.float(), vocabulary.concepts.float(), slots[tree.part_of])
            plain = _own_cosines(look.float(), vocabulary.parts.float(), slots)
        logits = ZERO_SHOT_SCALE * (named - _columns(plain, tree.part_of))
        if self.attributes is None:
            return logits
        rows = self._lookup(tree)[2]
        return torch.where(rows >= 0, self.attributes(pooled[:, slots], tree, rows), logits)

    def concept_logits(
        self, grounding: Grounding, among: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """Where, plus `scale` times what.

        What is the patch's cosine with the concept, moved by `pooling` towards its part's mean.
        """
        logits = super().concept_logits(grounding, among, scale, pooling)
        tree = grounding.vocabulary.tree
        if grounding.attribute_logits is None or tree.bare.all():
            return logits
        if self.attributes is not None and (self._lookup(tree)[2] >= 0).all():
            what = F.logsigmoid(grounding.attribute_logits[:, among].float())
            return logits + what[..., None, None]
        patches, concepts = grounding.encoded.towers.patches, grounding.vocabulary.concepts[among]
        look = pool_features(F.normalize(patches, dim=1), grounding.maps)
        mean = _own_cosines(look, concepts, grounding.map_of[among])[..., None, None]
        what = cosine_maps(patches, concepts).float().lerp(mean.float(), pooling)
        return logits + resize(scale * what.contiguous(), logits.shape[-2:])


def _columns(values: Tensor, numbers: ArrayLike) -> Tensor:
    """`values[:, numbers]`, whose own gradient varies on a CPU where a number repeats."""
    return values.index_select(1, torch.as_tensor(numbers, device=values.device))


def _own_cosines(looks: Tensor, text: Tensor, look_of: Tensor) -> Tensor:
    """(B, K) the product of each of (K, D) texts with its own one of (B, N, D) looks."""
    return (looks @ text.T)[:, look_of, torch.arange(len(text), device=text.device)]


def _build(config: Config | None, **widths: int) -> Any:
    return None if config is None else MODELS.build(dict(config), default_args=widths)
