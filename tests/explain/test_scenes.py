"""Whole photos, under a scripted detector and a mask head that marks whatever is bright."""

import json

import numpy as np
import pytest
import torch.nn.functional as F
from PIL import Image, ImageDraw

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.cli.main import main
from oacbm_mm.errors import DownloadError
from oacbm_mm.models import DetectorProposer, Grounder
from oacbm_mm.models.heads.base import BaseHead
from oacbm_mm.models.heads.familiarity import Familiarity
from oacbm_mm.structures.boxes import Proposal, iou
from oacbm_mm.structures.grounding import Objects

BIG, SMALL, LONE = (20, 30, 100, 110), (220, 120, 270, 170), (80, 40, 220, 160)
PROPOSER = {"proposer": {"_delete_": True, "type": "DetectorProposer"}}


def photo(scale=1, **boxes):
    """The red in an object is its familiarity: white is known, and cyan is not."""
    image = Image.new("RGB", (300 * scale, 200 * scale))
    for colour, box in boxes.items():
        ImageDraw.Draw(image).rectangle([side * scale for side in box], colour)
    return image


def bright(self, features, vocabulary):
    return Objects(F.adaptive_avg_pool2d((features.pixels[:, 2:] > 128).float(), 20))


def bright_on_the_left(self, features, vocabulary):
    """As a `single` mask head, it marks every object and keeps one."""
    every = bright(self, features, vocabulary).masks
    return Objects(F.pad(every[..., :15], (0, 5)), kind_masks=every)


def redness(self, grounding, rule):
    masks = grounding.objects.masks
    red = F.adaptive_avg_pool2d(grounding.features.pixels[:, :1] / 255, masks.shape[-2:])
    return (red * masks).sum(dim=(1, 2, 3)) / (masks.sum(dim=(1, 2, 3)) + 1e-6)


def detect(monkeypatch, proposals):
    """Script the detector by a function of `glance`."""
    monkeypatch.setattr(
        DetectorProposer,
        "__call__",
        lambda _, photos, __, glance, named: [proposals(glance) for _ in photos],
    )


@pytest.fixture(autouse=True)
def proposed(monkeypatch):
    """The boxes that the detector gives."""
    boxes = []
    detect(monkeypatch, lambda _: [Proposal(box, 0.9) for box in boxes])
    monkeypatch.setattr(Grounder, "find_objects", bright)
    monkeypatch.setattr(BaseHead, "familiarity_of", redness)
    monkeypatch.setattr(Familiarity, "threshold", lambda *_: 0.7)
    return boxes


@pytest.fixture(scope="module")
def model(classifier_checkpoint):
    return ConceptInferencer(classifier_checkpoint, options=PROPOSER)


@pytest.fixture
def passes(model, monkeypatch):
    """The size of each picture that the towers see."""
    sizes, encode = [], model._encode
    monkeypatch.setattr(
        model, "_encode", lambda some: sizes.extend(one.frame.size for one in some) or encode(some)
    )
    return sizes


def test_a_lone_large_object_is_read_once_and_as_with_no_proposer(
    model, classifier_checkpoint, proposed, passes
):
    proposed.append(LONE)
    (one,), (plain,) = (
        way(photo(white=LONE)) for way in (model, ConceptInferencer(classifier_checkpoint))
    )
    assert passes == [(300, 200)] and one.box == LONE and one.notes == plain.notes
    np.testing.assert_array_equal(one.scores, plain.scores)


@pytest.mark.parametrize("scale", [1, 12])
def test_a_small_object_is_read_in_its_crop_and_placed_in_the_photo(model, proposed, scale):
    proposed.append(box := tuple(scale * side for side in SMALL))
    (one,) = model(photo(scale, white=SMALL))
    assert one.crop.window == tuple(scale * side for side in (210, 110, 280, 180))
    assert one.box == box and one.size == (300 * scale, 200 * scale)
    assert iou(one.view.extent(one.view.object_region()), box) > 0.85
    assert (one.peaks >= one.crop.window[:2]).all() and (one.peaks < one.crop.window[2:]).all()


