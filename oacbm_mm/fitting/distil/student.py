"""Teaching a student its stages in order: the maps, the reader, the head."""

import copy
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.fitting.distil.lessons import Lessons
from oacbm_mm.fitting.distil.maps import located, map_agreement, train_maps
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.models.heads.familiarity import Familiarity
from oacbm_mm.structures.examples import Examples, PartReadings
from oacbm_mm.structures.grounding import ConceptScores

_HELD = 10  # One photo in this many.
_REFIT_FROM = 5  # Photos of every class.


def teach(
    student: ConceptModel,
    teacher: ConceptBottleneckHead,
    lessons: Lessons,
    epochs: int,
    seed: int,
    file: Path,
) -> dict[str, float]:
    """Train the student, and measure its agreement with the teacher on the held photos.

    Args:
        teacher: The teacher's head.
        file: Where the training of the maps is saved as it goes.
    """
    held, tree = torch.arange(len(lessons)) % _HELD == 0, student.tree
    train_maps(student.grounder, lessons, (~held).nonzero()[:, 0], epochs, seed, file)
    examples = _fit_reader(student.cpu().grounder, lessons)
    agreement = map_agreement(student.grounder, lessons[held])
    errors = (examples.scores.patch - lessons.patch)[held].abs()
    agreement["score_difference"] = errors.mean().item()
    if tree.objects:
        ours = _classes(_head_for(teacher, examples, ~held, tree), examples.scores, tree)
        theirs = _classes(teacher, ConceptScores(lessons.patch, lessons.cls), tree)
        agreement["same_class"] = 100 * float((ours == theirs)[held.numpy()].mean())
    if student.head is not None:
        student.head = _head_for(teacher, examples, torch.ones_like(held), tree)
    return agreement


def _fit_reader(grounder: DistilledGrounder, lessons: Lessons) -> Examples:
    likeness = Familiarity()
    each = (
        (grounder.attributes.readings(one.features, one.parts), likeness.features(one))
        for one in located(grounder, lessons)
    )
    readings, features = zip(*each, strict=True)
    taught = grounder.tree, lessons.priors, lessons.cls, lessons.visibility
    scores = grounder.attributes.fit(PartReadings.cat(readings), lessons.pooled, *taught)
    return Examples(scores, torch.cat(features), lessons.labels)


def _head_for(
    teacher: ConceptBottleneckHead, examples: Examples, among: Tensor, tree: ConceptTree
) -> ConceptBottleneckHead:
    """Fit a calibrated head again, to the student's own scores and the teacher's answers.

    Any other keeps the teacher's weights, as does one whose classes the photos do not all show.
    """
    head, rows = copy.deepcopy(teacher).cpu(), among & (examples.labels >= 0)
    scores = ConceptScores(examples.scores.patch[rows], examples.scores.cls[rows])
    features, labels = examples.features[rows], examples.labels[rows]
    head.familiarity.clear()  # It knows only the teacher's features.
    if len(labels.unique()) < 2 or not (head.kept.is_fitted and head.rule(tree).trained):
        return head
    if tree != head.trained.tree:
        head.adopt(tree)
    if labels.bincount(minlength=len(tree.objects)).min() >= _REFIT_FROM:
        head.fit(Examples(scores, features, labels), head.findings)
    else:
        head.familiarity.fit(scores.patch, features, labels, tree)
    return head


def _classes(head: ConceptBottleneckHead, scores: ConceptScores, tree: ConceptTree) -> NDArray:
    rule = head.rule(tree)
    return np.array(rule.labels)[rule.logits(scores.under(head.readout).numpy()).argmax(axis=1)]
