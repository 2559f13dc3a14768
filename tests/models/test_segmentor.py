import pytest
import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch.testing import assert_close

from oacbm_mm.concepts.tree import ConceptTree, Row
from tests.models import by_hand
from tests.models.by_hand import directions, features, found
from tests.models.scenes import DETECTORS, JOINT, TREE, batch, photos

QUERIES = pytest.mark.parametrize("queries", [{}, JOINT], ids=["factorised", "joint"])
FACETS = ConceptTree(
    [
        Row("lamp", "top", "red", "colour"),
        Row("lamp", "top", "round", "shape"),
        Row("lamp", "base", "green", "colour"),
        Row("vase", "top", "blue", "colour"),
        Row("vase", "base", "square", "shape"),
        Row("bell", "top", "white", "colour"),
    ]
)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def half_on_object(model, inputs):
    """Move M's bias to its median, since an untrained mask may be all or nothing."""
    model.grounder.mask_head.bias -= model.extract_feat(inputs).objects.mask_logits.median()
    return model


@QUERIES
def test_no_label_or_file_name_reaches_a_prediction(build, queries):
    inputs, right = batch(objects=[1])
    model, wrong = half_on_object(build(queries), inputs), batch(objects=[0])[1]
    right[0].set_metainfo(dict(img_path="lamp/lamp_1.jpg", name="lamp_1"))
    wrong[0].set_metainfo(dict(img_path="kite/kite_7.jpg", name="kite_7"))
    first, second, bare = (model.predict(inputs, given)[0] for given in (right, wrong, None))
    assert len(first.pred_concepts.pred_all.unique()) > 1
    for other in (second, bare):
        for name in ("pred_all", "pred_obj"):
            assert torch.equal(first.pred_concepts.get(name), other.pred_concepts.get(name))
        for name in ("pred_score", "pred_points", "concept_scores"):
            assert torch.equal(first.get(name), other.get(name))
    assert not torch.equal(first.pred_concepts.oracle_obj, second.pred_concepts.oracle_obj)
    assert set(bare.pred_concepts.keys()) == {"pred_all", "pred_obj"}


@QUERIES
def test_each_protocol_keeps_to_its_mask_and_concepts(build, queries):
    inputs, samples = batch(objects=[0, 2])
    for sample in half_on_object(build(queries), inputs).predict(inputs, samples):
        labels, background = sample.pred_concepts, len(TREE.concepts)
        truth, inside = sample.gt_object_mask.data == 1, sample.pred_object_mask.data
        for name, mask in dict(pred=inside, oracle=truth).items():
            assert torch.equal(labels.get(f"{name}_all") != background, mask)
            assert torch.equal(labels.get(f"{name}_obj") != background, mask)
        assert torch.equal(labels.pred_all[truth & inside], labels.oracle_all[truth & inside])
        assert TREE.ownership[sample.gt_label.item()][labels.oracle_obj[truth].numpy()].all()


def test_the_offset_lifts_unseen_concepts_only(build):
    change = build({"unseen_offset": 2.0})(photos()) - build()(photos())
    assert_close(change.mean(dim=(0, 2, 3)), 2.0 * torch.tensor(TREE.unseen))


@QUERIES
def test_more_than_255_concepts(build, queries):
    rows = [Row("lamp", "top", f"{n}") for n in range(299)]
    tree = ConceptTree([*rows, Row("vase", "base", "last", split="unseen")])
    options = {"unseen_offset": 1e3, "grounder.prompts": {"concept": ["{attribute}"]}}
    (sample,) = build(queries | options, tree).predict(photos(1), batch(objects=[1])[1])
    assert sample.pred_concepts.oracle_all.unique().tolist() == [299, 300]
    assert sample.concept_scores.shape == (300,)


@QUERIES
def test_each_facet_is_a_label_map_of_its_own(build, queries):
    inputs, samples = batch(objects=[0, 2])
    model = build(queries, FACETS)
    lamp, bell = model.predict(inputs, samples)
    for facet, labels in enumerate(lamp.pred_concepts.oracle_all):
        assert set(FACETS.facet_of[labels[labels < 6].numpy()]) == {facet}
    assert lamp.pred_concepts.oracle_obj[1].unique().tolist() == [1, 6]
    assert bell.pred_concepts.oracle_obj[1].unique().tolist() == [6]  # A bell has no shape.


def test_joint_queries_compete_only_within_a_facet(build):
    grounding = build(JOINT, FACETS).extract_feat(photos())
    shapes = grounding.parts.logits[:, [1, 4, 6]].log_softmax(dim=1)
    assert_close(grounding.parts.log_probs[:, [1, 4]], shapes[:, :2])


