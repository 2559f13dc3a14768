import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.experiments.benchmark.distractors import with_distractors
from oacbm_mm.models.segmentors import oacbm as segmentor
from tests.models.scenes import DETECTORS, TREE, batch, build, photos


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def grown(towers, options=None):
    model = build(towers, {"grounder.keep_parts": 5, **(options or {})})
    model.set_vocabulary(with_distractors(model.grounder, TREE, 70, 20))
    return model


@pytest.mark.parametrize("options", [{}, DETECTORS])
def test_pruning_scores_the_other_parts_zero_and_keeps_each_concept_on_its_own_map(
    tiny_towers, options
):
    model = grown(tiny_towers, {"grounder.exclusive": False, "grounder.neck.depth": 0, **options})
    features = model.grounder.encode(photos(1))
    whole, pruned = (
        model.grounder.ground(features, model.tree, prune=way) for way in (False, True)
    )
    kept = pruned.parts.concept_to_map < 8  # The three parts of training, and five others.
    assert pruned.parts.maps.shape[1] == 9 and len(set(model.tree.part_of[kept.numpy()])) == 8
    assert not pruned.scores.patch[:, ~kept].any() and not pruned.parts.maps[:, -1].any()
    # Without aggregation or a softmax, a part's map owes nothing to the other parts.
    assert_close(
        pruned.parts.maps[:, pruned.parts.concept_to_map[kept]],
        whole.parts.maps[:, whole.parts.concept_to_map[kept]],
    )
    assert_close(pruned.scores.patch[:, kept], whole.scores.patch[:, kept], atol=1e-4, rtol=0)
    assert whole.parts.presence[0].argmax() in whole.parts.concept_to_map[kept]


def test_a_pruned_vocabulary_keeps_the_scores_of_training(tiny_towers):
    model = grown(tiny_towers)
    views = model.encode(photos(1))
    (pruned,), own = model.groundings(views, model.tree), model.ground(views, TREE)
    assert_close(pruned.scores.patch[:, : len(TREE.concepts)], own.scores.patch)


def test_a_pruned_prediction_does_not_depend_on_the_batch(tiny_towers):
    model, three = grown(tiny_towers), photos(3)
    together, (alone,) = model.predict(three)[1], model.predict(three[1:2])
    assert torch.equal(together.pred_concepts.pred_obj, alone.pred_concepts.pred_obj)
    assert_close(together.concept_scores, alone.concept_scores)
    assert (alone.concept_scores == 0).sum() > 30


def test_pruning_spares_the_parts_of_the_true_and_the_likely_object(tiny_towers):
    options = {"grounder.exclusive": False, "grounder.neck.depth": 0, "grounder.mask_head": None}
    model = grown(tiny_towers, {**options, "background_threshold": -1})

    def labels(keep_parts, given=batch):
        model.grounder.keep_parts = keep_parts
        return [sample.pred_concepts for sample in model.predict(*given())]

    unlabelled = labels(1, lambda: batch(labels=()))
    for pruned, whole, blind in zip(labels(1), labels(None), unlabelled, strict=True):
        assert not torch.equal(pruned.pred_all, whole.pred_all)
        for protocol in ("pred_obj", "oracle_obj"):
            assert (pruned.get(protocol) == whole.get(protocol)).float().mean() > 0.99
        assert torch.equal(pruned.pred_obj, blind.pred_obj)


def test_only_a_vocabulary_beyond_that_of_training_is_pruned(tiny_towers):
    model = grown(tiny_towers)
    large, grounder = model.tree, model.grounder
    assert grounder.prunes(large) and not grounder.prunes(TREE)
    assert not grounder.train().prunes(large)
    grounder.eval().start_training(large)
    assert not grounder.prunes(large)


def test_chunks_of_concepts_change_no_label(tiny_towers, monkeypatch):
    model = grown(tiny_towers, {"grounder.keep_parts": None, "grounder.mask_head": None})
    model.background_threshold, model.what_pooling, model.what_scale = 0, 0, 1000
    whole = model.predict(photos())
    monkeypatch.setattr(segmentor, "_CHUNK", 8)
    for one, other in zip(whole, model.predict(photos()), strict=True):
        assert len(one.pred_concepts.pred_all.unique()) > 1
        assert_close(one.pred_concepts.to_dict(), other.pred_concepts.to_dict())
