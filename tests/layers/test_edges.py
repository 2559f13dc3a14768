import pytest
import torch

from oacbm_mm.layers.edges import snap_to_edges


@pytest.mark.parametrize("border", [15, 17])
def test_a_border_moves_onto_the_edge_beside_it(border):
    photo = torch.zeros(1, 3, 64, 64)
    photo[..., 32:] = 200
    logits = (torch.arange(32.0) + 0.5 - border).expand(1, 1, 32, 32)
    assert (snap_to_edges(logits, photo)[0, 0] > 0).int().argmax(dim=1).unique().tolist() == [16]


@pytest.mark.parametrize("seed", range(3))
def test_it_only_averages_and_treats_each_photo_and_map_alone(seed):
    torch.manual_seed(seed)
    photos, maps = 255 * torch.rand(2, 3, 21, 30), torch.randn(2, 3, 8, 12)
    snapped = snap_to_edges(maps, photos)
    assert maps.min() <= snapped.min() < snapped.max() <= maps.max()
    torch.testing.assert_close(snapped[1:, 2:], snap_to_edges(maps[1:, 2:], photos[1:]))
    torch.testing.assert_close(snap_to_edges(maps + 3, photos), snapped + 3)
