import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import nnls
from torch.testing import assert_close

from oacbm_mm.layers import discriminant as module
from oacbm_mm.layers.discriminant import calibrated_head, discriminant, temperature

pytestmark = pytest.mark.usefixtures("full_calibration")


def noisy_classes(seed, count):
    """Centred scores of four classes that overlap, their labels, and the tree's signs."""
    owned = torch.rand(4, 12, generator=torch.Generator().manual_seed(0)) < 0.4
    labels, generator = torch.arange(count) % 4, torch.Generator().manual_seed(seed)
    scores = 0.3 * owned[labels] + 0.25 * torch.randn(count, 12, generator=generator)
    return scores - 0.3 * owned.float().mean(0), labels, torch.where(owned, 1, -1)


def test_the_discriminant_is_the_constrained_optimum():
    torch.manual_seed(0)
    root, mean, signs = torch.randn(30, 6), torch.randn(1, 6), torch.tensor([[1, -1, 1, 1, -1, 1]])
    noise = root.T @ root / 30
    factor = torch.linalg.cholesky(noise)
    sizes = nnls(factor.T * signs, torch.linalg.solve(factor, mean[0]))[0]
    assert 0 < (sizes == 0).sum() < 6
    expected = module._DAMPING * signs * torch.tensor(sizes).float()
    assert_close(discriminant(mean, noise, signs).weight, expected, atol=1e-3, rtol=0)


def test_signs_hold_against_the_data_and_a_free_head_follows_it():
    scores, labels, signs = noisy_classes(1, 200)
    signs[0] *= -1
    assert (calibrated_head(scores, labels, signs, None)[0].weight * signs >= 0).all()
    free = calibrated_head(scores, labels, 0 * signs, None)[0]
    assert (free.weight[0] * signs[0]).sum() < -5


def test_a_head_is_as_sure_as_it_is_right_on_other_photos():
    linear = calibrated_head(*noisy_classes(1, 400), None)[0]
    scores, labels, _ = noisy_classes(2, 4000)
    sure, chosen = F.linear(scores, *linear).softmax(dim=1).max(dim=1)
    right = (chosen == labels).float().mean()
    assert 0.7 < right < 0.97 and abs(sure.mean() - right) < 0.03


def test_a_sparse_head_keeps_a_few_concepts_under_the_signs_and_a_reason():
    scores, labels, signs = noisy_classes(1, 200)
    weight = calibrated_head(scores, labels, signs, 2)[0].weight
    assert ((weight != 0).sum(dim=1) == 2).all() and (weight * signs >= 0).all()
    assert (weight > 0).any(dim=1).all()


def test_few_right_answers_are_no_proof_of_certainty():
    logits = 50 * torch.eye(2).repeat(4, 1)
    sure = (logits / temperature(logits, torch.arange(8) % 2)).softmax(dim=1).max()
    assert sure == pytest.approx(9 / 10, abs=0.01)


def test_a_sparse_head_prefers_a_weak_concept_to_the_copy_of_a_strong_one():
    generator = torch.manual_seed(0)
    labels = torch.arange(400) % 2
    noise = torch.randn(400, 4, generator=generator)
    strong, weak = 2.0 * labels + noise[:, 0], 1.2 * labels + noise[:, 1]
    scores = 0.1 * torch.stack([strong, strong + 0.05 * noise[:, 2], weak, noise[:, 3]], dim=1)
    signs = torch.tensor([[-1] * 4, [1] * 4])
    linear, _ = calibrated_head(scores - scores.mean(dim=0), labels, signs, 2)
    used = (linear.weight[1] != 0).tolist()
    assert used in ([True, False, True, False], [False, True, True, False])
