import math

import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.layers.losses import (
    box_cover,
    heat_loss,
    mask_from_box,
    point_heat,
    weighted_bce,
)


def test_a_photo_without_weight_adds_no_loss():
    logits, weight = torch.tensor([[0.0, 9], [9, 9]]), torch.tensor([[1, 0], [0, 0]])
    assert weighted_bce(logits, torch.zeros(2, 2), weight).item() == pytest.approx(math.log(2) / 2)


def test_box_cover_sums_to_the_box_s_area():
    corners = torch.rand(20, 2, 2, generator=torch.Generator().manual_seed(0)).sort(dim=1).values
    cover = box_cover(corners.flatten(1), (5, 7))
    assert_close(cover.mean(dim=(1, 2, 3)), corners.diff(dim=1).prod(dim=2)[:, 0])
    assert box_cover(torch.tensor([[0.5, 0, 1, 0.25]]), (2, 2)).tolist() == [[[[0, 0.5], [0, 0]]]]


def test_background_inside_a_box_is_told_from_the_object():
    shape = torch.zeros(1, 1, 8, 8)
    shape[..., 2:6, 2:4] = shape[..., 4:6, 2:6] = 1
    guess = mask_from_box(
        torch.tensor([[2, 2, 6, 6]]) / 8, torch.cat([shape, 1 - shape], 1), (8, 8)
    )
    assert_close(guess, shape, atol=0.01, rtol=0)


def test_a_paired_part_has_two_peaks_and_a_hidden_part_none():
    points = torch.tensor([[1, 1.5 / 8, 0.5 / 4], [1, 6.5 / 8, 2.5 / 4]])
    heat = point_heat(points, torch.tensor([0.1, 0.1]), 2, (4, 8))
    assert (heat == 1).nonzero().tolist() == [[1, 0, 1], [1, 2, 6]] and not heat[0].any()
    right = 10 * heat[None] - 5
    assert heat_loss(right, heat[None]) < heat_loss(right.flip(-1), heat[None])


def test_a_box_around_nearly_the_whole_photo_is_all_object():
    guidance, box = torch.eye(2).repeat(4, 4)[None, None], torch.tensor([[0, 0, 1, 0.95]])
    guess = mask_from_box(box, torch.cat([guidance, 1 - guidance], 1), (8, 8))
    assert (guess[..., :7, :] == 1).all()


def test_the_heat_loss_places_the_visible_parts_and_sets_the_level_of_all():
    probs, heat = torch.tensor([[[0.8, 0.5], [0.1, 0.1]], [[1, 0.5], [0, 0]]])[:, None, :, None]
    place = -(
        0.8 * math.log(4 / 5) + 0.2 * math.log(1 / 5)
    )  # Heat squared, against odds of 4 to 1.
    level = -math.log(0.8 * 0.5 * 0.9 * 0.9) / 4
    assert heat_loss(probs.logit(), heat).item() == pytest.approx(place + 30 * level)
