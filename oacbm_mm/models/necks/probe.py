"""A neck that needs few part labels, or none."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from oacbm_mm.concepts.colours import COLOURS, colour_of
from oacbm_mm.concepts.mirror import mirror_parts
from oacbm_mm.concepts.tree import WHOLE, ConceptTree, Row
from oacbm_mm.layers.anomaly import PatchGaussian
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.layers.colours import ColourNet
from oacbm_mm.layers.discovery import PatchRegression, answer_hints, find_parts
from oacbm_mm.layers.growing import Novelty, along_affinities, fill_in
from oacbm_mm.layers.marks import Marks, fit_part, in_context, slopes
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.platt import platt
from oacbm_mm.layers.pooling import pool_features, softmax_pool
from oacbm_mm.layers.probe import LinearProbe
from oacbm_mm.layers.state import JsonBuffer
from oacbm_mm.layers.upsampling import SCALE
from oacbm_mm.registry import register
from oacbm_mm.structures.examples import MANY_ANSWERS, Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

TRUSTED_FROM = 0.2
"""A map is doubtful if a part's name and its looks agree less than this on where it is."""
_PEAK, _SLOPE = 4.0, 4.0  # The logit at a map's peak, and its fall for each standard deviation.
_OFF_OBJECT = 4.0  # Standard deviations that a place loses for lying off the object.
_EDGE, _EDGE_UNGROWN = 0.4, 0.55  # A marked part's map is a half at this share of its peak.
_MARKED_SLOPE = 8.0
_FILL, _MARKED_FILL = 3.0, 4.0  # The sharpness of `fill_in`.
_DEFECT_SLOPE = 40.0  # A defect's map is a half at 90% of the photo's highest distance.


