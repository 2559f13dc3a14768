import torch

from oacbm_mm.layers.anomaly import PatchGaussian

SPREADS = torch.tensor([5.0] * 4 + [0.2] * 60)[:, None, None]


def good(count):
    return SPREADS * torch.randn(count, 64, 4, 4)


def test_a_small_change_where_good_patches_never_vary_is_the_peak():
    torch.manual_seed(0)
    model, photos = PatchGaussian(), good(10)
    model.fit(good(30), torch.arange(30), ["pit"])
    photos[:, 10:20, 1, 2] += 2
    assert model(photos).flatten(1).argmax(dim=1).tolist() == [6] * 10
    assert model.surprise(model(photos)).min() > 3 > model.surprise(model(good(10))).max()


def test_a_training_photo_lies_as_far_out_as_a_fresh_one_though_it_has_copies():
    torch.manual_seed(0)
    model, photos = PatchGaussian(), torch.randn(8, 64, 4, 4).repeat(3, 1, 1, 1)
    held_out = model.fit(photos, torch.arange(8).repeat(3), ["pit"]).mean()
    fresh = model(torch.randn(50, 64, 4, 4)).mean()
    assert model(photos).mean() < 0.9 * fresh < held_out < 1.1 * fresh
