import pytest
import torch

from oacbm_mm.concepts.colours import COLOURS
from oacbm_mm.layers.colours import ColourNet

CSS = dict(red=(255, 0, 0), blue=(0, 0, 255), yellow=(255, 255, 0), green=(0, 128, 0))
CSS |= dict(white=(255, 255, 255), black=(0, 0, 0), grey=(128, 128, 128), purple=(128, 0, 128))


def shares(name):
    """Under a map on the left half of a photo whose right half is orange."""
    pixels = torch.tensor([CSS[name], (255, 140, 0)]).float().T[None, :, None].repeat(1, 1, 2, 1)
    return ColourNet().shares(pixels, torch.tensor([[1.0, 0], [1, 0]])[None, None])[0]


def one_hot(name):
    return torch.eye(len(COLOURS))[[COLOURS.index(name)]]


@pytest.mark.parametrize("name", CSS)
def test_the_colour_under_the_map_is_named(name):
    assert shares(name)[0, COLOURS.index(name)] > 0.9


@pytest.mark.parametrize(("recolour", "follows"), [(0.15, True), (0.0, False)])
def test_recolouring_teaches_the_net_to_believe_the_pixels(recolour, follows, full_calibration):
    """The only part in training is grey, and its prior is always right."""
    net, labels = ColourNet(), torch.tensor([1.0, 0])
    colours = torch.cat([one_hot("grey"), one_hot("blue")])
    net.fit(labels, shares("grey").expand(2, -1), colours, labels, recolour)
    assert net(labels, shares("grey").expand(2, -1), colours).tolist() == pytest.approx(
        [1, 0], abs=0.1
    )
    grey, blue = net(labels, shares("blue").expand(2, -1), colours)
    assert bool(blue > 0.8 and grey < 0.3) == follows
