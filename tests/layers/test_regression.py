import pytest
import torch
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from oacbm_mm.layers.regression import platt, ridge


def test_ridge_is_scikit_learn_s_and_holds_each_example_out():
    torch.manual_seed(0)
    x, y, weights = torch.randn(60, 30), torch.randn(60, 2), torch.rand(60) + 0.5
    fitted = ridge(x, y, weights, penalty=0.5)
    alpha = 0.5 * (weights @ (x - fitted.mean).square()).mean().item()
    theirs = Ridge(alpha).fit(x, y, weights)
    assert_close(fitted.weight, torch.tensor(theirs.coef_).float(), atol=1e-4, rtol=0)
    without = Ridge(alpha, fit_intercept=False).fit(
        (x - fitted.mean)[1:], (y - fitted.bias)[1:], weights[1:]
    )
    expected = torch.tensor(without.predict((x - fitted.mean)[:1])).float() + fitted.bias
    assert_close(fitted.held_out[:1], expected, atol=1e-4, rtol=0)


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
