"""Readers on two patches, a top at 0 degrees and a base at 90, with texts at known angles."""

from dataclasses import replace
from math import cos, radians

import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.layers.ridge import Ridge
from oacbm_mm.models.readers.attribute import AttributeReader, ZeroShotReader
from tests.models.by_hand import directions, features, grounding

ROWS = [Row("lamp", "top", "red"), Row("lamp", "base", "green"), Row("lamp", "base")]
TREE = ConceptTree(ROWS)
RED, GREEN, TOP, BASE, WHOLE = 10, 84, 20, 80, -8
MAPS = torch.eye(3, 2)[None, :, None]


def cosine(one, other):
    return cos(radians(one - other))


def read(reader, probs=MAPS):
    text = directions(RED, GREEN, BASE), directions(TOP, BASE), directions(0)
    encoded = features(torch.eye(2)[None, :, None], directions(WHOLE))
    grounded = grounding(TREE, probs, presence=[[0.9, 0.5]], text=text, features=encoded)
    return replace(grounded, scores=reader(encoded, grounded.vocabulary, grounded.parts))


def detectors(rows):
    """Gives red (3, 5) @ (1, 0) - 1.75 = 1.25, and green (7, -2) @ (0, 1) - 0.375."""
    reader, keys = AttributeReader(2).eval(), [row.concept.key for row in rows]
    weight, bias = torch.tensor([[3.0, 5], [7, -2]]), torch.tensor([-1.75, -0.375])
    reader.detectors.assign(keys, Linear(weight[: len(keys)], bias[: len(keys)]))
    return reader


@pytest.mark.parametrize("amp", [False, True])
def test_a_zero_shot_score_is_presence_times_how_much_the_attribute_adds_to_the_part_s_name(amp):
    with torch.autocast("cpu", torch.bfloat16, enabled=amp):
        scores = read(ZeroShotReader(2)).scores
    gains = torch.tensor([cosine(RED, 0) - cosine(TOP, 0), cosine(GREEN, 90) - cosine(BASE, 90)])
    red, green = (50 * gains).sigmoid()
    assert_close(scores.patch[0], torch.tensor([0.9 * red, 0.5 * green, 0.5]))


def test_the_cls_score_asks_the_same_of_the_whole_photo():
    red, green, top, base = (cosine(text, WHOLE) for text in (RED, GREEN, TOP, BASE))
    expected = (50 * torch.tensor([red - top, green - base, base])).sigmoid()
    assert_close(read(ZeroShotReader(2)).scores.cls[0], expected)


def test_a_pixel_s_logit_is_its_part_s_log_probability_plus_the_scaled_cosine():
    reader, probs = ZeroShotReader(2), torch.tensor([[0.6, 0.1], [0.3, 0.7], [0.1, 0.2]])
    logits = reader.pixel_logits(read(reader, probs[None, :, None]), torch.arange(3), 4, 0)
    cosines = torch.tensor([[cosine(text, at) for at in (0, 90)] for text in (RED, GREEN, BASE)])
    assert_close(logits[0, :, 0], probs[[0, 1, 1]].log() + 4 * cosines)


def test_a_detector_reads_its_own_part_and_a_new_concept_is_read_zero_shot():
    zero_shot = read(ZeroShotReader(2)).scores.attributes[0]
    found = read(detectors(ROWS[:1])).scores.attributes[0]
    assert_close(found, torch.tensor([torch.tensor(1.25).sigmoid(), zero_shot[1], 1]))


def test_detectors_label_a_pixel_with_the_part_s_probability_times_the_attribute_s():
    reader = detectors(ROWS[:2])
    logits = reader.pixel_logits(read(reader), torch.arange(2), 4, 0)
    assert_close(logits[0, :, 0].exp(), torch.tensor([1.25, -2.375]).sigmoid().diag())


def test_a_noisy_regression_is_stretched_to_move_as_far_as_its_targets():
    torch.manual_seed(0)
    targets, reader = torch.randn(4000, 1), AttributeReader(1, penalty=0.1, stretch=1.5)
    inputs = targets + 0.5 * torch.randn(4000, 1)
    ridge = Ridge(inputs[:2000], 0.1, relative=True)
    (weight, bias), held_out = reader._regress(ridge, targets[:2000])
    fresh = inputs[2000:] * weight + bias
    for found, wanted in zip((held_out, fresh), targets.split(2000), strict=True):
        assert (found * wanted).sum() / wanted.square().sum() == pytest.approx(1.05, abs=0.08)
