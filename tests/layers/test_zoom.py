import pytest
import torch

from oacbm_mm.layers import zoom


def blob(top, left, side=6):
    masks = torch.zeros(1, 1, 32, 32)
    masks[..., top : top + side, left : left + side] = 1
    return masks


@pytest.mark.parametrize(("top", "left"), [(0, 0), (13, 13), (26, 3), (9, 20)])
def test_a_window_holds_a_small_object_and_pasting_undoes_cropping(top, left):
    masks, images = blob(top, left), torch.rand(1, 3, 32, 32, generator=torch.manual_seed(0))
    windows = zoom.windows_on(masks, 0.8)
    inside = zoom.inside(windows, (32, 32))
    assert inside.sum() == 16 * 16 and inside[masks > 0].all()
    pasted = zoom.paste(zoom.crop(images, windows, (16, 16)), windows)
    torch.testing.assert_close(pasted * inside, images * inside)


def test_a_window_is_centred_on_its_object():
    assert zoom.windows_on(blob(9, 17), 0.8).tolist() == [[0.25, -0.25, 0.5]]


def test_a_large_object_is_read_in_the_whole_photo():
    windows = zoom.windows_on(blob(4, 4, side=24), 0.8)
    assert windows.tolist() == [[0, 0, 1]] and zoom.inside(windows, (8, 8)).all()
