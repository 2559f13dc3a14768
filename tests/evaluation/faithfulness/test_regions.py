import pytest
import torch
from mmpretrain.structures import DataSample

from oacbm_mm.evaluation.faithfulness import edits
from oacbm_mm.evaluation.faithfulness.scenes import scene_of
from tests.models.scenes import TREE, batch


def block(top, left, height, width, side=32):
    region = torch.zeros(side, side, dtype=torch.bool)
    region[top : top + height, left : left + width] = True
    return region


def test_keypoints_give_squares_of_a_quarter_of_the_box_in_the_original_photo():
    top, base = TREE.parts.index("top"), TREE.parts.index("base")
    sample = DataSample(
        metainfo=dict(ori_shape=(64, 128)),
        gt_label=torch.tensor([1]),
        gt_box=torch.tensor([32.0, 8, 96, 56]),
        gt_points=torch.tensor([[top, 64.0, 32], [top, 1, 1]]),
    )
    scene = scene_of(dict(inputs=torch.zeros(3, 32, 32), data_samples=sample), TREE)
    assert scene.object.equal(block(4, 8, 24, 16))
    assert scene.parts.keys() == {top}
    assert scene.parts[top].equal(block(12, 14, 8, 4) | block(0, 0, 8, 4))
    # The lamp's base is green, but it is not in this photo.
    assert [TREE.concepts[k].name for k in scene.truth.nonzero()] == ["top: red"]
    assert base not in scene.parts


def test_a_disc_is_round_in_the_original_photo():
    top = TREE.parts.index("top")
    sample = DataSample(
        metainfo=dict(ori_shape=(64, 128)),
        gt_label=torch.tensor([1]),
        gt_box=torch.tensor([32.0, 8, 96, 56]),
        gt_points=torch.tensor([[top, 64.0, 32], [top, 0, 0]]),
    )
    scene = scene_of(dict(inputs=torch.zeros(3, 32, 32), data_samples=sample), TREE)
    # A radius of 8 is 2 pixels across and 4 down. The second disc is cut by the corner.
    middle, corner = (
        block(12, 15, 8, 2) | block(13, 14, 6, 4),
        block(0, 0, 4, 1) | block(0, 0, 3, 2),
    )
    assert scene.discs[top].equal(middle | corner)


def test_masks_come_before_keypoints():
    inputs, samples = batch()
    scene = scene_of(dict(inputs=inputs[0, :, ::2, ::2], data_samples=samples[0]), TREE)
    assert scene.parts[TREE.parts.index("top")].equal(block(4, 6, 12, 14))
    assert scene.object.equal(block(4, 6, 24, 14))
    assert not scene.discs


@pytest.mark.parametrize("seed", range(20))
def test_the_control_has_the_same_area_and_lies_on_the_other_part(seed):
    sizes = torch.randint(1, 16, (4,), generator=torch.Generator().manual_seed(seed)).tolist()
    own, other = block(0, 3, *sizes[:2]), block(16, 9, *sizes[2:])
    control = edits.equal_area(own, other)
    assert control.sum() == own.sum()
    assert not (control & own).any()
    assert (control & other).sum() == min(own.sum(), other.sum())


def test_no_control_for_a_part_that_fills_most_of_the_photo():
    assert edits.equal_area(block(0, 0, 20, 32), block(24, 0, 4, 4)) is None


def test_a_swap_keeps_the_object_and_brings_nothing_of_the_donors():
    region, donors = block(8, 8, 10, 10), block(2, 14, 28, 16)
    strip = edits.backdrop(torch.where(donors, 200.0, 50.0).expand(3, -1, -1), donors)
    assert strip.shape == (3, 32, 14)
    swapped = edits.on_backdrop(torch.full((3, 32, 32), 9.0), region, strip)
    torch.testing.assert_close(swapped[0], torch.where(region, 9.0, 50.0))


@pytest.mark.parametrize("left", [False, True])
def test_the_region_follows_the_object_into_a_widened_photo(left):
    region = block(6, 6, 12, 12, side=36)
    pixels = (200.0 * region).expand(3, -1, -1)
    photo, moved = edits.widened(pixels, region, torch.zeros(3, 5, 5), left)
    assert moved.equal(block(6, 4 + 12 * left, 12, 8, side=36))
    assert moved.equal(photo[0] > 100)