def test_labels_have_the_size_of_the_photo(build):
    sample = SegDataSample(metainfo=dict(ori_shape=(30, 1500)))
    (sample,) = build().predict(photos(1), [sample])
    assert sample.pred_concepts.shape == sample.pred_object_mask.shape == (30, 1500)


def test_without_a_mask_head_a_threshold_makes_background(build):
    for threshold, share in [(0.0, 1), (1.0, 0)]:
        model = build({"grounder.mask_head": None, "background_threshold": threshold})
        assert model.predict(photos(1))[0].pred_object_mask.data.float().mean() == share


@pytest.mark.parametrize("options", [JOINT, DETECTORS], ids=["joint", "factorised"])
def test_flip_tta_mirrors_with_the_photo_and_swaps_sides(build, options):
    tree = ConceptTree(Row("car", part, "red") for part in ("left door", "hood", "right door"))
    model, swap = build({"flip_tta": True, **options}, tree), [2, 1, 0]
    grounding, mirrored = model.extract_feat(photos()), model.extract_feat(photos().flip(-1))
    assert_close(mirrored.parts.maps[:, swap].flip(-1), grounding.parts.maps)
    assert_close(mirrored.objects.masks.flip(-1), grounding.objects.masks)
    assert_close(mirrored.scores.patch[:, swap], grounding.scores.patch)
    assert not torch.allclose(grounding.parts.maps, model.grounder(photos()).parts.maps)


def test_flip_tta_leaves_a_sided_part_without_a_twin_alone(build):
    model = build({"flip_tta": True}, ConceptTree([Row("car", "hood"), Row("car", "left door")]))
    assert_close(
        model.extract_feat(photos()).parts.maps[:, 1], model.grounder(photos()).parts.maps[:, 1]
    )


@pytest.mark.parametrize("pooling", [0.0, 1.0])
def test_full_pooling_gives_a_part_one_attribute_all_over(build, pooling):
    logits = build({"what_pooling": pooling})(photos())
    red, blue = (k for k, concept in enumerate(TREE.concepts) if concept.part == "top")
    varies = (logits[:, red] - logits[:, blue]).flatten(1).std(dim=1)
    assert ((varies < 1e-4) == bool(pooling)).all()


def test_bare_part_names_are_labelled_by_the_neck_alone(build):
    model = build(tree=ConceptTree([Row("lamp", "top", ""), Row("lamp", "base", "")]))
    assert_close(model(photos()), model.extract_feat(photos()).parts.log_probs)


def test_the_four_protocols_on_a_row_of_pixels(build):
    tree = ConceptTree([Row("lamp", "top"), Row("vase", "base")])
    probs = torch.tensor([[0.8, 0.6, 0.2, 0.8], [0.2, 0.3, 0.7, 0.2], [0, 0.1, 0.1, 0]])
    # The photo lies at 0 degrees and the patches under M at 90, so the object is at 45. A vase is
    # then exp(4 * (cos 15 - cos 45)) = 2.8 times as likely as a lamp, which turns the second pixel.
    stages = dict(
        text=(directions(0, 0), directions(0, 0), directions(0, 60)),
        features=features(directions(90, 90, 90, 0).T[None, :, None], directions(0)),
        objects=found(torch.tensor([[[[0.99, 0.99, 0.99, 0.01]]]])),
    )
    sample = SegDataSample(
        gt_label=torch.tensor([1]), gt_object_mask=PixelData(data=torch.tensor([[[255, 0, 1, 1]]]))
    )
    model = build({"object_scale": 4.0, "head": None}, tree=None)
    model.postprocess_result(by_hand.grounding(tree, probs[None, :, None], **stages), [sample])
    assert {name: labels.flatten().tolist() for name, labels in sample.pred_concepts.items()} == {
        "pred_all": [0, 0, 1, 2],
        "pred_obj": [0, 1, 1, 2],
        "oracle_all": [2, 2, 1, 0],
        "oracle_obj": [2, 2, 1, 1],
    }
    model.masked_weight = 0.3  # The object is now at 17 degrees, so a lamp is 2.5 times as likely.
    model.postprocess_result(by_hand.grounding(tree, probs[None, :, None], **stages), [sample])
    assert sample.pred_concepts.pred_obj.flatten().tolist() == [0, 0, 1, 2]


def test_flip_tta_gives_the_mean_of_each_score(build):
    model = build({"flip_tta": True})
    own, mirrored = (model.grounder(view).scores for view in (photos(), photos().flip(-1)))
    for name, mean in vars(model.extract_feat(photos()).scores).items():
        assert_close(2 * mean, getattr(own, name) + getattr(mirrored, name))
