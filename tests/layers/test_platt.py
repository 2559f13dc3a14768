import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.layers.platt import platt


def test_platt_finds_each_column_s_probabilities_wherever_its_cue_lies():
    torch.manual_seed(0)
    cues = torch.randn(2000, 2) + torch.tensor([40.0, -7])
    truth = (torch.tensor([3.0, 1]) * (cues - cues.mean(0)) + torch.tensor([-2.0, 1])).sigmoid()
    scale, offset = platt(cues, truth, torch.ones_like(cues))[:-1].T
    assert_close((scale * cues + offset).sigmoid(), truth, atol=0.02, rtol=0)


@pytest.mark.parametrize("labels", ["inverted", "constant", "unknown"])
def test_a_score_never_falls_as_its_cue_rises(labels):
    torch.manual_seed(0)
    cues = torch.randn(200, 3)
    targets, weights = (cues > 0).float(), torch.ones_like(cues)
    targets[:, 0] = 1 - targets[:, 0] if labels == "inverted" else 1
    weights[:, 0] = labels != "unknown"
    assert (platt(cues, targets, weights)[:, 0] > 0.1).all()
