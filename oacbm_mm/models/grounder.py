"""OA-CBM's stages, composed: backbone, mask head, neck and reader."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from oacbm_mm.concepts.tree import WHOLE, ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers import zoom
from oacbm_mm.layers.adapter import FeatureAdapter
from oacbm_mm.layers.blocks import columns, positions, resize
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.base_grounder import BaseGrounder, Config, unit
from oacbm_mm.models.mask_heads.probe import ProbeMaskHead
from oacbm_mm.models.necks.new_parts import EVERYDAY, gate_new_parts
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.models.readers.attribute import ZeroShotReader
from oacbm_mm.models.readers.joint import JointReader
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures, TowerFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, Objects, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary, joined

# The share of an object that a window must hold, or else the whole photo is read.
_OF_FOUND, _OF_GIVEN = 0.45, 0.8
_NO_OBJECT = -20.0


@register("MODELS")
class Grounder(BaseGrounder):
    """Grounds a tree's concepts in photos by OA-CBM's method.

    The queries of the tree of training are the background: all are mapped, whichever are asked
    for. Any other query is new. It sees the background, and moves no other map. A new part's map
    closes unless its name fits the photo far better than everyday words do.

    Args:
        backbone: `CLIPBackbone`, or a stock one inside `ProjectedBackbone`.
        concept_encoder: `TowerTextEncoder` or `LlamaConceptEncoder`.
        neck: `CostAggregationNeck`, or `ProbeNeck` where no part is labelled.
        mask_head: `HCMaskHead` or `ProbeMaskHead`. With None, the whole photo is the object.
        adapter: The arguments of a `FeatureAdapter`. With None, the neck and the mask head read
            the towers' features as they are.
        attributes: The reader, such as `AttributeReader`. With None, it is `ZeroShotReader` for
            the neck's factorised queries and `JointReader` for joint ones.
        exclusive: Whether a pixel belongs to one part only, as in masks. Keypoints lie too close.
        query_dropout: How often training hides a query, and equally how often it treats one as
            new. That teaches the neck vocabularies other than the one it is trained on.
        frozen: Train nothing here by gradients.
        prompts: Text templates; see `TextBank`.
        keep_parts: Under a vocabulary of over twice as many parts, and more than training had,
            predictions map only this many new parts a photo. None to map them all.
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
        init_cfg: Config | None = None,
    ) -> None:
        super().__init__(backbone, concept_encoder, prompts, init_cfg)
        self.exclusive, self.query_dropout, self.frozen = exclusive, query_dropout, frozen
        self.keep_parts = keep_parts
        text, both = self.text.encoder.out_channels, self.frozen_channels
        self.adapter = None if adapter is None else FeatureAdapter(both, **adapter)
        width = self.adapter.width if self.adapter else self.backbone.guidance_channels
        self.neck = _build(neck, guidance_channels=width, text_channels=text)
        width = self.adapter.width if self.adapter else both
        self.mask_head = _build(mask_head, in_channels=width, text_channels=text, loss_decode=())
        self.has_probes = any(isinstance(x, ProbeMaskHead | ProbeNeck) for x in self.children())
        if self.adapter and self.has_probes:
            raise UserError("A probe reads the towers' own features. Set grounder.adapter=None.")
        if frozen:
            self.requires_grad_(False)
        self.attributes = _build(reader_config(self.neck.queries, attributes), in_channels=both)

    def map_size(self, features: ImageFeatures) -> tuple[int, int]:
        return self.neck.map_size(features.adapted)

    def start_training(self, tree: ConceptTree) -> None:
        super().start_training(tree)
        self.trained.update(whole=len(tree.parts) > 1 and self.neck.queries == "factorised")
        if not self.frozen:
            names = self.reader.queries(vocabulary := self.vocabulary(tree.seen())).names
            self.trained.update(queries=[*names, *tree.seen().parts * self._by_part])
            if self._by_part:
                self.neck.centre_on(vocabulary)

    @property
    def _by_part(self) -> bool:
        """Whether the neck learns to find a joint query by its part's name."""
        return not isinstance(self.neck, ProbeNeck) and self.neck.disentangled

    def train(self, mode: bool = True) -> "Grounder":
        super().train(mode)
        for module in filter(None, [self.backbone, self.adapter, self.neck] if self.frozen else []):
            module.eval()
        return self

    def background(self, tree: ConceptTree) -> ConceptTree:
        """Give the tree of training, whose queries are always mapped together.

        Its seen rows are their own background, so that nothing is fitted beside an unseen query.
        """
        own = self.trained.background or self.trained.tree
        return tree if self.training or own is None or tree in (own, own.seen()) else own

    def save_vocabulary(self, tree: ConceptTree) -> None:
        if set(tree.parts) - set(self.background(tree).parts):
            self.text.rows(EVERYDAY)  # The checkpoint then needs no language model.
        super().save_vocabulary(tree)

    def doubtful_parts(self, tree: ConceptTree) -> tuple[str, ...]:
        return self.neck.doubtful(tree) if isinstance(self.neck, ProbeNeck) else ()

    def prunes(self, tree: ConceptTree) -> bool:
        """Whether this tree has so many parts, and more than training had, that most are absent."""
        own = self.trained_tree if self.trained.value["queries"] else None
        if not (self.keep_parts and own and self.reader.prunable) or self.training:
            return False
        many = len(tree.parts) > max(2 * self.keep_parts, len(own.parts))
        return many and not isinstance(self.neck, ProbeNeck)

    def encode(self, inputs: Tensor) -> ImageFeatures:
        if isinstance(self.mask_head, ProbeMaskHead) and self.mask_head.finder.is_fitted:
            masks = self.mask_head.finder(self.glance(inputs)).sigmoid()
            return self._encode_in(inputs, zoom.windows_on(masks, _OF_FOUND))
        features = super().encode(inputs)
        if self.adapter is None:
            return features
        return replace(features, adapted=self.adapter(features.frozen, features.towers.guidance))

    def glance(self, inputs: Tensor) -> Tensor:
        """Give the (B, G, h, w) guidance of (B, 3, H, W) photos at half their size."""
        return unit(self.backbone.guide(F.avg_pool2d(inputs, zoom.FACTOR))).float()

    def _encode_in(self, inputs: Tensor, windows: Tensor) -> ImageFeatures:
        crops = zoom.crop(inputs, windows, inputs.shape[2:], "bicubic").clamp(0, 255).round()
        near = super().encode(crops)
        grids = near.towers.patches, near.towers.guidance, near.frozen
        patches, guidance, frozen = (zoom.paste(grid, windows) for grid in grids)
        towers = TowerFeatures(patches, guidance, near.towers.pooled)
        return ImageFeatures(inputs, towers, frozen, guidance, windows)

    def ground(
        self,
        features: ImageFeatures,
        tree: ConceptTree,
        objects: Objects | None = None,
        **pruning: Any,
    ) -> Grounding:
        if objects is not None and features.windows is not None:  # The window follows the object.
            rows = slice(None) if objects.image_index is None else objects.image_index
            windows = zoom.windows_on(objects.masks, _OF_GIVEN)
            features = self._encode_in(features.pixels[rows], windows)
            masks = resize(objects.masks, self.map_size(features))
            objects = Objects(masks * zoom.inside(windows, masks.shape[2:]))
        return super().ground(features, tree, objects, **pruning)

    def find_objects(self, features: ImageFeatures, vocabulary: Vocabulary) -> Objects:
        if self.mask_head is None:
            return Objects.whole_photos(features)
        vocabulary = self._embedded(self.background(vocabulary.tree), vocabulary)
        names = vocabulary.objects if len(vocabulary.objects) else vocabulary.parts
        patches = features.adapted if self.adapter else features.frozen
        logits = self.mask_head.segment(patches, names, features.pixels).float()
        if getattr(self.mask_head, "single", False):
            every, logits = logits.detach().sigmoid(), self.mask_head.main_object(logits)
            return Objects(logits.detach().sigmoid(), logits, kind_masks=every)
        if features.windows is not None:
            logits = logits.masked_fill(
                ~zoom.inside(features.windows, logits.shape[2:]), _NO_OBJECT
            )
        return Objects(logits.detach().sigmoid(), logits)

    def map_and_score(
        self,
        features: ImageFeatures,
        vocabulary: Vocabulary,
        objects: Objects,
        prune: bool = False,
        extra_part_ids: Tensor | None = None,
    ) -> tuple[PartMaps, ConceptScores]:
        """Run the neck on the background and the new queries, then the reader on those asked for.

        Args:
            prune: For one object: map only its `keep_parts` likeliest new parts, and score the
                other new ones 0.
            extra_part_ids: Parts that pruning keeps as well.
        """
        asked = self.reader.queries(vocabulary)
        background = self._embedded(self.background(vocabulary.tree), vocabulary)
        every = self._embedded(joined(background.tree, vocabulary.tree), background)
        queries, first = self.reader.queries(every), len(self.reader.queries(background).names)
        names = [one.part for one in every.tree.concepts] if self._by_part else queries.names
        trained = set(self.trained.value["queries"])
        known = torch.tensor([name in trained for name in names]).to(objects.masks.device)
        if prune and (new := len(known) - first):
            kept = self.neck.likely(features, objects, queries, known, new, self.keep_parts)
            if extra_part_ids is not None:
                kept += positions(asked.names, queries.names)[extra_part_ids.cpu()].tolist()
            kept = sorted({*range(first), *kept})
            queries, known = queries.take(kept), known[kept]
        dropout = self.query_dropout if self.training and not self.frozen else 0.0
        new = len(known) - first
        parts = self.neck.locate(features, objects, queries, known, self.exclusive, dropout, new)
        if rows := (queries.part_of >= len(background.tree.parts)).nonzero()[0].tolist():
            inputs = features.towers.patches, objects.masks, self.vocabulary(EVERYDAY).parts
            parts = gate_new_parts(parts, rows, *inputs, self.neck.least_evidence)
        if self.trained.value.get("whole") and WHOLE in queries.names:
            parts = _as_object(parts, queries.names.index(WHOLE), objects)
        if every is not vocabulary:
            parts, vocabulary = _maps_of(asked, parts), replace(vocabulary, background=background)
        return parts, self.reader(features, vocabulary, parts)

    def _embedded(self, tree: ConceptTree, at_hand: Vocabulary) -> Vocabulary:
        return at_hand if tree == at_hand.tree else self.vocabulary(tree)


