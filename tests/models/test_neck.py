from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.models.necks.cost_aggregation import CostAggregationNeck
from oacbm_mm.structures.grounding import Objects
from oacbm_mm.structures.vocabulary import Vocabulary
from tests.models.by_hand import directions, features
from tests.models.scenes import TREE

QUERIES = Vocabulary(TREE, None, directions(0, 50, 120), None).part_queries()


@pytest.fixture
def locate():
    torch.manual_seed(0)
    neck = CostAggregationNeck(2, 2, width=8, window=2, edge_aware=False)
    neck.out.weight.data.normal_()
    encoded = features(torch.randn(1, 2, 2, 4))
    objects = Objects.whole_photos(encoded)
    return lambda queries, known, **how: neck.locate(
        encoded, objects, queries, torch.tensor(known), **how
    )


def test_dropout_hides_one_query_and_treats_another_as_new(locate, monkeypatch):
    blank = replace(QUERIES, embeddings=QUERIES.embeddings * torch.tensor([[0], [1], [1]]))
    expected = locate(blank, [False, False, True]).logits
    monkeypatch.setattr(torch, "rand", lambda *_, **__: torch.tensor([0.19, 0.39, 0.41]))
    parts = locate(QUERIES, [True] * 3, dropout=0.2)
    assert_close(parts.logits, expected)
    assert parts.active.tolist() == [False, True, True] and not parts.maps[:, 0].any()
    assert_close(parts.maps[:, 1:], expected[:, 1:].softmax(dim=1)[:, :2])


def test_a_query_that_is_not_exclusive_competes_with_anything_else_alone(locate):
    parts = locate(QUERIES, [True] * 3, exclusive=False)
    for query in range(3):
        assert_close(parts.maps[:, query], parts.logits[:, [query, 3]].softmax(dim=1)[:, 0])
