"""The one function that fits a model's stages in closed form.

`oacbm fit`, `teach`, `distil` and the training hook all call it, and differ in their `Targets`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.concepts.findings import contradictions
from oacbm_mm.fitting.extract import Extracted, extract
from oacbm_mm.fitting.probes import fit_probes, fit_zoom
from oacbm_mm.fitting.readability import readable_concepts
from oacbm_mm.fitting.targets import Batches, soften_class_level_targets
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.proposers.names import SURROUNDINGS
from oacbm_mm.models.readers.attribute import AttributeReader
from oacbm_mm.structures.examples import Examples, PartFeatures, Targets
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores
from oacbm_mm.structures.rule import VISIBLE_FROM

MAX_PHOTOS = 5000
"""The reader and the head are fitted on at most this many photos, taken evenly from the classes."""
MAX_CONCEPTS = 4000
"""`oacbm fit` calibrates no larger tree: time and memory grow with the square of this."""


@dataclass(frozen=True, eq=False)
class Fit:
    """What fitting made of its N photos.

    Attributes:
        photos: Their features, and their scores under the fitted reader.
        held_out: Their (N, K) scores, each as if the reader's regressions had left its photo out.
        logits: Their (N, C) out-of-fold logits for the seen classes, if the head was fitted.
            A photo with no class has NaN.
    """

    photos: Extracted
    targets: Targets
    held_out: ConceptScores
    logits: Tensor | None = None

    @property
    def examples(self) -> Examples:
        """The photos that have a class, as a head learns from them."""
        targets, features = self.targets, self.photos.familiarity_features
        examples = Examples(
            self.held_out, features, targets.labels, targets.groups, targets.answers
        )
        return examples[targets.labels >= 0]


@torch.no_grad()
def fit_model(
    model: ConceptModel, batches: Batches, fit_head: bool = True, max_photos: int = MAX_PHOTOS
) -> Fit:
    """Fit the probes, the reader, the head and the object context, as far as the model has them.

    Each photo is grounded once.

    Args:
        model: In evaluation mode, after `start_training`.
        fit_head: False to keep the head as it is.
    """
    grounder, reader, tree = model.grounder, model.grounder.reader, model.tree.seen()
    if grounder.has_probes:
        fit_zoom(grounder, batches)
        batches = fit_probes(grounder, batches)
    for_reader = isinstance(reader, AttributeReader) and (model.calibrate or reader.fits_detectors)
    photos, targets = _read(model, batches("Reading the training photos", max_photos), for_reader)
    fit = Fit(photos, targets, photos.scores)
    if photos.parts is not None:
        assert photos.parts.colours is not None
        vocabulary, device = grounder.vocabulary(tree), reader.colour_net.weights.device
        softened = soften_class_level_targets(targets, photos.parts.colours, tree)
        held_out = reader.cpu().fit(photos.parts, vocabulary, softened)
        fit = Fit(replace(photos, scores=reader.score(photos.parts, vocabulary)), targets, held_out)
        if targets.visibility is None:  # A student has its teacher's verdicts.
            _note_unreadable(model, fit, photos.parts)
        reader.to(device)
    if fit_head and model.head is not None and len(fit.examples.labels.unique()) > 1:
        fit = replace(fit, logits=_fit_head(model, fit))
    if model.context_scale and targets.in_mask is not None:
        model.context.fit(photos.context_features, targets.in_mask, tree)
    if model.proposer and model.proposer.by_name:
        grounder.text.rows(SURROUNDINGS)  # The checkpoint then needs no language model.
    return fit


def _read(
    model: ConceptModel, batches: Iterator[tuple[ImageFeatures, Targets]], for_reader: bool
) -> tuple[Extracted, Targets]:
    """Ground every batch. Small tensors are joined as it goes, or they would fragment the heap."""
    rows = ((extract(model, x, for_reader), replace(y, heat=None)) for x, y in batches)
    chunks = []
    while chunk := list(islice(rows, 16)):
        chunks.append([column[0].cat(column) for column in zip(*chunk, strict=True)])
    photos, targets = (column[0].cat(column) for column in zip(*chunks, strict=True))
    return photos, targets


def _note_unreadable(model: Any, fit: Fit, parts: PartFeatures) -> None:
    """Have the grounder and the head keep the concepts that are read no better than by chance."""
    tree, reader, unaided = model.tree.seen(), model.grounder.reader, fit.held_out.patch
    if fit.targets.class_level:
        aided = reader.detectors.knows(concept.key for concept in tree.concepts)
        unaided = reader.by_text(parts, model.grounder.vocabulary(tree)).where(aided, unaided)
    readable = readable_concepts(fit.held_out.patch, unaided, fit.targets)
    keys = [concept.key for concept in compress(tree.concepts, ~readable)]
    for stage in filter(None, [model.grounder, model.head]):
        stage.trained.update(unreadable=keys)


def _fit_head(model: Any, fit: Fit) -> Tensor:
    """Fit the head, note where the photos contradict the tree, and give out-of-fold logits."""
    tree, labelled, examples = model.tree.seen(), fit.targets.labels >= 0, fit.examples
    logits = torch.full((len(labelled), len(tree.objects)), torch.nan)
    logits[labelled] = model.head.fit(examples)
    if model.calibrate:
        visible = (fit.photos.presence[labelled] >= VISIBLE_FROM).numpy() | tree.is_part_only
        visible &= ~np.isin(np.array(tree.parts), model.grounder.doubtful_parts(tree))[tree.part_of]
        visible &= model.grounder.readable(tree)
        scores, labels = examples.scores.patch.numpy(), examples.labels.numpy()
        model.head.trained.update(findings=contradictions(tree, scores, visible, labels))
    return logits
