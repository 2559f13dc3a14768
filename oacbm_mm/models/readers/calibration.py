"""What makes a factorised reader's scores probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.colours import COLOURS, colour_of
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.colours import ColourNet
from oacbm_mm.layers.pooling import pool_features
from oacbm_mm.layers.regression import platt
from oacbm_mm.layers.state import Fitted
from oacbm_mm.models.readers.base import ZERO_SHOT_SCALE
from oacbm_mm.structures.examples import PartReadings, Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import PartMaps
from oacbm_mm.structures.vocabulary import Vocabulary

_CHUNK = 16
_IN_VIEW = 0.8


class PartCalibration(Fitted):
    """How visible each part counts as, and a `ColourNet`. `about["parts"]` names the R parts."""

    in_view: Tensor  # (R,) the presence from which each part counts in full.

    def __init__(self, *buffers: str) -> None:
        super().__init__("in_view", *buffers)
        self.colour_net = ColourNet()

    def clear(self) -> None:
        super().clear()
        self.colour_net.weights.zero_()

    def readings(self, features: ImageFeatures, parts: PartMaps) -> PartReadings:
        pooled = pool_features(features.frozen.float(), parts.maps)
        colours = self.colour_net.shares(features.pixels, parts.maps)
        return PartReadings(*(x[:, parts.query_to_map] for x in (pooled, parts.presence, colours)))

    def visibility(self, readings: PartReadings, tree: ConceptTree) -> Tensor:
        """(N, R) each part's presence, scaled so that one in plain view counts in full."""
        rows = positions(tree.parts, self.about.value["parts"])
        return (readings.presence / F.pad(self.in_view, (0, 1), value=_IN_VIEW)[rows]).clamp(
            max=1.0
        )

    def fit_visibility(self, presence: Tensor, wanted: Tensor, tree: ConceptTree) -> None:
        """Have (N, R) presences give about the `wanted` visibilities."""
        choices = torch.linspace(0.05, 1, 96)
        errors = [((presence / one).clamp(max=1) - wanted).square().sum(dim=0) for one in choices]
        self.store({"parts": tree.parts}, in_view=choices[torch.stack(errors).argmin(dim=0)])

    def with_colours(self, prior: Tensor, readings: PartReadings, tree: ConceptTree) -> Tensor:
        """Correct the colours among (N, K) probabilities by the pixels, and cut all to 0..1."""
        among, colours = _colours(tree)
        if among:
            shares = readings.colours[:, tree.part_of[among]]
            seen = self.colour_net(prior[:, among], shares, colours.to(shares).expand_as(shares))
            prior = prior.index_copy(1, torch.tensor(among, device=prior.device), seen)
        return prior.clamp(0.0, 1.0)


class Calibration(PartCalibration):
    """Adds a scale and an offset for each concept's zero-shot margin.

    Two numbers a concept cannot learn a class. A new concept gets those of all the others at once.
    """

    centres: Tensor  # (R, D) the mean text of each part.
    ordinary: Tensor  # (R, D) the mean of its features in the text space.
    scales: Tensor  # (K + 1, 2)

    def __init__(self) -> None:
        super().__init__("centres", "ordinary", "scales")

    def margins(self, readings: PartReadings, vocabulary: Vocabulary) -> Tensor:
        """(N, K) how much better each concept's text fits its part than that part's mean text.

        It is 0 for an ordinary photo. A new concept does not move the margins of the others.
        """
        tree = vocabulary.tree
        rows = positions(tree.parts, self.about.value["parts"]).to(self.centres.device)
        known, new = rows[:, None] >= 0, _centres(vocabulary).to(self.centres)
        texts = vocabulary.concepts.to(new) - self.centres[rows].where(known, new)[tree.part_of]
        ordinary = self.ordinary[rows].where(known, self.ordinary.mean(dim=0))
        features = F.normalize(readings.features[..., : texts.shape[1]], dim=-1) - ordinary
        return ZERO_SHOT_SCALE * (features[:, tree.part_of] * texts).sum(dim=-1)

    def known(self, readings: PartReadings, tree: ConceptTree, targets: Targets) -> Tensor:
        """(N, K) how far each target can be learned from: it is known, and its part is visible."""
        says_how = ~torch.as_tensor(tree.is_part_only)
        return self.visibility(readings, tree)[:, tree.part_of] * targets.weights * says_how

    def zero_shot(self, margins: Tensor, tree: ConceptTree) -> Tensor:
        """Turn (N, K) margins into probabilities."""
        keys = (concept.key for concept in tree.concepts)
        scale, offset = self.scales[positions(keys, map(tuple, self.about.value["concepts"]))].T
        return (scale * margins + offset).sigmoid()

    def fit_scales(
        self, readings: PartReadings, vocabulary: Vocabulary, targets: Targets
    ) -> Tensor:
        """Fit all but the `ColourNet`, and return the photos' margins."""
        self.clear()
        tree, centres = vocabulary.tree, _centres(vocabulary)
        about = {"concepts": [concept.key for concept in tree.concepts], "parts": tree.parts}
        ordinary = F.normalize(readings.features[..., : centres.shape[1]], dim=-1).mean(dim=0)
        in_view = _in_view(readings.presence, tree, targets)
        self.store(about, centres=centres, ordinary=ordinary, in_view=in_view)
        starts = range(0, len(targets.values), _CHUNK)
        margins = torch.cat([self.margins(readings[n : n + _CHUNK], vocabulary) for n in starts])
        known = self.known(readings, tree, targets)
        self.store(about, scales=platt(margins, targets.values, known))
        return margins

    def fit_colours(
        self,
        prior: Tensor,
        readings: PartReadings,
        tree: ConceptTree,
        targets: Targets,
        recolour: float,
    ) -> None:
        """Train the `ColourNet` on the colours of visible parts."""
        among, colours = _colours(tree)
        visible = self.visibility(readings, tree)[:, tree.part_of] > 0.5
        photo, column = (visible & (targets.weights > 0))[:, among].nonzero().T
        if len(photo):
            concept = torch.tensor(among)[column]
            shares = readings.colours[photo, torch.as_tensor(tree.part_of)[concept]]
            examples = (
                prior[photo, concept],
                shares,
                colours[column],
                targets.values[photo, concept],
            )
            self.colour_net.fit(*examples, recolour)


def _in_view(presence: Tensor, tree: ConceptTree, targets: Targets) -> Tensor:
    """(R,) a little under each part's high presences, among the photos that should show it."""
    expected = torch.zeros_like(presence).index_add(
        1, torch.as_tensor(tree.part_of), targets.values
    )
    high = presence.masked_fill(expected <= 0, torch.nan).nanquantile(0.95, dim=0)
    return _IN_VIEW * high.nan_to_num(1).clamp(min=1e-3)


def _centres(vocabulary: Vocabulary) -> Tensor:
    """(R, D) the mean embedding of each part's name and concepts."""
    part_of = torch.as_tensor(vocabulary.tree.part_of, device=vocabulary.parts.device)
    counts = torch.ones_like(vocabulary.parts[:, :1])
    counts = counts.index_add(0, part_of, torch.ones_like(vocabulary.concepts[:, :1]))
    return vocabulary.parts.index_add(0, part_of, vocabulary.concepts) / counts


def _colours(tree: ConceptTree) -> tuple[list[int], Tensor]:
    """Give the numbers of the n colour concepts, and their (n, V) colours, one-hot."""
    named = {k: COLOURS.index(c) for k, one in enumerate(tree.concepts) if (c := colour_of(one))}
    return list(named), torch.eye(len(COLOURS))[list(named.values())]