def test_the_main_object_is_the_largest_known_and_no_smaller_is_read(model, proposed, passes):
    proposed += [SMALL, BIG]
    (one,) = model(photo(snow=BIG, white=SMALL))
    assert one.box == BIG and one.objects is None and len(passes) == 2
    assert "another object" in one.photo_notes[0]


@pytest.mark.parametrize("classify", [True, False])
def test_an_unknown_object_gives_way_and_all_come_by_familiarity(model, proposed, classify):
    proposed += [BIG, SMALL]
    scene = photo(cyan=BIG, white=SMALL)
    (one,), (every,) = (model.stream(scene, None, None, classify, way) for way in (False, True))
    assert one.box == every.box == SMALL and every.main_number == 0
    assert [each.box for each in every.objects] == [SMALL, BIG]
    np.testing.assert_allclose(one.scores, every.scores, atol=1e-6)
    assert all((each.rule is not None) == classify for each in (one, *every.objects))
    if classify:
        assert [each.unknown for each in every.objects] == [False, True]


def test_what_holds_an_object_and_a_piece_of_it_are_no_objects(model, proposed):
    proposed += [(0, 0, 180, 200), BIG, (20, 30, 60, 70), SMALL]
    (one,) = model(photo(white=BIG), all_objects=True)
    assert [each.box for each in one.objects] == [BIG]


def test_the_detector_only_glances_at_a_photo_of_a_large_known_object(model, monkeypatch):
    glances = []
    detect(monkeypatch, lambda glance: glances.append(glance) or [])
    model([photo(white=LONE), photo(cyan=LONE), photo(white=SMALL)])
    assert glances == [True, False, False]


@pytest.mark.parametrize(
    ("scene", "all_objects", "looks"),
    [
        (photo(white=LONE), False, False),
        (photo(white=LONE), True, True),
        (photo(white=LONE, snow=(250, 20, 295, 90)), False, True),
        (photo(cyan=LONE), False, True),
        (photo(thistle=LONE), False, True),
        (photo(white=(20, 30, 60, 70)), False, True),
    ],
    ids=["alone", "all objects", "a second one", "unknown", "barely known", "small"],
)
def test_no_detector_runs_for_a_large_typical_object_that_is_the_only_one_of_its_kind(
    model, monkeypatch, scene, all_objects, looks
):
    glances = []
    detect(monkeypatch, lambda glance: glances.append(glance) or [])
    monkeypatch.setattr(Grounder, "find_objects", bright_on_the_left)
    model(scene, all_objects=all_objects)
    assert bool(glances) == looks


def test_an_object_that_the_detector_misses_is_found_by_its_mask(model):
    (one,) = model(photo(white=SMALL))
    assert one.crop is not None and iou(one.box, SMALL) > 0.6 and not one.unknown


@pytest.mark.parametrize("scene", [photo(), photo(cyan=BIG)])
def test_an_empty_scene_has_no_objects_and_is_unknown(model, scene):
    entry = model(scene, all_objects=True)[0].to_json()
    assert entry["objects"] == [] and entry["unknown"] is True and entry["prediction"]
    assert model(scene)[0].unknown


def test_an_encoded_photo_runs_the_towers_once_a_crop(model, proposed, passes):
    proposed += [BIG, SMALL]
    encoded = model.encode(photo(snow=BIG, white=SMALL))
    encoded.explain(), encoded.explain(all_objects=True), encoded.ground(["tail"])
    assert len(passes) == 3


@pytest.mark.parametrize("kind", ["box", "mask"])
def test_a_given_object_is_cropped_only_on_request(model, classifier_checkpoint, kind):
    scene, mask = photo(white=SMALL), np.zeros((200, 300), dtype=bool)
    mask[120:170, 220:270] = True
    given = {kind: SMALL if kind == "box" else mask}
    assert model.encode(scene).explain(**given).crop is None
    one = ConceptInferencer(classifier_checkpoint, crop=True).encode(scene).explain(**given)
    np.testing.assert_allclose(one.crop.window, (210, 110, 280, 180), atol=1)
    assert iou(one.view.extent(one.view.object_region()), SMALL) > 0.85


