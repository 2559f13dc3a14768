"""The reader of factorised queries: one map a part, and each attribute read under that map."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.colours import COLOURS, colour_of
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.layers.colours import ColourNet
from oacbm_mm.layers.discriminant import class_means
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.pooling import paired_products, pool_features
from oacbm_mm.layers.probe import LinearProbe
from oacbm_mm.layers.ridge import Ridge
from oacbm_mm.models.readers.answers import PENALTIES, AnswerCorrection
from oacbm_mm.models.readers.base import BaseReader, at_most_one, cls_scores
from oacbm_mm.models.readers.text_prior import TextPrior
from oacbm_mm.models.readers.visibility import Visibility
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.registry import register
from oacbm_mm.structures.examples import MANY_ANSWERS, PartFeatures, Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, PartMaps
from oacbm_mm.structures.vocabulary import Queries, Vocabulary

_TEXT_SHARE = 0.03  # What a unit of the text's margin adds to a detector's probability.
_CLASS_LEVEL_PENALTY = 30.0  # A stiffer detector follows the attribute more, and the class less.
_FEW_CLASSES = 10  # More give it more counterexamples, and its penalty falls in proportion.
_DEFECT_PENALTY = 6.0  # Items are often shot several times, which makes a chosen one too low.
_SUREST = 1e-3  # A fitted probability stays this far from 0 and 1.


@register("MODELS")
class AttributeReader(BaseReader):
    """Scores a concept as its part's visibility times its attribute's probability.

    That probability has four terms, and each is left out where nothing was fitted for it:
    a `TextPrior`, a linear detector on the features under the part's map, a `ColourNet` on the
    pixels there, and an `AnswerCorrection`. A second one corrects the visibility, where labels say
    on which photos a part is there. All are fitted by `fit`, and none by the optimiser.

    Args:
        in_channels: The width of the features. A `Grounder` fills it in.
        recolour: The share of the colour net's examples whose part is given another colour. More
            makes colours follow the pixels more, and the class less. None fits no colour net.
        penalty: The ridge penalty of detectors that learn from attribute labels, relative
            to the features' variance.
        class_share: One person's label is noisy, so this share of a detector's target is the mean
            label of the photo's class.
        stretch: Ridge regression draws outputs to their mean, which blurs the classes. They are
            stretched back towards their targets' spread, by at most this factor.
    """

    prunable = True
    fits_detectors = True

    def __init__(
        self,
        in_channels: int,
        recolour: float | None = 0.15,
        penalty: float = 4.0,
        class_share: float = 0.65,
        stretch: float = 1.0,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(in_channels, init_cfg)
        if recolour is not None and not 0 <= recolour <= 1:
            raise UserError(f"The reader's recolour is {recolour}. Give a number from 0 to 1.")
        self.recolour, self.penalty = recolour, penalty
        self.class_share, self.stretch = class_share, stretch
        self.visibility, self.text = Visibility(), TextPrior()
        self.detectors, self.cls_detectors = LinearProbe(), LinearProbe()
        self.colour_net, self.answers = ColourNet(), AnswerCorrection()
        self.part_answers = AnswerCorrection()

    @property
    def is_fitted(self) -> bool:
        return self.visibility.value is not None

    def queries(self, vocabulary: Vocabulary) -> Queries:
        return vocabulary.part_queries()

    def start_training(self, tree: ConceptTree) -> None:
        self.visibility.set(None)
        self.colour_net.weights.zero_()
        for term in (
            self.text,
            self.detectors,
            self.cls_detectors,
            self.answers,
            self.part_answers,
        ):
            term.clear()

    def forward(
        self, features: ImageFeatures, vocabulary: Vocabulary, parts: PartMaps
    ) -> ConceptScores:
        with torch.autocast(parts.maps.device.type, enabled=False):  # Its terms nearly cancel.
            return self.score(self.extract(features, parts, self.is_fitted), vocabulary)

    def extract(self, features: ImageFeatures, parts: PartMaps, colours: bool) -> PartFeatures:
        """Pool all that `score` and `fit` read. No loss moves a map through its features."""
        maps = parts.maps.detach()
        return PartFeatures(
            pool_features(features.frozen.float(), maps),
            parts.presence,
            self.colour_net.shares(features.pixels, maps) if colours else None,
            features.towers.pooled.float(),
            parts.concept_to_map,
        )

    def score(self, parts: PartFeatures, vocabulary: Vocabulary) -> ConceptScores:
        """Give the (N, K) scores."""
        probabilities = self.prior(parts, vocabulary)
        if self.is_fitted:
            probabilities = self.with_colours(probabilities, parts, vocabulary.tree)
            probabilities = self.answers(probabilities, parts, _keys(vocabulary.tree))
        return self._scores(probabilities, self._visible(parts, vocabulary.tree), parts, vocabulary)

    def _visible(self, parts: PartFeatures, tree: ConceptTree) -> Tensor:
        """Give the (N, K) visibility of each concept's part."""
        keys = [(concept.part, "") for concept in tree.concepts]
        return self.part_answers(self.visibility(parts, tree), parts, keys).clamp(0.0, 1.0)

    def prior(self, parts: PartFeatures, vocabulary: Vocabulary) -> Tensor:
        """Give each attribute's (N, K) probability from the towers alone, not yet cut to 0..1."""
        margins, keys = self.text.margins(parts, vocabulary), _keys(vocabulary.tree)
        prior = self.text(margins, vocabulary.tree)
        if not self.detectors.is_fitted:
            return prior
        weight, bias = self.detectors.select(keys, self.in_channels)
        detected = paired_products(parts.features, weight, parts.map_of) + bias
        # Stored detectors that gradients trained give logits.
        detected = detected + _TEXT_SHARE * margins if self.is_fitted else detected.sigmoid()
        return detected.where(self.detectors.knows(keys), prior)

    def by_text(self, parts: PartFeatures, vocabulary: Vocabulary) -> Tensor:
        """Give the (N, K) scores of the text prior alone."""
        prior = self.text(self.text.margins(parts, vocabulary), vocabulary.tree)
        return self.visibility(parts, vocabulary.tree) * prior

    def with_colours(self, prior: Tensor, parts: PartFeatures, tree: ConceptTree) -> Tensor:
        """Correct the colours among (N, K) probabilities by the pixels, and cut all to 0..1."""
        concepts, colours = _colour_concepts(tree)
        if concepts and parts.colours is not None:
            shares = parts.colours[:, parts.map_of[concepts]]
            seen = self.colour_net(prior[:, concepts], shares, colours.to(shares).expand_as(shares))
            prior = prior.index_copy(1, torch.tensor(concepts, device=prior.device), seen)
        return prior.clamp(0.0, 1.0)

    def _scores(
        self, probabilities: Tensor, visibility: Tensor, parts: PartFeatures, vocabulary: Vocabulary
    ) -> ConceptScores:
        tree = vocabulary.tree
        if self.is_fitted:
            probabilities = probabilities.clamp(_SUREST, 1 - _SUREST)
        part_only = torch.as_tensor(tree.is_part_only, device=probabilities.device)
        probabilities = at_most_one(probabilities.masked_fill(part_only, 1.0), tree)
        patch = visibility * probabilities
        if vocabulary.concepts.shape[1]:  # A student reads no text, and has detectors instead.
            return ConceptScores(
                patch, cls_scores(parts.pooled, vocabulary), probabilities, visibility
            )
        cls = F.linear(parts.pooled, *self.cls_detectors.select(_keys(tree), parts.pooled.shape[1]))
        cls = at_most_one(cls.clamp(0.0, 1.0), tree).where(
            self.cls_detectors.knows(_keys(tree)), patch
        )
        return ConceptScores(patch, cls, probabilities, visibility)

    def fit(self, parts: PartFeatures, vocabulary: Vocabulary, targets: Targets) -> ConceptScores:
        """Fit every term in turn, on the CPU.

        Returns:
            The (N, K) scores, each as if the detectors and the answers had left its photo out.
        """
        tree = vocabulary.tree
        visibility = self._fit_visibility(parts, tree, targets)
        weights = visibility * targets.weights * ~torch.as_tensor(tree.is_part_only)
        margins = self.text.fit(parts, vocabulary, targets.values, weights)
        prior = self.text(margins, tree)
        if self.fits_detectors:
            detected = self._fit_detectors(parts, tree, targets, weights, margins)
            prior = detected.where(self.detectors.knows(_keys(tree)), prior)
        if self.recolour is not None:
            self._fit_colours(prior, parts, tree, targets, (visibility > 0.5) & (weights > 0))
        probabilities = self.with_colours(prior, parts, tree)
        answers, facets = _answers(targets), torch.as_tensor(tree.exclusive_groups)
        answers = answers.masked_fill(torch.as_tensor(tree.is_part_only), -1)
        probabilities = self.answers.fit(
            probabilities, parts, _keys(tree), answers, targets.groups, facets
        )
        scores = self._scores(probabilities, visibility, parts, vocabulary)
        if targets.cls is None:
            return scores
        linear, cls = self._regress(Ridge(parts.pooled, self.penalty, relative=True), targets.cls)
        self.cls_detectors.assign(_keys(tree), linear)
        return replace(scores, cls=at_most_one(cls.clamp(0.0, 1.0), tree))

    def _fit_visibility(self, parts: PartFeatures, tree: ConceptTree, targets: Targets) -> Tensor:
        """Give the (N, K) visibility out of fold, having learned on which photos a part is there.

        Answers on a part's name say so. Where a class is defined by absence, so does the class.
        """
        self.visibility.fit(parts.presence, tree, targets)
        part_of, bare = torch.as_tensor(tree.part_of), torch.as_tensor(tree.is_part_only)
        there, answers = torch.full_like(parts.presence, -1), _answers(targets)
        if tree.by_absence.any():
            has = torch.as_tensor(tree.has_part).float()
            there = F.pad(has, (0, 0, 0, 1), value=-1)[targets.labels]
            there[:, part_of[(answers >= 0).sum(dim=0) >= MANY_ANSWERS]] = -1
        there[:, part_of[bare]] = answers[:, bare].where(
            answers[:, bare] >= 0, there[:, part_of[bare]]
        )
        first = [tree.part_of.tolist().index(part) for part in range(len(tree.parts))]
        visibility, keys = (
            self.visibility(parts, tree)[:, first],
            [(part, "") for part in tree.parts],
        )
        by_part = replace(parts, map_of=parts.map_of[first])
        penalties = PENALTIES if (answers[:, bare] >= 0).any() else [_DEFECT_PENALTY]
        held_out = self.part_answers.fit(
            visibility, by_part, keys, there, targets.groups, None, penalties
        )
        return held_out[:, part_of].clamp(0.0, 1.0)

    def _fit_detectors(
        self,
        parts: PartFeatures,
        tree: ConceptTree,
        targets: Targets,
        weights: Tensor,
        margins: Tensor,
    ) -> Tensor:
        """Fit one ridge regression a part, and return the (N, K) leave-one-out priors.

        From what classes own, only an attribute that several classes share gets a detector. That of
        one class would be a detector of the class. A colour is left to the pixels.
        """
        mean = (weights * targets.values).sum(dim=0) / weights.sum(dim=0).clamp(min=1e-6)
        values, labels = targets.values.where(targets.weights > 0, mean), targets.labels
        penalty, wanted = self.penalty, torch.ones(len(tree.concepts), dtype=torch.bool)
        if targets.class_level:
            penalty = _CLASS_LEVEL_PENALTY * _FEW_CLASSES / max(len(tree.objects), _FEW_CLASSES)
            shared = tree.ownership.sum(axis=0) > 1
            wanted = torch.as_tensor(shared & ~tree.is_part_only)
            wanted[_colour_concepts(tree)[0]] = False
        elif (labels >= 0).all():
            means = class_means(values, labels, len(tree.objects))
            values = values.lerp(means[labels], self.class_share)
        visibility, text = self.visibility(parts, tree).clamp(min=0.05), _TEXT_SHARE * margins
        level = (visibility * text).sum(dim=0) / visibility.sum(dim=0)
        weight, bias = torch.zeros(len(level), self.in_channels), torch.zeros_like(level)
        held_out = torch.zeros_like(values)
        for part in torch.as_tensor(tree.part_of)[wanted].unique().tolist():
            concepts = torch.as_tensor(tree.part_of == part)
            ridge = Ridge(parts.features[:, part], penalty, visibility[:, concepts][:, 0], True)
            linear, held_out[:, concepts] = self._regress(
                ridge, values[:, concepts], targets.groups
            )
            weight[concepts], bias[concepts] = linear
        keys = list(compress(_keys(tree), wanted))
        self.detectors.assign(keys, Linear(weight[wanted], (bias - level)[wanted]))
        return held_out + text - level

    def _regress(
        self, ridge: Ridge, targets: Tensor, groups: Tensor | None = None
    ) -> tuple[Linear, Tensor]:
        """Fit and stretch (n, K) targets, and give their leave-one-out predictions too."""
        (weight, bias), held_out = ridge.fit(targets), ridge.leave_one_out(targets, groups)
        mean = ridge.weights @ targets
        wanted, found = (ridge.weights @ (values - mean).square() for values in (targets, held_out))
        stretch = (wanted / found.clamp(min=1e-12)).clamp(1, self.stretch)
        linear = Linear(stretch[:, None] * weight, mean.lerp(bias, stretch))
        return linear, mean + stretch * (held_out - mean)

    def _fit_colours(
        self, prior: Tensor, parts: PartFeatures, tree: ConceptTree, targets: Targets, used: Tensor
    ) -> None:
        """Train the colour net on the colours among the (N, K) `used` targets."""
        concepts, colours = _colour_concepts(tree)
        photo, column = used[:, concepts].nonzero().T
        if len(photo) and parts.colours is not None and self.recolour is not None:
            concept = torch.tensor(concepts)[column]
            inputs = prior[photo, concept], parts.colours[photo, parts.map_of[concept]]
            values = targets.values[photo, concept]
            self.colour_net.fit(*inputs, colours[column], values, self.recolour)

    def untrained(self, tree: ConceptTree, trained: TrainedTree) -> dict[str, list[str]]:
        queries = set(trained.value["queries"])
        pairs = zip(tree.concepts, trained.untrained(tree).tolist(), strict=True)
        return {
            "parts": [part for part in tree.parts if part not in queries],
            "concepts": [concept.name for concept, new in pairs if new and concept.attribute],
        }

    def pixel_logits(
        self, grounding: Grounding, concept_ids: Tensor, scale: float, pooling: float
    ) -> Tensor:
        """Add each attribute's evidence to its part's log-probability.

        That is the detectors' if every attribute has one, and else the text's: they do not compare.
        """
        log_probs = super().pixel_logits(grounding, concept_ids, scale, pooling)
        described = [key for key in _keys(grounding.vocabulary.tree) if key[1]]
        attributes = grounding.scores.attributes
        if not described:
            return log_probs
        if attributes is not None and self.detectors.knows(described).all():
            return log_probs + attributes[:, concept_ids, None, None].clamp(min=1e-20).log()
        patches, parts = grounding.features.towers.patches, grounding.parts
        texts = grounding.vocabulary.concepts[concept_ids]
        pooled = pool_features(F.normalize(patches, dim=1), parts.maps)
        mean = paired_products(pooled, texts, parts.concept_to_map[concept_ids])[..., None, None]
        cosines = cosine_maps(patches, texts).float().lerp(mean.float(), pooling)
        return log_probs + resize(scale * cosines.contiguous(), parts.maps.shape[-2:])


@register("MODELS")
class ZeroShotReader(AttributeReader):
    """The same with no detectors, so that seen and unseen concepts are read alike."""

    fits_detectors = False

    def __init__(
        self,
        in_channels: int,
        recolour: float | None = 0.15,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(in_channels, recolour, init_cfg=init_cfg)


def _answers(targets: Targets) -> Tensor:
    return torch.full_like(targets.values, -1) if targets.answers is None else targets.answers


def _keys(tree: ConceptTree) -> list[tuple[str, str]]:
    return [concept.key for concept in tree.concepts]


def _colour_concepts(tree: ConceptTree) -> tuple[list[int], Tensor]:
    """Give the numbers of the n colour concepts, and their (n, V) colours, one-hot."""
    colours = enumerate(map(colour_of, tree.concepts))
    named = {number: COLOURS.index(colour) for number, colour in colours if colour}
    return list(named), torch.eye(len(COLOURS))[list(named.values())]
