"""Calibration: fitting the reader and the head at once, on the training photos."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.concepts.colours import COLOURS, colour_of
from oacbm_mm.concepts.findings import contradictions
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.colours import SHADES
from oacbm_mm.models.losses.grounding_loss import attribute_targets
from oacbm_mm.models.probes import seen_labels
from oacbm_mm.structures.examples import Batches, Examples, PartReadings, Targets
from oacbm_mm.structures.grounding import ConceptScores
from oacbm_mm.structures.rule import VISIBLE_FROM

if TYPE_CHECKING:
    from oacbm_mm.models.base import ConceptModel

MAX_PHOTOS = 5000
"""The reader and the head are fitted on at most this many photos, taken evenly from the classes."""
MAX_CONCEPTS = 4000
"""`oacbm fit` calibrates no larger tree: time and memory grow with the square of this."""
_NOT_THERE, _PLAINLY_THERE = 0.05, 0.5  # Shares of a part's pixels that have a colour.
_UNLISTED = 0.25  # The weight of a concept that the class does not own, as an example of absence.


def calibrate(model: "ConceptModel", batches: Batches) -> None:
    """Fit the reader, and then the head on what that would say of photos that it had not seen."""
    reader, head, tree = model.grounder.reader, model.head, model.tree.seen()
    if head is not None:
        head.familiarity.clear()
    parts, *others = zip(*_read(model, batches), strict=True)
    patch, cls, presence, features, values, labelled, answers, labels = map(torch.cat, others)
    if parts[0] is not None:
        readings, device = PartReadings.cat(parts), next(reader.buffers()).device
        targets = Targets(values.relu(), (values >= 0).float(), labels)
        targets = _doubting_the_tree(targets, ~labelled, readings, tree)
        patch = reader.cpu().fit(readings, model.grounder.vocabulary(tree), targets, answers)
        reader.to(device)
    patch, cls, presence, features, labels = (
        one[labels >= 0] for one in (patch, cls, presence, features, labels)
    )
    if head is not None and len(labels.unique()) > 1:
        visible = ((presence >= VISIBLE_FROM) | torch.as_tensor(tree.is_part_only)).numpy()
        doubtful = np.isin(np.array(tree.parts), model.grounder.doubtful_parts(tree))
        visible &= ~doubtful[tree.part_of]
        findings = contradictions(tree, patch.numpy(), visible, labels.numpy())
        head.fit(Examples(ConceptScores(patch, cls), features, labels), findings)


def _read(model: "ConceptModel", batches: Batches) -> Iterator[tuple[Any, ...]]:
    grounder, tree = model.grounder, model.tree.seen()
    seen = positions(tree.concepts, model.tree.concepts)
    unasked = torch.full((len(model.tree.concepts),), -1.0)
    for inputs, samples in batches("Reading the training photos", MAX_PHOTOS):
        one = grounder.ground(grounder.encode(inputs), tree)
        readings = grounder.reader.readings(one.features, one.parts)
        presence = one.parts.presence[:, one.parts.concept_to_map]
        features = presence if model.head is None else model.head.familiarity.features(one)
        targets = attribute_targets(one, samples, model.tree)
        values = one.scores.patch, one.scores.cls, presence, features, targets
        labelled = torch.tensor(["gt_attributes" in sample for sample in samples])
        readings = readings and PartReadings.cat([readings])  # To the CPU.
        answers = torch.stack([sample.get("gt_answers", unasked).cpu() for sample in samples])
        labels = seen_labels(samples, model.tree)
        yield readings, *(x.float().cpu() for x in values), labelled, answers[:, seen], labels


def _doubting_the_tree(
    targets: Targets, from_class: Tensor, readings: PartReadings, tree: ConceptTree
) -> Targets:
    """Correct the targets of the (N,) photos that have only what their class owns.

    A tree does not list all that a class has, and not every crocus is purple. Were its word taken
    for each photo, a score would learn to name the class.
    """
    names = [colour_of(concept) for concept in tree.concepts]
    shares = readings.colours[:, tree.part_of, positions(names, COLOURS)]
    colours = torch.tensor([name in SHADES for name in names])
    owned, part_of = targets.values > 0, torch.as_tensor(tree.part_of)
    named = torch.zeros_like(readings.presence).index_add(1, part_of, (owned & colours).float())
    unknown = colours & ~owned & ((named[:, part_of] == 0) | (shares > _PLAINLY_THERE))
    values = targets.values.masked_fill(colours & (shares < _NOT_THERE), 0)
    weights = targets.weights * torch.where(owned, 1, _UNLISTED) * ~unknown
    rows = from_class[:, None]
    return Targets(
        values.where(rows, targets.values), weights.where(rows, targets.weights), targets.labels
    )