def test_without_the_detector_s_weights_only_a_request_for_it_fails(
    classifier_checkpoint, monkeypatch
):
    def fail(*_):
        tries.append(1)
        raise DownloadError("it could not be downloaded.")

    tries, model = [], ConceptInferencer(classifier_checkpoint, options=PROPOSER)
    monkeypatch.setattr(DetectorProposer, "__call__", fail)
    assert all("read as one object" in one.notes[-1] for one in model([photo(white=BIG)] * 2))
    assert len(tries) == 1
    with pytest.raises(DownloadError):
        model(photo(white=BIG), all_objects=True)


@pytest.mark.parametrize(
    ("flags", "cropped", "count"),
    [
        ([], False, None),
        (["--crop"], True, None),
        (["--all-objects"], True, 2),
        (["--all-objects", "--no-crop"], False, 1),
    ],
)
def test_a_checkpoint_with_no_proposer_crops_when_a_flag_asks(
    classifier_checkpoint, proposed, tmp_path, flags, cropped, count
):
    proposed += [BIG, SMALL]
    photo(snow=BIG, white=SMALL).save(file := tmp_path / "a.png")
    words = ["explain", file, "--model", classifier_checkpoint, "--out", tmp_path, *flags]
    assert main(list(map(str, words))) == 0
    (entry,) = json.loads((tmp_path / "explanations.json").read_text())
    assert (tuple(entry["box"]) == BIG) == cropped
    assert ("objects" in entry and len(entry["objects"])) == (count or False)


@pytest.mark.parametrize("all_objects", [False, True])
def test_a_clear_sky_has_no_object_whatever_the_mask_head_marks(model, all_objects):
    shades = np.linspace((225, 235, 245), (255, 255, 255), 200)[:, None].repeat(300, axis=1)
    (one,) = model(shades.astype("u1"), all_objects=all_objects)
    assert one.unknown and not one.object_found and one.objects == (() if all_objects else None)


@pytest.mark.parametrize(
    ("count", "all_objects", "glances"),
    [(5, True, [True]), (6, False, [True]), (6, True, [True, False])],
)
def test_only_all_objects_of_a_crowd_take_a_closer_look(
    model, monkeypatch, count, all_objects, glances
):
    looks, crowd = [], [Proposal((20 * n, 0, 20 * n + 18, 18), 0.9) for n in range(count)]
    detect(monkeypatch, lambda glance: looks.append(glance) or crowd)
    model(photo(white=LONE), all_objects=all_objects)
    assert looks == glances


@pytest.mark.parametrize("all_objects", [False, True])
def test_a_batch_shares_its_passes_and_answers_as_each_photo_alone(
    model, monkeypatch, proposed, all_objects
):
    proposed += [BIG, SMALL]
    scenes = [photo(snow=BIG, white=SMALL), photo(), photo(cyan=BIG, white=SMALL), photo(snow=BIG)]
    alone = [model(scene, all_objects=all_objects)[0] for scene in scenes]
    sizes, encode = [], model._encode
    monkeypatch.setattr(model, "_encode", lambda some: sizes.append(len(some)) or encode(some))
    together = model(scenes, all_objects=all_objects)
    assert sizes == ([4, 4, 2] if all_objects else [4, 3, 1])
    assert [one.box for one in together] == [BIG, (0, 0, 300, 200), SMALL, BIG]
    for ours, theirs in zip(together, alone, strict=True):
        pairs = zip((ours, *(ours.objects or ())), (theirs, *(theirs.objects or ())), strict=True)
        for one, other in pairs:
            assert (one.box, one.notes) == (other.box, other.notes)
            np.testing.assert_allclose(one.scores, other.scores, atol=1e-5)
