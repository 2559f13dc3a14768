import pytest
import torch
from mmengine.structures import BaseDataElement

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation.tally import Tally, share


def test_a_share_pools_the_photos_counts():
    assert share("key", [(1, 1), (1, 9), (0, 0)])["key"][0] == 20
    assert share("key", [(0, 0)]) == share("key", []) == {}


def test_the_interval_of_a_share_is_the_binomial_s_95_percent():
    # 1.96 standard errors of 5. A 90% interval would begin at 42.
    assert share("key", [(1, 1), (0, 1)] * 50)["key"] == pytest.approx((50, 40.2, 59.8), abs=1.25)


def test_accuracy_leaves_out_the_photos_of_unseen_objects():
    tally = Tally(ConceptTree([Row("car", "a"), Row("van", "b"), Row("bus", "c", split="unseen")]))
    pairs = torch.tensor([(0, 0), (1, 0), (1, 1), (1, 1), (2, 0)])
    tally.add(BaseDataElement(gt_label=truth, pred_label=guess) for truth, guess in pairs)
    assert tally.figures()["accuracy/top1"][0] == 75


def test_a_photo_called_unknown_is_a_miss_only_among_the_answered():
    tally, car = Tally(ConceptTree([Row("car", "a"), Row("van", "b")])), torch.tensor(0)
    tally.add(BaseDataElement(gt_label=car, pred_label=car, pred_unknown=x) for x in (True, False))
    figures = tally.figures()
    assert (figures["accuracy/top1"][0], figures["accuracy/answered"][0]) == (100, 50)
