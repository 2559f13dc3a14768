from dataclasses import replace
from operator import attrgetter

import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder
from oacbm_mm.structures.grounding import Objects
from tests.models.scenes import DETECTORS, JOINT, TREE, photos, reordered

CLOSE = dict(atol=1e-4, rtol=1e-4)
KEEP = {"grounder.neck.keep": 2}
KINDS = {
    "factorised": {},
    "factorised, keep": KEEP,
    "factorised, detectors": {**DETECTORS, "grounder.exclusive": False},
    "joint": JOINT,
    "joint, keep": JOINT | KEEP,
    "joint, decoder": {**JOINT, "grounder.neck.decoder_widths": (8, 4), "grounder.adapter": None},
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(params=KINDS)
def model(request, build):
    return build(KINDS[request.param])


def test_permuting_the_concepts_permutes_the_output(model):
    before = model.extract_feat(photos())
    logits, classes = model(photos()), model.head(before)
    tree, concepts, objects = reordered(TREE)
    model.set_vocabulary(tree)
    after = model.extract_feat(photos())
    assert not torch.allclose(after.scores.patch, before.scores.patch, **CLOSE)
    assert_close(after.scores.patch[:, concepts], before.scores.patch, **CLOSE)
    assert_close(after.scores.cls[:, concepts], before.scores.cls, **CLOSE)
    assert_close(after.objects.masks, before.objects.masks, **CLOSE)
    assert_close(model(photos())[:, concepts], logits, **CLOSE)
    assert_close(model.head(after)[:, objects], classes, **CLOSE)


def test_a_photo_scores_the_same_alone_and_in_a_batch(model):
    together, alone = model.extract_feat(photos(3)), model.extract_feat(photos(3)[1:2])
    for name in ("parts.maps", "objects.masks", "scores.patch", "scores.cls"):
        assert_close(attrgetter(name)(alone), attrgetter(name)(together[1]), **CLOSE)


def test_each_of_several_objects_is_grounded_as_it_is_alone(model):
    features, masks = model.grounder.encode(photos()), torch.zeros(3, 1, 20, 20)
    masks[0, ..., :10] = masks[1, ..., 10:] = masks[2, :, :5] = 1
    owners = [1, 1, 0]
    together = model.grounder.ground(features, TREE, Objects(masks, None, torch.tensor(owners)))
    assert len(together) == 3
    for one, mask, owner in zip(together, masks, owners, strict=True):
        alone = model.grounder.ground(features[owner : owner + 1], TREE, Objects(mask[None]))
        assert_close(one.parts.maps, alone.parts.maps, **CLOSE)
        assert_close(model.head(one), model.head(alone), **CLOSE)
    assert not torch.allclose(together.scores.patch[0], together.scores.patch[1], **CLOSE)


def test_the_neck_knows_the_size_of_its_maps(model):
    grounding = model.extract_feat(photos(1, 50, 100))
    size = model.grounder.neck.map_size(grounding.features.adapted)
    assert size == grounding.parts.maps.shape[2:]


def test_patch_scores_are_the_pooled_maps(model):
    grounding = model.extract_feat(photos())
    expected = softmax_pool(grounding.parts.maps)[:, grounding.parts.concept_to_map]
    if grounding.scores.attributes is not None:
        expected = expected * grounding.scores.attributes
    assert_close(grounding.scores.under("patch"), expected)
    assert_close(grounding.parts.maps, grounding.parts.log_probs.exp() * grounding.objects.masks)


def test_only_the_ungrounded_readouts_see_the_global_feature(model):
    features = model.grounder.encode(photos())
    other = replace(features, towers=features.towers._replace(pooled=-features.towers.pooled))
    first, second = (model.grounder.ground(one, TREE) for one in (features, other))
    assert torch.equal(first.scores.under("patch"), second.scores.under("patch"))
    assert torch.equal(model.head(first), model.head(second))
    for readout in ("cls", "patch_guided"):
        assert not torch.allclose(first.scores.under(readout), second.scores.under(readout))


def test_nothing_scores_outside_a_given_mask(model):
    features, left = model.grounder.encode(photos()), torch.zeros(2, 1, 20, 20)
    assert not model.grounder.ground(features, TREE, Objects(left)).scores.patch.any()
    left[..., :10] = 1
    maps = model.grounder.ground(features, TREE, Objects(left)).parts.maps
    assert maps[..., :10].any() and not maps[..., 10:].any()


def test_any_input_size(model):
    for height, width in [(9, 9), (50, 100), (98, 33)]:
        (sample,) = model.predict(photos(1, height, width))
        assert sample.pred_sem_seg.data.shape == (1, height, width)
        assert sample.concept_scores.isfinite().all()
        assert (sample.pred_points >= -0.5).all()
        assert (sample.pred_points <= torch.tensor([width, height])).all()


def test_training_mode_knows_only_the_seen_tree(build):
    grounding = build().grounder.train()(photos())
    assert grounding.vocabulary.tree.objects == ("lamp", "vase", "bell")
    assert grounding.parts.maps.shape[1] == 2 and grounding.scores.patch.shape[1] == 4


def test_concepts_that_no_object_owns(build):
    model = build(DETECTORS)
    model.set_vocabulary(ConceptTree([Row("", "head", 'ro{und}ed, "丸い"'), Row("", "tail")]))
    grounding = model.extract_feat(photos())
    assert_close(grounding.scores.patch[:, 1], grounding.parts.presence[:, 1])
    assert model.predict(photos())[0].pred_concepts.pred_obj.max() <= 2


def test_known_text_needs_no_language_model(build, monkeypatch, tmp_path):
    state = build().state_dict()
    monkeypatch.setattr(ConceptEncoder, "encode", lambda *_: pytest.fail("Text was encoded."))
    build()  # From the disk cache.
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path))
    model = build(tree=None)
    model.load_state_dict(state)  # From the checkpoint.
    assert model.tree == TREE
    model.set_vocabulary(reordered(TREE)[0])
    assert model(photos()).isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (JOINT | DETECTORS, "needs factorised queries"),
        ({"grounder.neck.queries": "factorized"}, "Use 'joint' or 'factorised'"),
        ({"grounder.prompts": {"part": ["a {thing}"]}}, r"may only hold \{part\}"),
        ({"grounder.backbone.tuned_blocks": 3}, "has 2 blocks"),
        ({"head.readout": "mean"}, "patch, cls, patch_guided"),
        ({"head.concepts_per_class": 0}, "Give 1 or more"),
    ],
)
def test_a_wrong_setting_is_named(build, options, message):
    with pytest.raises(UserError, match=message):
        build(options)


def test_a_model_without_a_tree_says_how_to_give_one(build):
    with pytest.raises(UserError, match="set_vocabulary"):
        build(tree=None)(photos())