def _as_object(parts: PartMaps, row: int, objects: Objects) -> PartMaps:
    """Make the object mask this query's map. No label of another part says where `WHOLE` is."""
    masks = resize(objects.masks, parts.maps.shape[-2:]).to(parts.maps)
    index = torch.tensor([row], device=masks.device)
    presence = parts.presence.index_copy(1, index, softmax_pool(masks).to(parts.presence))
    return replace(parts, maps=parts.maps.index_copy(1, index, masks), presence=presence)


def _maps_of(queries: Queries, parts: PartMaps) -> PartMaps:
    """Keep these queries' maps alone. Those that were pruned share one last, empty map."""
    index = {name: row for row, name in enumerate(parts.queries.names)}
    mapped = [name for name in queries.names if name in index]
    rows, empty = [index[name] for name in mapped], int(len(mapped) < len(queries.names))
    count, device = len(rows) + empty, parts.maps.device

    def take(maps: Tensor, fill: float = -torch.inf) -> Tensor:
        return F.pad(columns(maps, rows), (0, 0, 0, 0, 0, empty), value=fill)

    return PartMaps(
        queries,
        columns(parts.logits, [*rows, len(index)]),
        take(parts.log_probs),
        take(parts.maps, 0.0),
        F.pad(columns(parts.presence, rows), (0, empty)),
        positions(queries.names, mapped).to(device) % count,
        torch.arange(count, device=device) < len(rows),
        None if parts.log_shares is None else take(parts.log_shares),
    )


def reader_config(queries: str, config: Config | None) -> Config:
    """Give the reader's config, which by default follows from the neck's queries."""
    if queries == "factorised":
        return config or {"type": ZeroShotReader}
    if config and config.get("type") not in ("JointReader", JointReader):
        raise UserError("`attributes` needs factorised queries. Set it to None for joint ones.")
    return config or {"type": JointReader}


def _build(config: Config | None, **defaults: Any) -> Any:
    return None if config is None else MODELS.build(dict(config), default_args=defaults)
