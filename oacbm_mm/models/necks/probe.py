"""A neck that needs few part labels, or none."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.concepts.colours import COLOURS, colour_of
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.layers.colours import ColourNet
from oacbm_mm.layers.discovery import find_parts
from oacbm_mm.layers.marks import Marks, fit_part, in_context
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.platt import platt
from oacbm_mm.layers.pooling import pool_features, softmax_pool
from oacbm_mm.layers.probe import LinearProbe
from oacbm_mm.layers.state import JsonBuffer
from oacbm_mm.layers.upsampling import SCALE
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

TRUSTED_FROM = 0.2
"""A map is doubtful if a part's name and its looks agree less than this on where it is."""
_PEAK, _SLOPE = 4.0, 4.0  # The logit at a map's peak, and its fall for each standard deviation.
_OFF_OBJECT = 4.0  # Standard deviations that a place loses for lying off the object.
_MARKED_EDGE, _MARKED_SLOPE = 0.55, 8.0  # A marked part's map is a half at this share of its peak.


@register("MODELS")
class ProbeNeck(BaseModule):
    """Maps each part by one linear probe on the guidance features.

    The probe's targets are the part's marks or, where it has none, hints from its name and the
    tree. A part with no probe is mapped by the tower's cosine with its name. No part's map depends
    on another's, so a new part changes no other score.

    Args:
        guidance_channels: With `text_channels`, the input's widths. A `Grounder` fills them in.

    Attributes:
        gate: Tells whether a part is there, from the text-space features under its map.
        trust: How far each part's hints agreed, by its name.
        floors: For each marked part, the value under which it is not there.
    """

    queries = "factorised"
    least_evidence = 3.5
    """What a new part needs. It is high, since the map is drawn where the name fits best."""

    def __init__(
        self, guidance_channels: int, text_channels: int, init_cfg: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(init_cfg)
        self.widths = [text_channels, guidance_channels]
        self.probe, self.gate = LinearProbe(), LinearProbe()
        self.trust, self.floors = JsonBuffer({}), JsonBuffer({})

    def map_size(self, guidance: Tensor) -> tuple[int, int]:
        return SCALE * guidance.shape[2], SCALE * guidance.shape[3]

    def doubtful(self, tree: ConceptTree) -> tuple[str, ...]:
        """Name the parts whose maps cannot be trusted."""
        trust = self.trust.value | dict.fromkeys(self.floors.value, 1)
        return tuple(part for part in tree.parts if trust.get(part, 0) < TRUSTED_FROM)

    def locate(
        self, features: ImageFeatures, objects: Objects, queries: Queries, *_: Any
    ) -> PartMaps:
        """Map the queries on each object. Each map peaks at 1, unless its own gate closes."""
        patches, guidance = features.frozen.float().split(self.widths, dim=1)
        names, masks = queries.names, resize(objects.masks, self.map_size(guidance))
        values = cosine_maps(patches, queries.embeddings.float())
        values = values / (values.std(dim=(2, 3), keepdim=True) + 1e-6)
        values = self.probe(guidance, names).where(self.probe.knows(names)[:, None, None], values)
        logits = _about_peaks(resize(values, masks.shape[-2:]), masks)
        if self.floors.value:
            floors = values.new_tensor([[[self.floors.value.get(name, -1)]] for name in names])
            values = resize(in_context(values), masks.shape[-2:])
            edges = _MARKED_EDGE * (values * masks).amax(dim=(2, 3), keepdim=True)
            logits = (_MARKED_SLOPE * (values - edges.maximum(floors))).where(floors >= 0, logits)
        under = F.normalize(pool_features(patches, logits.sigmoid() * masks), dim=-1)
        weight, bias = self.gate.select(names, under.shape[-1])
        # The tree need not list every part of a class, so only a clear no closes a gate.
        gates = (2 * ((under * weight).sum(dim=-1) + bias).sigmoid()).clamp(1e-6, 1.0)
        return independent_maps(queries, logits, masks, gates.log()[..., None, None])

    def fit_names(
        self, frozen: Tensor, pixels: Tensor, masks: Tensor, labels: Tensor, vocabulary: Vocabulary
    ) -> None:
        """Fit every part's probe to hints from its name and the tree, on the CPU.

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
        chunks = zip(patches.split(32), maps.split(32), strict=True)
        under = F.normalize(torch.cat([pool_features(x.float(), m) for x, m in chunks]), dim=-1)
        self.probe.assign(tree.parts, probe)
        self.gate.assign(tree.parts, _gate(under, names - names.mean(dim=0), labels, tree))
        self.trust.set(dict(zip(tree.parts, trust.tolist(), strict=True)))
        self.floors.set({})

    def fit_marks(
        self, frozen: Tensor, marks: Marks, parts: Sequence[str], only: str | None = None
    ) -> None:
        """Fit the probes of those of the R `parts` that are marked, on the CPU.

        Args:
            frozen: (n, D + G, h, w) of the marked photos.
            only: Fit this part alone. If its marks are gone, so is its probe.
        """
        features = in_context(frozen[:, self.widths[0] :].float())
        for number, part in enumerate(parts):
            if only in (None, part) and marks.shown[:, number].any():
                probe, floor = fit_part(features, marks, number)
                self.floors.set({**self.floors.value, part: floor})
                self.probe.update([part], probe)
                self.gate.discard(part)
            elif only == part:
                self.forget_marks(part)

    def forget_marks(self, part: str) -> None:
        if part in self.floors.value:
            self.probe.discard(part)
            self.floors.set({name: x for name, x in self.floors.value.items() if name != part})


def independent_maps(
    queries: Queries, logits: Tensor, masks: Tensor, log_gates: Tensor | float = 0.0
) -> PartMaps:
    """Make maps that do not compete, from (N, Q, H, W) logits and (N, 1, H, W) objects."""
    log_probs = F.logsigmoid(logits) + log_gates
    maps, numbers = log_probs.exp() * masks, torch.arange(logits.shape[1], device=masks.device)
    logits = F.pad(logits, (0, 0, 0, 0, 0, 1))
    return PartMaps(queries, logits, log_probs, maps, softmax_pool(maps), numbers, numbers >= 0)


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
    colours = torch.tensor([[colour_of(k) == c for c in COLOURS] for k in tree.concepts])
    seen = F.avg_pool2d(ColourNet().pixel_colours(pixels.float()), SCALE)
    words = cosine_maps(patches, vocabulary.concepts.float().cpu())
    return (
        cosine_maps(patches, vocabulary.parts.float().cpu()),
        torch.einsum("nkhw,nkr->nrhw", words, telling),
        torch.einsum("nvhw,nvr->nrhw", seen, colours.float().T @ telling),
    )


def _gate(under: Tensor, names: Tensor, labels: Tensor, tree: ConceptTree) -> Linear:
    """Scale each part's name, so that it tells the classes that have the part from the others."""
    has = torch.as_tensor(tree.ownership).float() @ F.one_hot(torch.as_tensor(tree.part_of)).float()
    if not (labels >= 0).any():
        return Linear(0 * names, 0 * names[:, 0])
    has, under = (has > 0).float()[labels[labels >= 0]], under[labels >= 0]
    scale, offset = platt((under * names).sum(dim=-1), has, torch.ones_like(has))[:-1].T
    optional = ~has.bool().all(dim=0)  # A part that every class has is always open.
    return Linear((optional * scale)[:, None] * names, optional * offset)
