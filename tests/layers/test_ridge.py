import pytest
import torch
from sklearn import linear_model
from torch.testing import assert_close

from oacbm_mm.layers.ridge import Ridge


def problem(examples):
    torch.manual_seed(0)
    return 3 + torch.randn(examples, 30), torch.randn(examples, 2), torch.rand(examples) + 0.5


@pytest.mark.parametrize("examples", [10, 60])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_is_scikit_learn_s(examples, intercept):
    x, y, weights = problem(examples)
    weight, bias = Ridge(x, 0.5, weights, intercept=intercept).fit(y)
    alpha = 0.5 * weights.sum().item()
    theirs = linear_model.Ridge(alpha, fit_intercept=intercept).fit(x, y, weights)
    assert_close(weight, torch.tensor(theirs.coef_).float(), atol=1e-4, rtol=0)
    assert_close(bias, torch.zeros(2) + torch.tensor(theirs.intercept_).float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("examples", [12, 60])
@pytest.mark.parametrize("together", [1, 3])
def test_each_example_or_group_is_left_out(examples, together):
    x, y, weights = problem(examples)
    without = linear_model.Ridge(0.5 * weights.sum().item())
    without.fit(x[together:], y[together:], weights[together:])
    found = Ridge(x, 0.5, weights).leave_one_out(y, torch.arange(examples) // together)
    expected = torch.tensor(without.predict(x[:together])).float()
    assert_close(found[:together], expected, atol=2e-3, rtol=0)


def test_a_relative_penalty_follows_the_inputs_scale():
    x, y, weights = problem(60)
    small, large = (Ridge(k * x, 0.5, weights, relative=True).leave_one_out(y) for k in (1, 50))
    assert_close(small, large, atol=1e-4, rtol=0)
