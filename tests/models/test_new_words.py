"""A word is read against the tree of training, and never against what else was typed."""

import random

import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.explain.vocabularies import typed_tree
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.necks.new_parts import EVERYDAY, gate_new_parts
from oacbm_mm.models.necks.probe import independent_maps
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder
from tests.models.scenes import JOINT, TREE, batch, fit_at_once, photos

CLOSE = dict(atol=1e-4, rtol=1e-4)
SIDED = ConceptTree(
    [
        *TREE.rows,
        Row("car", "left door", "red"),
        Row("car", "right door", "red"),
        Row("car", "left door", "round", "shape"),
    ]
)
TEXTS = [
    *(
        "top",
        "top: red",
        "top: striped",
        "base: green",
        "sail",
        "left door: red",
        "right door: red",
    ),
    *(
        "eye",
        "eye: green",
        "eye: shut",
        "nose",
        "left ear",
        "right ear",
        "democracy",
        "left door: round",
    ),
]
PROBES = {
    "grounder.neck": dict(_delete_=True, type="ProbeNeck"),
    "grounder.mask_head": None,
    "grounder.adapter": None,
}
KINDS = {
    "factorised": {"grounder.neck.keep": 2, "grounder.neck.sharpen": True},
    "keypoints": {"grounder.exclusive": False},
    "joint": JOINT,
    "disentangled": {**JOINT, "grounder.neck.disentangled": True, "grounder.neck.depth": 2},
    "probes": PROBES,
    "mirrored": {"flip_tta": True},
    "joint, mirrored": {**JOINT, "flip_tta": True},
}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(params=KINDS)
def model(request, build):
    model = build(KINDS[request.param], SIDED)
    model.grounder.neck.least_evidence = -2.0  # A closed gate would hide any change.
    return model


def read(model, views, tree):
    """Each concept's scores and maps, by its name."""
    grounding = model.ground(views, tree)
    maps = grounding.parts.maps[:, grounding.parts.concept_to_map]
    scores = grounding.scores.patch
    return {one.name: (scores[:, k], maps[:, k]) for k, one in enumerate(tree.concepts)}


def test_no_typed_word_moves_another(model):
    views, draw = model.encode(photos()), random.Random(0)
    together = read(model, views, typed_tree(TEXTS, SIDED))
    assert together["eye"][0].max() > 0.01 or together["nose"][0].max() > 0.01
    for count in (1, 1, 2, 3, 5, 8):
        for name, found in read(model, views, typed_tree(draw.sample(TEXTS, count), SIDED)).items():
            assert_close(found, together[name], **CLOSE)


def test_nor_does_it_under_a_fitted_reader(build):
    model = build({"calibrate": True, "head": dict(_delete_=True, type="ConceptBottleneckHead")})
    fit_at_once(model, *batch())
    model.grounder.neck.least_evidence = -2.0
    views, texts = model.encode(photos()), ["eye: green", "eye: shut", "sail: torn", "sail: pink"]
    together = read(model, views, typed_tree(texts))
    for text in texts:
        assert_close(read(model, views, typed_tree([text]))[text], together[text], **CLOSE)


def test_a_new_class_with_a_new_part_moves_no_other_score(model):
    views = model.encode(photos())
    before = read(model, views, SIDED)
    model.grounder.save_vocabulary(ConceptTree([Row("cat", "eye", "green"), *SIDED.rows]))
    after = read(model, views, model.tree)
    assert_close({name: after[name] for name in before}, before, **CLOSE)


def test_the_seen_rows_are_grounded_as_in_training(build):
    grounder = build().grounder
    features = grounder.encode(photos())
    fitted = grounder.ground(features, TREE.seen()).scores.patch
    assert_close(grounder.train().ground(features, TREE.seen()).scores.patch, fitted)


def test_a_saved_new_part_needs_no_language_model(build, monkeypatch, tmp_path):
    edited, model = build(), build(tree=None)
    edited.grounder.save_vocabulary(ConceptTree([*TREE.rows, Row("cat", "eye", "green")]))
    monkeypatch.setattr(ConceptEncoder, "encode", lambda *_: pytest.fail("Text was encoded."))
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path))
    model.load_state_dict(edited.state_dict())
    assert_close(model(photos()), edited(photos()))


def test_a_closed_gate_empties_a_new_part_s_map_and_moves_no_label(model):
    model.set_vocabulary(typed_tree(["top", "eye", "nose: red"]))
    logits = model(photos())
    model.grounder.neck.least_evidence = 100.0
    scores = model.extract_feat(photos()).scores.patch
    assert scores[:, 0].min() > 1e-4 and scores[:, 1:].max() < 1e-6
    assert_close(model(photos())[:, 0], logits[:, 0])
    assert model(photos()).min() > -100


def test_only_a_word_that_fits_the_patches_under_its_map_is_there(build):
    torch.manual_seed(0)
    common, vague, shown, other = torch.eye(256)[:4]
    everyday = common + 0.05 * torch.randn(len(EVERYDAY.parts), 256)
    everyday[EVERYDAY.parts.index("thing") :] += vague
    patches = (common + vague)[None, :, None, None] + 0.05 * torch.randn(1, 256, 4, 4)
    patches[0, :, 0, 0] += shown
    # The first fits its corner. The second is mapped elsewhere, and the last fits any photo.
    names = common + torch.stack([shown, shown, other, vague + 0.2 * other])
    logits = torch.full((1, 4, 4, 4), -9.0)
    logits[0, [0, 2, 3], 0, 0] = logits[0, 1, 3, 3] = -1
    queries = build().grounder.vocabulary(typed_tree("abcd")).part_queries()
    object.__setattr__(queries, "parts", names)
    masks = torch.ones(1, 1, 4, 4)
    parts = independent_maps(queries, logits, masks)
    parts = gate_new_parts(parts, [0, 1, 2, 3], patches, masks, everyday, 2.4)
    assert parts.presence[0, 0] > 0.95 and parts.presence[0, 1:].max() < 0.1
    assert_close(parts.presence, softmax_pool(parts.log_probs.exp()))
    empty = gate_new_parts(parts, [0], patches, 0 * masks, everyday, 2.4)
    assert not empty.maps[:, 0].any()
