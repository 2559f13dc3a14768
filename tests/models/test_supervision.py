import pytest
import torch
from torch.testing import assert_close

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.errors import UserError
from tests.models.scenes import DETECTORS, JOINT, TREE, batch, fit, fit_at_once

QUERIES = pytest.mark.parametrize("queries", [{}, JOINT], ids=["factorised", "joint"])
LESSONS = {
    "masks": (["gt_sem_seg", "gt_object_mask"], ["loss_where", "loss_mask"]),
    "keypoints": (["gt_points"], ["loss_where"]),
    "boxes": (["gt_box"], ["loss_mask"]),
    "attributes": (["gt_attributes"], ["loss_what"]),
    "class": (["gt_label"], ["loss_class"]),
}


@pytest.mark.parametrize(
    ("queries", "kind"),
    [*(({}, kind) for kind in LESSONS if kind != "attributes"), *((JOINT, k) for k in LESSONS)],
)
def test_each_kind_of_label_lowers_its_loss(build, queries, kind):
    labels, names = LESSONS[kind]
    model = build(queries, noise=0)
    if kind == "class" and not queries:
        # Only their texts tell attributes apart here, and the tiny tower's are nearly alike.
        model.grounder.text.embeddings.normal_()
    history = fit(model, *batch(labels), steps=12)
    for name in names:
        assert history[-1][name] < 0.9 * history[0][name]


@QUERIES
def test_masks_teach_the_right_concepts(build, queries):
    # A joint class loss would tell the bell from the lamp by bending the maps that they share.
    options = {**(queries or DETECTORS), "head.joint": False}
    model, (inputs, samples) = build(options, noise=0), batch()
    fit(model, inputs, samples, steps=35, lr=1e-2)
    fit(model, inputs, samples, steps=20, lr=2e-3)  # Settles, so that no CPU's rounding decides.
    if not queries:
        model.grounder.reader.penalty, model.context_scale = 0.01, 0
        fit_at_once(model, inputs, samples)
    # Beside an unseen concept, factorised label maps would read attributes zero-shot.
    model.set_vocabulary(seen := TREE.seen())
    in_tree = torch.tensor([*map(TREE.concept_index.get, seen.concepts), len(TREE.concepts)])
    with torch.no_grad():
        predictions = model.predict(inputs)
    for predicted, sample in zip(predictions, samples, strict=True):
        right = in_tree[predicted.pred_sem_seg.data] == sample.gt_sem_seg.data
        assert right.float().mean() > 0.92  # A wrong part or attribute would take 0.16.
    assert model.train().head(model.extract_feat(inputs)).argmax(dim=1).tolist() == [0, 1, 2]


def test_keypoints_teach_where_to_point(build):
    model = build({**DETECTORS, "grounder.exclusive": False}, noise=0)
    model.grounder.text.embeddings.normal_()  # The tiny tower's names are all nearly alike.
    inputs, samples = batch(["gt_points", "gt_box"])
    fit(model, inputs, samples, steps=40, lr=1e-2)
    with torch.no_grad():
        model.predict(inputs, samples)
    for sample in samples:
        parts, points = sample.gt_points[:, 0].long(), sample.gt_points[:, 1:]
        assert (sample.pred_points[parts] - points).norm(dim=1).max() < 8


@QUERIES
@pytest.mark.parametrize("kind", ["gt_sem_seg", "gt_points"])
def test_labels_of_unseen_concepts_and_parts_are_ignored(build, queries, kind):
    inputs, samples = batch([kind], objects=[0])
    labelled = build(queries).train()(inputs, samples, mode="loss")
    if kind == "gt_points":
        samples[0].gt_points = samples[0].gt_points[1:]
    else:
        samples[0].gt_sem_seg.data[samples[0].gt_sem_seg.data == 0] = -1
    assert_close(build(queries).train()(inputs, samples, mode="loss"), labelled)


@QUERIES
@pytest.mark.parametrize("kind", ["gt_sem_seg", "gt_points"])
def test_hidden_queries_and_unlabelled_photos_keep_training_finite(build, queries, kind):
    model, (inputs, samples) = build({**queries, "grounder.query_dropout": 0.5}), batch([kind])
    samples[1] = batch([])[1][1]
    history = fit(model, inputs, samples, steps=8)
    assert all(0 <= loss < 1e3 for losses in history for loss in losses.values())
    assert all(parameter.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("queries", [{}, JOINT], ids=["factorised", "joint"])
def test_masks_with_several_facets(build, queries):
    shapes = [Row(name, "top", f"like a {name}", "shape") for name in TREE.objects[1:]]
    inputs, samples = batch(["gt_sem_seg"])
    for number, sample in enumerate(samples):
        colours = sample.gt_sem_seg.data.masked_fill(sample.gt_sem_seg.data == 5, 8)
        shape = torch.where(colours == 8, 8, -1)
        shape[:, :32][colours[:, :32] < 8] = 5 + number
        sample.gt_sem_seg.data = torch.cat([colours, shape])
    model = build(queries, ConceptTree([*TREE.rows, *shapes]), noise=0)
    history = fit(model, inputs, samples, steps=12)
    assert history[-1]["loss_where"] < 0.9 * history[0]["loss_where"]


@pytest.mark.parametrize("joint", [True, False])
def test_the_class_loss_trains_the_grounder_only_if_joint(build, joint):
    model = build({"head.joint": joint}).train()
    model(*batch(), mode="loss")["loss_class"].backward()
    assert (model.grounder.neck.log_scales.grad is not None) == joint


def test_photos_with_nothing_to_learn_from_are_refused(build):
    with pytest.raises(UserError, match="no label that this model can learn from"):
        fit(build({"grounder.frozen": True}), *batch(["gt_sem_seg"]), steps=1)


def test_detectors_learn_each_photo_s_labels_where_its_class_says_otherwise(build):
    reader = dict(type="AttributeReader", penalty=0.01, class_share=0.0, recolour=None)
    model, (inputs, samples) = build({"grounder.attributes": reader}, noise=0), batch()
    for sample in samples:
        sample.gt_label = torch.tensor([1])  # Three lamps, two of them in odd colours.
    fit_at_once(model, inputs, samples)
    present = model.extract_feat(inputs).scores.attributes > 0.5
    # Green base, red top, blue top, white base.
    assert present[:, 1:].tolist() == [[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1]]


def test_fitting_grounds_each_photo_once_and_its_held_out_scores_cannot_learn_noise(
    build, monkeypatch
):
    reader = dict(type="AttributeReader", penalty=1e-3, class_share=0.0, recolour=None)
    model = build(
        {
            "grounder.attributes": reader,
            "calibrate": True,
            "head": dict(_delete_=True, type="ConceptBottleneckHead"),
        },
        TREE.seen(),
    )
    samples = batch(["gt_attributes", "gt_label", "gt_sem_seg"], [1, 2, 1, 2] * 6)[1]
    for sample in samples:
        sample.gt_attributes = (torch.rand(4) > 0.5).float()
    grounded, ground = [], model.grounder.ground
    monkeypatch.setattr(model.grounder, "ground", lambda *a: grounded.append(1) or ground(*a))
    fitted = fit_at_once(model, 255 * torch.rand(24, 3, 64, 64), samples)
    assert len(grounded) == 1 and model.context.is_fitted and fitted.logits.shape == (24, 3)
    seen, held = (
        ((scores.attributes > 0.5) == fitted.targets.values).float().mean()
        for scores in (fitted.photos.scores, fitted.held_out)
    )
    assert seen > 0.95 and held < 0.7
