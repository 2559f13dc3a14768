"""The value of each loss, worked out by hand.

Labels number the full tree: 0 pink sail (unseen), 1 green base, 2 red top, 3 blue top, 4 white
base, 5 background. Groundings have the seen tree's order: top, base; red, green, blue, white.
"""

from math import log

import pytest
import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from pytest import approx

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.layers.losses import heat_loss
from oacbm_mm.models.losses.grounding_loss import GroundingLoss
from oacbm_mm.models.readers.attribute import ZeroShotReader
from oacbm_mm.models.readers.joint import JointReader
from oacbm_mm.structures.grounding import ConceptScores
from tests.models.by_hand import features, found, grounding
from tests.models.scenes import TREE

SEEN = TREE.seen()
LAMP, ON_TOP = [1], [[2, 55.0, 15.0]]  # A lamp has a red top and a green base.
# This lamp's top is blue, and nobody could tell whether its base is green.
ODD_LAMP = dict(gt_label=LAMP, gt_attributes=[1.0, -1, 0, 1, 0])


def photo(**labels):
    """320 by 80 pixels, resized to 80 by 40."""
    sample = SegDataSample(metainfo=dict(ori_shape=(80, 320), img_shape=(40, 80)))
    for name, values in labels.items():
        values = torch.tensor(values)
        is_map = name in ("gt_sem_seg", "gt_object_mask")
        sample.set_field(PixelData(data=values[:, None]) if is_map else values, name)
    return sample


def everywhere(*probs):
    """The same probabilities at each of a row of six pixels."""
    return torch.tensor(probs)[None, :, None, None].repeat(1, 1, 1, 6)


def losses(grounded, *samples, reader=None, tree=TREE, **settings):
    loss = GroundingLoss(**{"mask": 1.0, "balance": 0.0, **settings})
    return loss(grounded, samples, tree, reader or ZeroShotReader(2))


def attribute_losses(sample, **settings):
    """Of joint queries that give red 0.9, green 0.8, blue 0.3 and white 0.4."""
    probs = torch.tensor([[0.9, 0.8, 0.3, 0.4]], requires_grad=True)
    stages = dict(scores=ConceptScores(probs, probs), objects=found(everywhere(0.8)))
    grounded = grounding(SEEN, everywhere(*[0.2] * 5), joint=True, **stages)
    return losses(grounded, sample, reader=JointReader(2), **settings)


def test_a_photo_s_attribute_labels_count_and_not_its_class_s():
    loss = attribute_losses(photo(**ODD_LAMP))["loss_what"]
    assert loss.item() == approx(-(log(0.1) + log(0.3) + log(0.6)) / 3)
    assert "loss_what" not in attribute_losses(photo(gt_label=LAMP))


def test_a_part_without_a_keypoint_teaches_no_attribute():
    loss = attribute_losses(photo(**ODD_LAMP, gt_points=ON_TOP))["loss_what"]
    assert loss.item() == approx(-(log(0.1) + log(0.3)) / 2)


def test_each_loss_has_its_own_weight():
    sample = photo(**ODD_LAMP, gt_sem_seg=[[2] * 6], gt_object_mask=[[1] * 6])
    weighted = attribute_losses(sample, where=2, mask=3, what=5)
    assert {name: loss.item() for name, loss in weighted.items()} == approx(
        {
            "loss_where": -2 * log(1 / 5),
            "loss_mask": -3 * log(0.8),
            "loss_what": -5 * log(0.1 * 0.3 * 0.6) / 3,
        }
    )


def on_masks(labels, grounded=None, **settings):
    """By default, of a model with no mask head that gives top 0.5, base 0.3 and the rest 0.2."""
    grounded = grounded or grounding(SEEN, everywhere(0.5, 0.3, 0.2))
    return losses(grounded, photo(gt_sem_seg=labels), **settings)["loss_where"].item()


@pytest.mark.parametrize("ignored", [-1, 0, 6, 255], ids=["unknown", "unseen", "K + 1", "padding"])
def test_part_masks_ignore_what_is_no_seen_concept_or_background(ignored):
    loss = on_masks([[2, 3, 1, 5, ignored, ignored]])
    assert loss == approx(-log(0.5 * 0.5 * 0.3 * 0.2) / 4)


