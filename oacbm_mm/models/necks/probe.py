"""A neck that needs few part labels, or none."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.concepts.colours import COLOURS, colour_of
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions, resize
from oacbm_mm.layers.colours import ColourNet
from oacbm_mm.layers.discovery import find_parts
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.pooling import pool_features, softmax_pool
from oacbm_mm.layers.regression import platt
from oacbm_mm.layers.state import Fitted
from oacbm_mm.layers.upsampling import SCALE
from oacbm_mm.models.necks.marked import MarkedProbes
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

TRUSTED_FROM = 0.2
"""A map is doubtful if a part's name and its looks agree less than this on where it is."""
_PEAK, _SLOPE = 4.0, 4.0  # The logit at a map's peak, and its fall for each standard deviation.
_OFF_OBJECT = 4.0  # Standard deviations that a place loses for lying off the object.


@register("MODELS")
class ProbeNeck(Fitted, BaseModule):
    """Maps each part by one linear probe on the guidance features.

    The probe comes from the part's marks or, where it has none, from class labels. A part that it
    was not fitted for is mapped by the tower's likeness to its name. No part's map depends on
    another's, so a new part changes no other score.

    Args:
        guidance_channels: With `text_channels`, the input's widths. A `Grounder` fills them in.
    """

    queries = "factorised"
    weight: Tensor  # (R, G)
    gate: Tensor  # (R, D + 1) whether the part is there, from the text-space features under it.

    def __init__(
        self, guidance_channels: int, text_channels: int, init_cfg: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__("weight", "gate")
        self.init_cfg, self.widths = init_cfg, [text_channels, guidance_channels]
        self.marked = MarkedProbes()

    def map_size(self, guidance: Tensor) -> tuple[int, int]:
        return SCALE * guidance.shape[2], SCALE * guidance.shape[3]

    def doubtful(self, tree: ConceptTree) -> tuple[str, ...]:
        """Name the parts whose maps cannot be trusted."""
        trust = (self.about.value or {}) | dict.fromkeys(self.marked.parts, 1)
        return tuple(part for part in tree.parts if trust.get(part, 0) < TRUSTED_FROM)

    def locate(
        self, features: ImageFeatures, objects: Objects, queries: Queries, *_: Any
    ) -> PartMaps:
        """Map the queries on each object. Each map peaks at 1, unless its gate closes."""
        patches, guidance = features.frozen.float().split(self.widths, dim=1)
        values = cosine_maps(patches, queries.embeddings.float())
        values = values / (values.std(dim=(2, 3), keepdim=True) + 1e-6)
        rows = positions(queries.names, self.about.value or ()).to(values.device)
        if self.is_fitted:
            probed = F.conv2d(guidance, self.weight[rows, :, None, None])
            values = torch.where(rows[:, None, None] >= 0, probed, values)
        masks = resize(objects.masks, self.map_size(guidance))
        logits = _about_peaks(resize(values, masks.shape[-2:]), masks)
        log_probs = F.logsigmoid(logits)
        if self.is_fitted:
            under = F.normalize(pool_features(patches, log_probs.exp() * masks), dim=-1)
            there = (F.pad(under, (0, 1), value=1.0) * self.gate[rows]).sum(dim=-1)
            # The tree need not list every part of a class, so only a clear no closes a gate.
            gates = torch.where(rows >= 0, (2 * there.sigmoid()).clamp(1e-6, 1.0), 1.0)
            log_probs = log_probs + gates.log()[..., None, None]
        if self.marked.is_fitted:
            is_marked = positions(queries.names, self.marked.parts).to(rows)[:, None, None] >= 0
            logits = self.marked(guidance, masks, queries.names).where(is_marked, logits)
            log_probs = F.logsigmoid(logits).where(is_marked, log_probs)
        maps, own = log_probs.exp() * masks, torch.arange(len(rows), device=rows.device)
        logits = F.pad(logits, (0, 0, 0, 0, 0, 1))
        return PartMaps(queries, logits, log_probs, maps, softmax_pool(maps), own, own >= 0)

    def fit(
        self, frozen: Tensor, pixels: Tensor, masks: Tensor, labels: Tensor, vocabulary: Vocabulary
    ) -> None:
        """Find the parts in n photos, on the CPU.

        Args:
            frozen: (n, D + G, h, w) as in `ImageFeatures`.
            pixels: (n, 3, 4h, 4w) RGB in 0..255.
            masks: (n, 1, h, w) the objects.
            labels: (n,) each photo's class, or -1.
        """
        tree, (patches, guidance) = vocabulary.tree, frozen.split(self.widths, dim=1)
        names = vocabulary.parts.float().cpu()
        batches = zip(patches.split(32), pixels.split(32), labels.split(32), strict=True)
        hints = zip(*(_hints(*batch, vocabulary) for batch in batches), strict=True)
        by_name, *by_looks = (torch.cat(kind).flatten(2).mT for kind in hints)
        features = guidance.flatten(2).mT.float().contiguous()
        probe, trust = find_parts(features, masks.flatten(2).mT, by_name, by_looks)
        if len(tree.parts) == 1:  # It has nothing to stand apart from, so it is the whole object.
            trust = torch.ones(1)
        values = (features @ probe.weight.T).mT.unflatten(-1, masks.shape[-2:])
        maps = _about_peaks(values, masks).sigmoid() * masks
        each = zip(patches.split(32), maps.split(32), strict=True)
        under = torch.cat([pool_features(some.float(), own) for some, own in each])
        gate = _gate(F.normalize(under, dim=-1), names - names.mean(dim=0), labels, tree)
        about = dict(zip(tree.parts, trust.tolist(), strict=True))
        self.store(about, weight=probe.weight, gate=gate)


def _about_peaks(values: Tensor, masks: Tensor) -> Tensor:
    """Turn (N, R, H, W) standard deviations into logits that are high near each one's peak."""
    values = values + _OFF_OBJECT * (masks - 1)
    return _PEAK + _SLOPE * (values - values.amax(dim=(2, 3), keepdim=True))


def _hints(
    patches: Tensor, pixels: Tensor, labels: Tensor, vocabulary: Vocabulary
) -> tuple[Tensor, Tensor, Tensor]:
    """(n, R, h, w) each patch's fit to each part: by name, by its class's words, and by colour."""
    tree, patches = vocabulary.tree, patches.float()
    owned = torch.as_tensor(tree.ownership).float()
    part_of = F.one_hot(torch.as_tensor(tree.part_of)).float()
    # The last row serves the photos of no class.
    telling = F.pad(owned - owned.mean(dim=0), (0, 0, 0, 1))[labels, :, None] * part_of  # (n, K, R)
    colours = torch.tensor([[colour_of(one) == c for c in COLOURS] for one in tree.concepts])
    seen = F.avg_pool2d(ColourNet().pixel_colours(pixels.float()), SCALE)
    words = cosine_maps(patches, vocabulary.concepts.float().cpu())
    return (
        cosine_maps(patches, vocabulary.parts.float().cpu()),
        torch.einsum("nkhw,nkr->nrhw", words, telling),
        torch.einsum("nvhw,nvr->nrhw", seen, colours.float().T @ telling),
    )


def _gate(under: Tensor, names: Tensor, labels: Tensor, tree: ConceptTree) -> Tensor:
    """Scale each part's name, so that it tells the classes that have the part from the others."""
    has = torch.as_tensor(tree.ownership).float() @ F.one_hot(torch.as_tensor(tree.part_of)).float()
    if not (labels >= 0).any():
        return names.new_zeros(len(names), names.shape[1] + 1)
    has, under = (has > 0).float()[labels[labels >= 0]], under[labels >= 0]
    scale, offset = platt((under * names).sum(dim=-1), has, torch.ones_like(has))[:-1].T
    gate = torch.cat([scale[:, None] * names, offset[:, None]], dim=1)
    return gate * ~has.bool().all(dim=0)[:, None]  # A part that every class has is always open.
