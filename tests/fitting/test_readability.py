import pytest
import torch
from sklearn.metrics import roc_auc_score

from oacbm_mm.fitting.readability import LEAST_AUC, readable_concepts
from oacbm_mm.layers.classifiers import folds
from oacbm_mm.structures.examples import Targets


def targets(values, copies=1, **fields):
    index = torch.arange(len(values))
    return Targets(index, index // copies, index * 0, values, torch.ones_like(values), **fields)


@pytest.mark.parametrize("seed", range(3))
def test_with_many_photos_a_concept_is_readable_from_the_least_auc(seed):
    torch.manual_seed(seed)
    truth = (torch.rand(3000, 40) < 0.3).float()
    scores = (torch.linspace(-0.2, 0.5, 40) * truth + torch.randn(3000, 40)).round(decimals=1)
    aucs = torch.tensor([roc_auc_score(*pair) for pair in zip(truth.T, scores.T, strict=True)])
    assert torch.equal(readable_concepts(scores, scores, targets(truth)), aucs > LEAST_AUC)


@pytest.mark.parametrize("copies", [1, 3])
def test_noise_seldom_passes_with_few_photos_however_often_they_are_copied(copies):
    torch.manual_seed(0)
    truth = (torch.arange(24) < 8).float()[:, None].expand(-1, 1000).repeat_interleave(copies, 0)
    scores = torch.rand(24, 1000).repeat_interleave(copies, 0)
    assert readable_concepts(scores, scores, targets(truth, copies)).float().mean() < 0.15


def test_a_constant_score_is_unreadable_and_a_concept_that_all_have_is_not_judged():
    truth, scores = torch.tensor([[1.0, 1], [0, 1]]).repeat(10, 1), torch.full((20, 2), 0.9)
    assert readable_concepts(scores, scores, targets(truth)).tolist() == [False, True]


def test_a_detector_of_the_class_proves_nothing_but_answers_do():
    truth, flat = (torch.arange(20) % 2).float()[:, None], torch.zeros(20, 1)
    assert not readable_concepts(truth, flat, targets(truth))
    assert readable_concepts(truth, flat, targets(truth, answers=truth))


@pytest.mark.parametrize("seed", range(10))
def test_no_fold_parts_a_group_or_takes_a_whole_class(seed):
    torch.manual_seed(seed)
    labels, groups = torch.randint(5, (40,)), torch.randint(25, (40,))
    for held in (masks := folds(labels, groups)):
        assert not torch.isin(groups[held], groups[~held]).any()
        assert torch.isin(labels, labels[~held]).all()
    assert torch.stack(masks).sum() > 20 and torch.stack(masks).sum(dim=0).max() == 1
