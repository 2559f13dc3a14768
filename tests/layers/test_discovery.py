import torch
import torch.nn.functional as F

from oacbm_mm.layers.discovery import PatchRegression, find_foreground, find_parts


def scenes(count=60):
    """(n, 8, 8) labels: a head (1) on a body (2), near the middle of ground (0) and sky (3)."""
    torch.manual_seed(0)
    labels = torch.zeros(count, 8, 8, dtype=torch.int64)
    labels[:, :2] = 3
    for one, (y, x) in zip(labels, torch.randint(1, 4, (count, 2)), strict=True):
        one[y : y + 2, x : x + 4], one[y + 2 : y + 4, x : x + 4] = 1, 2
    return labels, torch.randn(4, 16)[labels] + 0.3 * torch.randn(count, 8, 8, 16)


def test_the_object_is_found_off_the_middle_too():
    labels, features = scenes()
    found = F.linear(features.roll(3, dims=2), *find_foreground(features))[..., 0] > 0
    assert (found == ((labels == 1) | (labels == 2)).roll(3, dims=2)).float().mean() > 0.99


def test_noisy_hints_give_clean_maps_and_a_part_off_the_object_is_not_trusted():
    labels, features = (one.flatten(1, 2) for one in scenes())
    truth = F.one_hot(labels)[..., 1:].float()
    # Each photo has a level of its own for each part, which must not count.
    hints = [truth + 2 * torch.randn_like(truth) + 5 * torch.randn(60, 1, 3) for _ in range(2)]
    masks = truth[..., :2].sum(dim=-1, keepdim=True)
    probe, trust = find_parts(
        PatchRegression(features, masks + 1e-6), masks, hints[0], hints[1:], 0 * truth
    )
    peaks = (F.linear(features, *probe) + 100 * masks).argmax(dim=1)
    assert truth.gather(1, hints[0].argmax(dim=1)[:, None])[..., :2].mean() < 0.6
    assert truth.gather(1, peaks[:, None])[..., :2].mean() > 0.95
    assert (trust[:2] > 0.5).all() and trust[2] == 0
