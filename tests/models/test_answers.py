"""What a reader and a head learn from concept labels for each photo."""

import pytest
import torch
import torch.nn.functional as F

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.layers.discovery import PatchRegression, answer_hints
from oacbm_mm.models.heads.calibrated import CalibratedHead
from oacbm_mm.models.readers.answers import AnswerCorrection
from oacbm_mm.models.readers.base import at_most_one
from oacbm_mm.structures.examples import Examples, PartFeatures
from oacbm_mm.structures.grounding import ConceptScores

SHAPES = [Row("", "core", shape, "shape", exclusive=True) for shape in ("round", "oval", "lobed")]
TREE = ConceptTree([*SHAPES, Row("", "core", "dotted"), Row("", "core", "lucky")])
KEYS = [concept.key for concept in TREE.concepts]


def photos(count):
    """The features tell the shape and the dots, with noise. Nothing tells the last concept."""
    shape = F.one_hot(torch.tensor([0.6, 0.3, 0.1]).multinomial(count, True), 3)
    truth = torch.cat([shape, torch.rand(count, 2) < 0.3], dim=1).float()
    features = (F.pad(2 * truth[:, :4], (0, 36)) + torch.randn(count, 40))[:, None]
    return truth, PartFeatures(features, features[..., 0], None, features, torch.zeros(5).long())


def test_many_answers_give_true_probabilities_out_of_fold_as_on_fresh_photos():
    torch.manual_seed(0)
    (truth, parts), (fresh, later), term = photos(400), photos(3000), AnswerCorrection()
    answers = truth.clone()
    answers[::3, 3] = -1
    facets = torch.as_tensor(TREE.exclusive_groups)
    held_out = term.fit(torch.rand(400, 5), parts, KEYS, answers, torch.arange(400), facets)
    held_out, scores = (
        at_most_one(x, TREE) for x in (held_out, term(torch.rand(3000, 5), later, KEYS))
    )
    shares = answers.relu().sum(dim=0) / (answers >= 0).sum(dim=0)
    assert scores.mean(dim=0) == pytest.approx(shares, abs=0.05)
    assert scores[:, :3].sum(dim=1).mean() > 0.95
    assert (fresh - scores)[scores > 0.8].mean().abs() < 0.04
    errors = (scores - fresh).square().mean(dim=0)
    assert (held_out - truth).square().mean(dim=0) == pytest.approx(errors, abs=0.025)
    assert (errors[:4] < 0.7 * fresh.var(dim=0)[:4]).all() and scores[:, 4].std() < 0.1


def test_a_part_is_hinted_where_its_answers_can_be_read():
    torch.manual_seed(0)
    answers, places = (torch.rand(200, 2) < 0.5).float(), torch.rand(200, 9).argsort(dim=1)[:, :2]
    features = 0.3 * torch.randn(200, 9, 8)
    for part in range(2):
        features[torch.arange(200), places[:, part], part] += 2
        features[torch.arange(200), places[:, part], 2 + part] += 4 * answers[:, part] - 2
    ridge = PatchRegression(features, torch.ones(200, 9, 1))
    hints = answer_hints(ridge, answers, torch.eye(2), torch.tensor([False, False]))
    assert (hints.argmax(dim=1) == places).float().mean() > 0.95


@pytest.mark.parametrize("labelled", [True, False])
def test_a_head_that_saw_true_values_is_right_on_them(labelled):
    """The finding that decides the class is read badly, and a score that misleads is read well."""
    torch.manual_seed(0)
    tree = ConceptTree([Row("mole", "rim"), Row("tumour", "veil"), Row("tumour", "dots")])
    labels = torch.arange(400) % 2
    truth = torch.stack([torch.ones(400), labels, (labels + (torch.rand(400) < 0.25)) % 2], dim=1)
    scores = truth.clone()
    scores[:, 1] = (0.5 + 0.25 * torch.randn(400)).clamp(0, 1)
    head = CalibratedHead()
    head.start_training(tree)
    answers = truth if labelled else None
    head.fit(Examples(ConceptScores(scores, scores), torch.rand(400, 4), labels, None, answers))
    for count in (None, 2):  # A sparse head is fitted from what the head kept.
        head.choose("test", concepts_per_class=count)
        right = head.rule(tree).logits(truth.double().numpy()).argmax(axis=1) == labels.numpy()
        assert right.all() == labelled
