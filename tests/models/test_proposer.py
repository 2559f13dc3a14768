from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image

from oacbm_mm.errors import UserError
from oacbm_mm.models import DetectorProposer
from oacbm_mm.structures.boxes import iou
from tests import tiny

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 90, 3), dtype=np.uint8))


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return str(tiny.save_detr(tmp_path_factory.mktemp("detr")))


def boxes_in(proposer, size=PHOTO.size):
    return proposer([(PHOTO, size)], "cpu")[0]


def test_photos_of_one_shape_share_a_pass_and_move_no_box(detr):
    proposer, passes = DetectorProposer(detr, size=64, min_score=0, min_side=0), []
    images = [PHOTO, PHOTO.rotate(90, expand=True), PHOTO.rotate(180).resize((88, 41))]
    photos = [(image, image.size) for image in images]
    with proposer._detector.register_forward_hook(lambda _, x, __: passes.append(len(x[0]))):
        together = proposer(photos, "cpu")
    assert passes == [2, 1]
    for photo, found in zip(photos, together, strict=True):
        (alone,) = proposer([photo], "cpu")
        np.testing.assert_allclose([x.box for x in found], [x.box for x in alone], atol=1e-3)


def test_boxes_are_apart_in_the_photo_s_pixels(detr):
    proposer = DetectorProposer(detr, size=64, min_score=0, min_side=0)
    proposals = boxes_in(proposer, (900, 400))
    boxes, scores = (np.array(column) for column in zip(*proposals, strict=True))
    assert (boxes >= 0).all() and (boxes <= [900, 400] * 2).all()
    assert all(iou(a, b) <= 0.4 for a, b in combinations(boxes, 2))
    np.testing.assert_allclose(boxes_in(proposer)[0].box, boxes[0] / 10, rtol=1e-5)
    proposer.min_score = scores.max() + 0.01
    assert boxes_in(proposer) == []


def test_a_cached_photo_needs_no_detector(detr):
    first, second = (DetectorProposer(detr, size=64, min_score=0, cache=True) for _ in range(2))
    assert boxes_in(first) == boxes_in(second) != []
    assert "_detector" not in vars(second)


def test_mistakes_are_named(tiny_towers):
    with pytest.raises(UserError, match="type 'dinov2', which cannot propose"):
        boxes_in(DetectorProposer(str(tiny_towers["dinov2"])))
    with pytest.raises(UserError, match="max_objects=0"):
        DetectorProposer(max_objects=0)


def test_clutter_gives_way_to_a_less_sure_sofa():
    boxes = [[n / 12, 0, n / 12 + 0.06, 0.06] for n in range(12)] + [[0, 0.5, 0.5, 1]]
    proposer = DetectorProposer()
    output = {"boxes": torch.tensor([boxes]), "scores": torch.tensor([[0.99] * 12 + [0.7]])}
    proposer._detect = lambda *_: output
    proposals = boxes_in(proposer, (100, 100))
    assert proposals[0].box == (0, 50, 50, 100) and len(proposals) == 10
