"""Clicks that grow, maps that spread, and stains that are filled in, on made-up features."""

from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F

from oacbm_mm.fitting.probes import fit_marks
from oacbm_mm.layers.growing import Novelty, along_affinities, fill_in
from oacbm_mm.layers.marks import Marks, click_heat, grow_clicks, slopes
from oacbm_mm.models.mask_heads.probe import ProbeMaskHead
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.teaching.maps import locate
from tests.test_devices import Float64

SIDE, WIDTH = 12, 32
DOORS = ["left door", "hood", "right door"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def patches(labels, noise=0.1):
    """Give each label of (n, h, w) a direction of its own, in (n, WIDTH, h, w) features."""
    features = F.one_hot(labels, WIDTH).movedim(-1, 1) * WIDTH**0.5
    return features + noise * torch.randn(features.shape)


def clicks(*places, photos=1):
    """Click part r at the r-th (x, y), in patches."""
    points = torch.tensor([(r, x / SIDE, y / SIDE) for r, (x, y) in enumerate(places)])
    heat = click_heat(points, len(places), (SIDE, SIDE)).repeat(photos, 1, 1, 1)
    clicked = torch.ones(heat.shape[:2], dtype=torch.bool)
    return Marks(heat, ~clicked, clicked)


def test_a_click_grows_within_the_object_unless_it_is_alone_or_drawn():
    marks, masks = clicks((2.5, 5.5), (6.5, 5.5), (10.5, 5.5)), torch.ones(1, 1, SIDE, SIDE)
    masks[..., 8:, :] = 0
    marks.clicked[0, 2] = False
    grown = grow_clicks(marks, masks).heat[0]
    assert grown[0].sum() > 1.5 * marks.heat[0, 0].sum()
    assert grown[0, 8:].max() < 1e-3 and grown[0, 5, 6] < 1e-3
    assert torch.equal(grown[2], marks.heat[0, 2])
    alone = clicks((2.5, 5.5))
    torch.testing.assert_close(grow_clicks(alone, masks).heat, alone.heat)


def test_values_level_out_over_like_patches_and_reach_no_others():
    labels, values = torch.zeros(1, SIDE, SIDE, dtype=torch.int64), torch.zeros(1, 1, SIDE, SIDE)
    labels[:, :2], values[..., 0, :] = 1, 1
    spread = along_affinities(values, patches(labels))[0, 0]
    assert (spread[:2] - 0.5).abs().max() < 0.05 and spread[2:].max() < 0.01


def test_a_small_mark_on_a_surface_keeps_its_value():
    labels = torch.zeros(1, SIDE, SIDE, dtype=torch.int64)
    labels[0, 3, 3] = 1
    surface = patches(labels) + 3  # The mark's cosine with the rest is over 0.9.
    assert along_affinities(labels[:, None].float(), surface)[0, 0, 3, 3] > 0.95


def test_a_stain_takes_the_values_around_it_and_nothing_else_moves():
    (novelty := Novelty()).fit(patches(torch.randint(4, (10, SIDE, SIDE))))
    labels = torch.zeros(1, SIDE, SIDE, dtype=torch.int64)
    labels[:, 6:], labels[:, 1:3, 4:6] = 1, 20
    novel, values = novelty(patches(labels)), 2.0 * (labels[:, None] == 0)
    assert torch.equal(novel[:, 0] > 0.5, labels == 20)
    filled = fill_in(values, novel, 3.0)
    assert filled[novel > 0.5].min() > 1.9
    torch.testing.assert_close(filled[novel == 0], values[novel == 0])
    assert novelty(patches(labels + 8)).max() == 0  # It is strange all over.


@pytest.fixture
def doors():
    """Probes that were taught by clicks, and a fresh photo. Its doors look just the same."""
    labels = torch.zeros(7, SIDE, SIDE, dtype=torch.int64)
    labels[:, 3:9, 2:10], labels[:, 3:9, 4:8] = 1, 2
    frozen = patches(labels).repeat(1, 2, 1, 1)
    head, neck = ProbeMaskHead(2 * WIDTH, WIDTH), ProbeNeck(WIDTH, WIDTH)
    head.fit(frozen)
    neck.novelty.fit(frozen[:, WIDTH:])
    fit_marks(head, neck, frozen[1:], clicks((3, 6), (6, 6), (9, 6), photos=6), DOORS)
    return head, neck, frozen[:1]


def test_clicks_outline_a_part_and_tell_left_from_right(doors):
    hood = F.avg_pool2d(locate(*doors, DOORS, torch.ones(3, WIDTH))[0], 4)[1]
    assert (hood[3:9, 4:8] > 0.5).float().mean() > 0.9 and hood[:2].max() < 0.1
    _, neck, frozen = doors
    assert neck.sides.names == ["left door", "right door"]
    sides = slopes(neck.sides(frozen[:, WIDTH:]))[0, :, 4:8]
    assert sides[0, :, 2:4].mean() > 0.02 > -0.02 > sides[1, :, 2:4].mean()
    assert sides[1, :, 8:10].mean() > 0.02 > -0.02 > sides[0, :, 8:10].mean()


def test_maps_stay_on_their_device_and_use_no_float64(doors, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # "meta" has none.
    head, neck, frozen = (one.to("meta") for one in doors)
    with Float64() as seen:
        maps = locate(head, neck, frozen, DOORS, torch.ones(3, WIDTH, device="meta"))
    assert maps.is_meta and seen.operations == []
