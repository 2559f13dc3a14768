import pytest
import torch

from oacbm_mm.layers.instances import keep_main_object, main_object


def blocks(*boxes):
    mask = torch.zeros(1, 1, 64, 64)
    for top, left, bottom, right in boxes:
        mask[..., top:bottom, left:right] = 1
    return mask


@pytest.mark.parametrize("turns", range(4))
def test_the_larger_of_two_objects_stays(turns):
    large, small = (blocks(box).rot90(turns, (2, 3)) for box in [(8, 2, 56, 28), (20, 40, 44, 60)])
    assert torch.equal((large + small) * main_object(large + small)[0], large)


def test_of_two_equal_objects_the_central_one_stays():
    central, aside = blocks((24, 24, 40, 40)), blocks((48, 48, 64, 64))
    assert torch.equal((central + aside) * main_object(central + aside)[0], central)


@pytest.mark.parametrize("boxes", [[], [(0, 0, 64, 64)], [(8, 8, 48, 48), (56, 20, 60, 24)]])
def test_with_no_rival_nothing_changes_not_even_a_stray_part(boxes):
    assert (main_object(blocks(*boxes))[0] == 1).all()


@pytest.mark.parametrize(("ramp", "smooth"), [(0.3, True), (0.0, False)])
def test_a_tail_fades_as_its_link_does_and_rounding_does_not_cut_it_off(ramp, smooth):
    body, link, tail = blocks((8, 8, 40, 40)), blocks((20, 40, 28, 44)), blocks((12, 44, 36, 60))
    levels = torch.linspace(0.95, 0.05, 91)[:, None, None, None]
    logits = (0.99 * (body + tail) + levels * link).logit(1e-3)
    kept = keep_main_object(logits, ramp).sigmoid()
    assert kept[0, 0, 20, 54] > 0.98 and kept[-1, 0, 20, 54] < 1e-3
    assert (kept[:, 0, 20, 20] > 0.98).all()
    assert (kept[:, 0, 20, 54].diff().abs().max() < 0.05) == smooth
