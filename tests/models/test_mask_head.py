import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.models import HCMaskHead


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(2, 6, 3, 5), torch.randn(9, 8), torch.randn(2, 3, 24, 40)


@pytest.mark.parametrize("edge_aware", [True, False])
def test_the_mask_depends_on_the_objects_but_not_on_their_order(inputs, edge_aware):
    head, (features, objects, photo) = (
        HCMaskHead(6, 8, edge_aware=edge_aware, loss_decode=()),
        inputs,
    )
    logits = head.segment(*inputs)
    assert logits.shape == (2, 1, 12, 20)
    assert_close(head.segment(features, objects.flip(0), photo), logits)
    assert not torch.allclose(head.segment(features, objects[:1], photo), logits, atol=1e-3)


@pytest.mark.parametrize("clusters", [(), (8, 4)])
def test_the_last_stage_must_leave_one_token(clusters):
    with pytest.raises(ValueError, match="must leave 1 token"):
        HCMaskHead(6, 8, clusters=clusters)
