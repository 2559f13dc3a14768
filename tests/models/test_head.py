import numpy as np
import pytest
import torch
from mmpretrain.structures import DataSample
from torch.testing import assert_close

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.models import ConceptBottleneckHead
from oacbm_mm.models.heads.linear import ConceptLinear
from oacbm_mm.structures.grounding import ConceptScores
from tests.models.by_hand import grounding
from tests.models.scenes import TREE, photos, reordered


def trained_head(tree):
    torch.manual_seed(0)
    head = ConceptBottleneckHead()
    head.start_training(tree)
    for tensor in (*head.parameters(), head.layers["patch"].mean):
        tensor.data.normal_()
    return head.eval()


def dense(head, tree):
    """The (O, K) weights, with zeros for an object that has none."""
    rule, weight = head.rule(tree), np.zeros(tree.ownership.shape)
    assert rule.trained
    weight[rule.labels] = rule.weight
    return torch.from_numpy(weight)


@torch.no_grad()
@pytest.mark.parametrize("readout", ["patch", "cls", "patch_guided"])
def test_logits_are_linear_in_the_scores_that_are_reported(build, readout):
    model = build({"type": "OACBMClassifier", "head.readout": readout})
    rule = model.head.rule(TREE)
    weight, bias, labels = (
        torch.tensor(rule.weight).float(),
        torch.tensor(rule.bias).float(),
        rule.labels,
    )
    scores = torch.stack([sample.concept_scores for sample in model.predict(photos())])
    logits = model(photos())
    assert_close(logits[:, labels], scores @ weight.T + bias)
    assert (logits[:, 0] == -torch.inf).all() and not weight[:, 0].any()  # The unseen kite's.


def test_training_and_inference_apply_the_same_rule(build):
    model = build({"type": "OACBMClassifier"}, TREE.seen())
    model.head.layers["patch"].mean.uniform_()
    assert_close(model(photos()), model.train()(photos()))


def test_a_tree_in_another_order_is_realigned_by_name():
    head, (tree, concepts, objects) = trained_head(TREE), reordered(TREE)
    assert_close(dense(head, tree)[objects][:, concepts], dense(head, TREE))


@pytest.mark.parametrize("second", ["slim", "stout"])
def test_two_classes_with_one_name_keep_their_own_weights(second):
    rows = [("missile", "slim", "n1"), ("missile", second, "n2"), ("tench", "slimy", "n3")]
    tree = ConceptTree(Row(name, "body", attribute, id=key) for name, attribute, key in rows)
    head, (other, concepts, objects) = trained_head(tree), reordered(tree)
    assert len(dense(head, tree).unique(dim=0)) == 3
    assert_close(dense(head, other)[objects][:, concepts], dense(head, tree))


def test_a_tree_with_no_class_in_common_gets_its_own_untrained_weights():
    tree = ConceptTree([Row("cup", "top", "red"), Row("jug", "top", "blue")])
    rule = trained_head(TREE).rule(tree)
    assert not rule.trained and not rule.bias.any()
    assert ((rule.weight > 0) == tree.ownership).all()


def test_a_concept_that_is_switched_off_stays_off():
    head, fresh = trained_head(TREE), ConceptBottleneckHead()
    expected = dense(head, TREE).index_fill(1, torch.tensor(2), 0)
    head.switch("top", "red", on=False)
    fresh.load_state_dict(head.state_dict())
    assert_close(dense(fresh, TREE), expected)


def test_only_a_calibrated_head_is_fitted_sparse():
    head = ConceptBottleneckHead(concepts_per_class=3, num_concepts=30, num_classes=4)
    with pytest.raises(UserError, match=r"model\.calibrate=True"):
        head.loss((torch.rand(1, 30),), [DataSample().set_gt_label(0)])


def test_maps_from_a_stock_backbone_are_pooled():
    head = ConceptBottleneckHead(num_concepts=2, num_classes=2)
    head.layers["patch"].assign(torch.eye(2), torch.zeros(2))
    maps = torch.full((1, 2, 5, 5), -20.0)
    maps[0, 1, 3, 3] = 20
    assert head.predict((maps,))[0].pred_label.tolist() == [1]


def test_the_class_loss_is_weighted_and_smoothed_and_skips_unseen_objects():
    head = ConceptBottleneckHead(loss_weight=2, label_smoothing=0.3)
    head.start_training(TREE)
    head.layer.assign(torch.zeros(3, 4), torch.tensor([0.5, 0.3, 0.2]).log())
    kite, vase = (DataSample().set_gt_label(label) for label in (0, 2))
    losses = head.loss((torch.ones(2, 4),), [kite, vase])
    each = -2 * (0.1 * np.log(0.5) + 0.8 * np.log(0.3) + 0.1 * np.log(0.2))
    assert losses["loss_class"].item() == pytest.approx(each)


def test_a_layer_gives_its_bias_at_the_mean_of_the_scores_it_has_seen():
    layer = ConceptLinear(2, 1)
    layer.assign(torch.tensor([[2.0, -3]]), torch.tensor([0.5]))
    layer.observe(torch.tensor([[0.0, 0.5], [0.5, 1]]))
    assert_close(layer(torch.tensor([[0.25, 0.75], [1, 0.75]])), torch.tensor([[0.5], [2]]))


@pytest.mark.parametrize(
    ("readout", "score"), [("patch", 0.5), ("cls", 0.4), ("patch_guided", 0.2)]
)
def test_each_readout_s_probabilities_stand_at_the_tree_s_own_numbers(readout, score):
    head = ConceptBottleneckHead(readout)
    head.start_training(TREE)
    head.layers[readout].assign(torch.eye(3, 4) * torch.tensor([5, 0, 0, 0]), torch.arange(3))
    scores = ConceptScores(patch=torch.full((1, 5), 0.5), cls=torch.full((1, 5), 0.4))
    (sample,) = head.predict(grounding(TREE, torch.ones(1, 4, 1, 1), scores=scores))
    assert_close(sample.pred_score, torch.tensor([-torch.inf, 5 * score, 1, 2]).softmax(dim=0))


def test_untrained_weights_give_ten_times_the_mean_score_but_none_to_what_is_off():
    head = trained_head(TREE)
    head.switch("top", "red", on=False)
    rows = [Row("cup", "rim"), Row("pot", "rim"), Row("pot", "top", "red")]
    assert head.rule(ConceptTree(rows)).weight.tolist() == [[10, 0], [5, 0]]