def test_background_is_left_to_the_mask_head_if_there_is_one():
    grounded = grounding(SEEN, everywhere(0.5, 0.3, 0.2), objects=found(everywhere(0.8)))
    assert on_masks([[2, 3, 1, 5, 5, 5]], grounded) == approx(-log(0.5 * 0.5 * 0.3) / 3)


def test_at_full_balance_a_small_part_weighs_as_much_as_a_large_one():
    assert on_masks([[2, 2, 2, 3, 3, 1]], balance=1) == approx(-log(0.5 * 0.3) / 2, rel=1e-2)


def test_the_pixels_of_a_hidden_query_are_anything_else():
    grounded = grounding(SEEN, everywhere(0.5, 0.3, 0.2))
    grounded.parts.active[1] = False
    assert on_masks([[2, 2, 2, 2, 1, 1]], grounded) == approx(-(2 * log(5 / 7) + log(2 / 7)) / 3)


def test_with_facets_background_is_what_the_likeliest_concept_leaves():
    tree = ConceptTree([Row("lamp", "top", "red", "colour"), Row("lamp", "top", "round", "shape")])
    grounded = grounding(tree, everywhere(0.6, 0.3, 0.1), joint=True)
    loss = on_masks([[0, 0, 0, 0, 2, 2], [1, 1, -1, -1, 2, 2]], grounded, tree=tree)
    assert loss == approx(-(4 * log(0.6) + 2 * log(0.3) + 4 * log(0.4)) / 10)


@pytest.mark.parametrize("ignored", [-1, 255])
def test_object_masks_weigh_the_foreground_and_ignore_padding(ignored):
    grounded = grounding(SEEN, everywhere(0.5, 0.3, 0.2), objects=found(everywhere(0.8)))
    sample = photo(gt_object_mask=[[1, 0, 0, 0, ignored, ignored]])
    loss = losses(grounded, sample, foreground=2)["loss_mask"]
    assert loss.item() == approx(-(2 * log(0.8) + 3 * log(0.2)) / 5)


def test_the_mask_rises_in_the_box_and_at_keypoints_and_stays_without_a_box():
    inside = torch.zeros(2, 1, 4, 8)
    inside[..., 1:3, 1:5] = 1
    stages = dict(
        features=features(torch.cat([inside, 1 - inside], dim=1)),
        objects=found(torch.full_like(inside, 0.5)),
    )
    grounded = grounding(SEEN, torch.full((2, 3, 4, 8), 1 / 3), **stages)
    boxed = photo(gt_box=[10.0, 10, 50, 30], gt_points=[[2, 75.0, 35.0]])
    losses(grounded, boxed, photo())["loss_mask"].backward()
    with_box, without = grounded.objects.mask_logits.grad
    inside[..., 3, 7] = 1
    assert torch.equal(with_box < 0, inside[0] == 1) and not without.any()


@pytest.mark.parametrize("joint", [False, True])
def test_a_keypoint_teaches_presence_and_a_spot_that_is_round_in_the_original_photo(joint):
    presence = [0.9, 0.1, 0.3, 0.2] if joint else [0.9, 0.2]
    probs = torch.rand(1, len(presence) + 1, 4, 8, generator=torch.Generator().manual_seed(0))
    sample = photo(gt_points=ON_TOP, gt_box=[0.0, 0, 40, 30])
    loss = losses(grounding(SEEN, probs, joint, [presence]), sample, spread=0.5)["loss_where"]
    # In the original, the box is 160 by 60 and a cell 40 by 20. So sigma is 2 cells by 4.
    heat, y, x = torch.zeros(1, 2, 4, 8), torch.arange(4)[:, None], torch.arange(8)
    heat[0, 0] = (-0.5 * (((x - 5) / 2) ** 2 + ((y - 1) / 4) ** 2)).exp()
    parts = probs[:, :2].maximum(probs[:, 2:4]) if joint else probs[:, :2]
    place = heat_loss((parts / probs[:, -1:]).log(), heat).item()
    assert loss.item() == approx(place - log(0.9 * 0.8) / 2, rel=1e-5)