@register("MODELS")
class ProbeNeck(BaseModule):
    """Maps each part by one linear probe on the guidance features.

    The probe's targets are the part's marks or, where it has none, hints from its answers, its name
    and the tree. Where a class is defined by absence, a part with neither marks nor answers is a
    defect: it is mapped where the photo differs most from that class's. A part with no probe is
    mapped by the tower's cosine with its name. No part's map depends on another's, so a new part
    changes no other score.

    Args:
        guidance_channels: With `text_channels`, the input's widths. A `Grounder` fills them in.

    Attributes:
        gate: Tells whether a part is there, from the text-space features under its map.
        trust: How far each part's hints agreed, by its name.
        floors: For each marked part, the value under which it is not there.
        sides: For each marked part that is a left or right one, a probe on the features' slopes.
        novelty: Finds the patches that are filled in from around them.
        grows: False in a model of 0.1.0, whose maps stay as they were.
        good: The patches of the classes that are defined by absence.
    """

    queries = "factorised"
    least_evidence = 3.5
    """What a new part needs. It is high, since the map is drawn where the name fits best."""

    def __init__(
        self, guidance_channels: int, text_channels: int, init_cfg: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(init_cfg)
        self.widths = [text_channels, guidance_channels]
        self.probe, self.gate, self.sides = LinearProbe(), LinearProbe(), LinearProbe()
        self.trust, self.floors, self.grows = JsonBuffer({}), JsonBuffer({}), JsonBuffer(True)
        self.good, self.novelty = PatchGaussian(), Novelty()

    def map_size(self, guidance: Tensor) -> tuple[int, int]:
        return SCALE * guidance.shape[2], SCALE * guidance.shape[3]

    def doubtful(self, tree: ConceptTree) -> tuple[str, ...]:
        """Name the parts whose maps cannot be trusted."""
        trust = self.trust.value | dict.fromkeys([*self.floors.value, *self.good.parts], 1)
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
        logits = self._logits(values, guidance, masks, names)
        under = F.normalize(pool_features(patches, logits.sigmoid() * masks), dim=-1)
        weight, bias = self.gate.select(names, under.shape[-1])
        # The tree need not list every part of a class, so only a clear no closes a gate.
        gates = (2 * ((under * weight).sum(dim=-1) + bias).sigmoid()).clamp(1e-6, 1.0)
        gates = gates[..., None, None]
        if defects := set(self.good.parts) & set(names) - set(self.floors.value):
            is_defect = torch.tensor([[[name in defects]] for name in names], device=masks.device)
            distances = self.anomaly(features)
            ratios = resize(distances, masks.shape[-2:]).log() * _DEFECT_SLOPE / _SLOPE
            logits = _about_peaks(ratios, masks).where(is_defect, logits)
            gates = self.good.surprise(distances).sigmoid().clamp(min=0.01).where(is_defect, gates)
        return independent_maps(queries, logits, masks, gates.log())

    def _logits(
        self, values: Tensor, guidance: Tensor, masks: Tensor, names: Sequence[str]
    ) -> Tensor:
        """Turn the probes' (N, Q, h, w) values into logits on the (N, 1, H, W) masks' grid."""
        named, marked, edge = values, values, _EDGE_UNGROWN
        if self.novelty.is_fitted:
            novelty = self.novelty(guidance)
            named = in_context(fill_in(values, novelty, _FILL))
            marked = fill_in(values, novelty, _MARKED_FILL) if self.floors.value else values
        logits = _about_peaks(resize(named, masks.shape[-2:]), masks)
        if not self.floors.value:
            return logits
        marked = in_context(marked)
        if self.grows.value:
            marked = along_affinities(marked + slopes(self.sides(guidance, names)), guidance)
            edge = _EDGE
        marked = resize(marked, masks.shape[-2:])
        floors = marked.new_tensor([[[self.floors.value.get(name, -1)]] for name in names])
        edges = edge * (marked * masks).amax(dim=(2, 3), keepdim=True)
        return (_MARKED_SLOPE * (marked - edges.maximum(floors))).where(floors >= 0, logits)

    def anomaly(self, features: ImageFeatures) -> Tensor:
        """(N, 1, h, w) each patch's distance from those of good photos."""
        if features.anomaly is not None:
            return features.anomaly
        return self.good(features.frozen[:, self.widths[0] :].float())

    def fit_defects(
        self, frozen: Tensor, targets: Targets, marks: Marks, tree: ConceptTree
    ) -> dict[int, Tensor]:
        """Learn what good photos look like, if some part is a defect. `fit_names` has the shapes.

        Returns:
            Each good photo's (1, h, w) distances out of fold, by its index.
        """
        good = F.pad(torch.as_tensor(tree.by_absence), (0, 1))[targets.labels]
        taught = marks.shown.any(dim=0) | _answered(targets.answers, tree).any(dim=0)
        self.good.clear()
        if taught.all() or not good.any():
            return {}
        features, parts = frozen[good, self.widths[0] :], list(compress(tree.parts, ~taught))
        distances = self.good.fit(features, targets.groups[good], parts)
        return dict(zip(targets.index[good].tolist(), distances, strict=True))

    def fit_names(
        self,
        frozen: Tensor,
        pixels: Tensor,
        masks: Tensor,
        labels: Tensor,
        vocabulary: Vocabulary,
        answers: Tensor | None = None,
    ) -> None:
        """Fit every part's probe to hints from its answers, its name and the tree, on the CPU.

        Args:
            frozen: (n, D + G, h, w) as in `ImageFeatures`.
            pixels: (n, 3, 4h, 4w) RGB in 0..255.
            masks: (n, 1, h, w) the objects.
            labels: (n,) each photo's class, or -1.
            answers: (n, K) as in `Targets`.
        """
        tree, (patches, guidance) = vocabulary.tree, frozen.split(self.widths, dim=1)
        names = vocabulary.parts.float().cpu()
        batches = zip(patches.split(32), pixels.split(32), labels.split(32), strict=True)
        hints = zip(*(_hints(*batch, vocabulary) for batch in batches), strict=True)
        by_name, *by_looks = (torch.cat(kind).flatten(2).mT for kind in hints)
        features = guidance.flatten(2).mT.float().contiguous()
        on_object, answered = masks.flatten(2).mT, _answered(answers, tree)
        ridge, by_answers = PatchRegression(features, on_object + 1e-6), torch.zeros_like(by_name)
        concepts, parts = answered.any(dim=1), answered.any(dim=0)
        if answers is not None and parts.any():
            bare = torch.as_tensor(tree.is_part_only)[concepts]
            part_of = answered[concepts][:, parts].float()
            by_answers[..., parts] = answer_hints(ridge, answers[:, concepts], part_of, bare)
        probe, trust = find_parts(ridge, on_object, by_name, by_looks, by_answers)
        if len(tree.parts) == 1:  # It has nothing to stand apart from, so it is the whole object.
            trust = torch.ones(1)
        trust[torch.tensor([part == WHOLE for part in tree.parts])] = 1  # The grounder maps it.
        values = (features @ probe.weight.T).mT.unflatten(-1, masks.shape[-2:])
        maps = _about_peaks(in_context(values), masks).sigmoid() * masks
        chunks = zip(patches.split(32), maps.split(32), strict=True)
        under = F.normalize(torch.cat([pool_features(x.float(), m) for x, m in chunks]), dim=-1)
        self.probe.assign(tree.parts, probe)
        gate = _gate(under, names - names.mean(dim=0), labels, tree)
        gate.weight[parts], gate.bias[parts] = 0, 0  # Answers tell better whether a part is there.
        self.gate.assign(tree.parts, gate)
        self.trust.set(dict(zip(tree.parts, trust.tolist(), strict=True)))
        self.floors.set({})
        self.sides.clear()
        self.grows.set(True)
        self.novelty.fit(guidance)

    def fit_marks(
        self, frozen: Tensor, marks: Marks, parts: Sequence[str], only: str | None = None
    ) -> None:
        """Fit the probes of those of the R `parts` that are marked, on the CPU.

        Args:
            frozen: (n, D + G, h, w) of the marked photos.
            only: Fit this part alone. If its marks are gone, so is its probe.
        """
        features = frozen[:, self.widths[0] :].float()
        twins = mirror_parts(ConceptTree(Row("", part) for part in parts)).tolist()
        for number, part in enumerate(parts):
            if only in (None, part) and marks.shown[:, number].any():
                probe, sides, floor = fit_part(features, marks, number, twins[number])
                self.floors.set({**self.floors.value, part: floor})
                self.probe.update([part], probe)
                self.gate.discard(part)
                if sides is not None:
                    self.sides.update([part], sides)
            elif only == part:
                self.forget_marks(part)

    def forget_marks(self, part: str) -> None:
        if part in self.floors.value:
            self.probe.discard(part)
            self.sides.discard(part)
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


def _answered(answers: Tensor | None, tree: ConceptTree) -> Tensor:
    """(K, R) true at the part of each concept whose (n, K) answers are many, and vary."""
    part_of = F.one_hot(torch.as_tensor(tree.part_of)).bool()
    if answers is None:
        return part_of & False
    varied = (answers == 0).any(dim=0) & (answers == 1).any(dim=0)
    return part_of & (varied & ((answers >= 0).sum(dim=0) >= MANY_ANSWERS))[:, None]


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
    has = torch.as_tensor(tree.has_part).float()
    if not (labels >= 0).any():
        return Linear(0 * names, 0 * names[:, 0])
    has, under = has[labels[labels >= 0]], under[labels >= 0]
    scale, offset = platt((under * names).sum(dim=-1), has, torch.ones_like(has))[:-1].T
    optional = ~has.bool().all(dim=0)  # A part that every class has is always open.
    return Linear((optional * scale)[:, None] * names, optional * offset)
