"""Sensitivities and the share to reject, on made-up scores of classes that overlap."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.models.heads.calibrated import CalibratedHead
from oacbm_mm.models.heads.conformal import HeldOut, bias_shifts
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import ConceptScores
from oacbm_mm.structures.operating_point import checked_reject, checked_sensitivities

TREE = ConceptTree(Row(name, "body", f"{name}{n}") for name in "abc" for n in range(3))


def photos(count, seed, noise=0.3):
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(3).repeat(count)
    owned = torch.as_tensor(TREE.ownership)[labels]
    patch, cls = 0.35 + 0.3 * owned + noise * torch.randn(2, *owned.shape, generator=generator)
    features = 1 + torch.eye(8)[labels] + 0.3 * torch.randn(len(labels), 8, generator=generator)
    return Examples(ConceptScores(patch, cls), F.normalize(features), labels)


def fitted(examples, tree=TREE, **arguments):
    head = CalibratedHead(**arguments)
    head.start_training(tree)
    head.fit(examples)
    return head.eval()


def copy_of(head, **arguments):
    other = CalibratedHead(**arguments)
    other.load_state_dict(head.state_dict())
    return other.eval()


def sensitivity(head, examples, label):
    scores = examples.scores.under(head.readout)[examples.labels == label].numpy()
    return 100 * (head.rule(TREE).logits(scores).argmax(axis=1) == label).mean()


def rejected(head, examples):
    rule, scores = head.rule(TREE), examples.scores.patch
    rows = torch.as_tensor(rule.logits(scores.numpy()).argmax(axis=1))
    familiarity = head.familiarity(scores, examples.features, rows, TREE)
    return 100 * (familiarity < rule.threshold).float().mean().item()


@pytest.fixture
def head():
    return fitted(photos(100, 0))


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("asked", [{0: 90}, {0: 90, 1: 60}, {0: 60}])
def test_fresh_logits_reach_the_sensitivity_in_expectation(asked, copies):
    """With 19 photos, an interpolated quantile would give about 86% for 90."""
    random, reached = np.random.default_rng(0), []

    def draw(count):
        labels = np.tile(np.arange(3), count)
        return 1.8 * np.eye(3)[labels] + random.normal(size=(len(labels), 3)), labels

    for _ in range(200):
        (logits, labels), rows = draw(19), np.repeat(np.arange(57), copies)
        if (shifts := bias_shifts(HeldOut(logits[rows], labels[rows], rows), asked)) is not None:
            logits, labels = draw(200)
            right = (logits + shifts).argmax(axis=1) == labels
            reached.append([100 * right[labels == label].mean() for label in asked])
    assert len(reached) > 180
    for mean, percent in zip(np.mean(reached, axis=0), asked.values(), strict=True):
        # Under the plain 82%, a bias is lowered only while that spares other photos.
        assert percent - 1.2 < mean < max(percent + 5, 76)


def test_fresh_photos_reach_the_operating_point_of_a_fitted_head_in_expectation():
    fresh, found = photos(500, 99), []
    for seed in range(20):
        head = fitted(photos(39, seed), sensitivity={"b": 95}, reject=10)
        with_shift = sensitivity(head, fresh, 1)
        head.set_sensitivity({"b": None})
        found.append([with_shift, sensitivity(head, fresh, 1), rejected(head, fresh)])
    with_shift, without, share = np.mean(found, axis=0)
    assert without < 88 and 94 < with_shift < 97.5 and 7 < share < 11


def test_it_is_chosen_on_the_out_of_fold_logits_with_groups_kept_together():
    rows = torch.arange(90).repeat(2)
    examples, head = replace(photos(30, 0)[rows], groups=rows), CalibratedHead()
    head.start_training(TREE)
    logits = head.fit(examples)[examples.labels == 0]
    head.set_sensitivity({"a": 95})
    (point,) = head.operating_point().classes
    needed = (logits[:, 1:].amax(dim=1) - logits[:, 0]).sort()[0]
    assert point.shift == pytest.approx(needed[58].item(), abs=1e-3)  # 59 = 0.95 * 60 * 31 / 30
    assert (point.reached.photos, point.groups, point.promised) == (60, 30, 95)
    assert point.unshifted.sensitivity == pytest.approx(100 * (needed < 0).float().mean().item())


def test_only_the_bias_moves_once_and_it_moves_back(head):
    before = head.rule(TREE)
    for _ in range(2):
        head.set_sensitivity({"A": "95%"})
        rule, (point,) = head.rule(TREE), head.operating_point().classes
        assert point.shift > 0 and (rule.weight == before.weight).all()
        assert rule.bias - before.bias == pytest.approx([point.shift, 0, 0], abs=1e-6)
    assert point.reached.sensitivity == 96 and point.reached == head.kept_rates()["a"]
    assert point.reached.specificity < point.unshifted.specificity
    assert (fitted(photos(100, 0), sensitivity={"a": 95}).rule(TREE).bias == rule.bias).all()
    loaded = copy_of(head, sensitivity={"b": 99})
    assert (loaded.rule(TREE).bias == rule.bias).all()
    loaded.set_sensitivity({"a": "off"})
    assert (loaded.rule(TREE).bias == before.bias).all() and not loaded.operating_point().classes


def test_a_bias_is_lowered_only_to_spare_other_classes(head):
    head.set_sensitivity({"a": 60})
    (point,) = head.operating_point().classes
    assert 60 < point.reached.sensitivity < point.unshifted.sensitivity
    assert point.reached.specificity > point.unshifted.specificity
    apart = fitted(photos(30, 0, noise=0.02), sensitivity={"a": 60})
    assert apart.operating_point().classes[0].shift == 0


@pytest.mark.parametrize("wanted", [dict(concepts_per_class=1), dict(readout="cls")])
def test_it_holds_for_a_head_that_is_fitted_later(head, wanted):
    head.set_sensitivity({"a": 95})
    loaded, fresh = copy_of(head, **wanted), photos(500, 99)
    assert sensitivity(loaded, fresh, 0) > 91
    (point,), (dense,) = loaded.operating_point().classes, head.operating_point().classes
    assert point.reached.sensitivity == 96 and point.shift != dense.shift


def test_it_is_chosen_again_after_an_edit_and_goes_with_its_class(head):
    head.set_sensitivity({"b": 70, "c": 95})
    head.switch("body", "c0", on=False)
    assert head.kept_rates()["c"].sensitivity == 96
    rows = [replace(row, object=row.object.replace("c", "z")) for row in TREE.rows[::-1]]
    with pytest.warns(UserWarning, match="b is gone, and so is its sensitivity of 70%"):
        head.adopt(tree := ConceptTree(row for row in rows if row.object != "b"))
    (point,) = head.operating_point().classes
    assert (point.name, point.asked) == ("z", 95) and point.reached.sensitivity >= 96
    rule = head.rule(ConceptTree([*tree.rows[::-1], Row("new", "body", "a0")]))
    shifts = dict(zip(rule.classes, rule.shift, strict=True))
    assert shifts == pytest.approx({"z": point.shift, "a": 0, "new": 0})


def test_sensitivities_that_cannot_all_hold_are_refused_with_one_that_can(head):
    head.set_sensitivity({"a": 98})
    before = head.operating_point()
    with pytest.raises(UserError, match=r"98% for b cannot hold together with 98% for a") as error:
        head.set_sensitivity({"b": 98})
    assert head.operating_point() == before
    most = int(str(error.value).partition("Ask for ")[2].partition("%")[0])
    head.set_sensitivity({"b": most})
    rates = head.kept_rates()
    assert rates["a"].sensitivity >= 98 and rates["b"].sensitivity >= most > 30


def test_a_fit_outlives_what_cannot_hold_and_says_so():
    tree = ConceptTree([*TREE.rows, Row("d", "body", "a0")])
    with pytest.warns(UserWarning, match="not applied"):
        head = fitted(photos(100, 0), tree, sensitivity=dict(a=98, b=98, d=90))
    point = head.operating_point()
    assert [one["promised"] for one in json.loads(json.dumps(point.to_json()))["classes"]] == [
        *(98, None, None)
    ]
    assert "cannot hold with" in point.sentences()[1] and "takes training" in point.sentences()[2]
    assert np.flatnonzero(head.rule(tree).shift).tolist() == [0]


def test_too_few_photos_promise_less_and_it_says_so():
    point = fitted(photos(9, 0), sensitivity={"a": 95}, reject=1).operating_point()
    assert point.classes[0].reached.sensitivity == 100 and point.rejection.reached == 0
    text = " ".join(point.sentences())
    assert "promise 95%. That takes 19 independent ones, and it has 9, which promise 90.0%" in text
    assert "promise 1%. That takes 99 independent ones, and there are 27, which promise 3.6" in text


def test_the_share_to_reject_moves_the_threshold_and_back(head):
    default = head.rule(TREE).threshold
    head.familiarity.set_reject(20)
    loaded = copy_of(head)
    assert loaded.rule(TREE).threshold > default
    assert 19 < loaded.operating_point().rejection.reached <= 20
    loaded.familiarity.set_reject(0)
    assert loaded.rule(TREE).threshold is None and "off" in loaded.operating_point().sentences()[0]
    loaded.familiarity.set_reject(None)
    assert loaded.rule(TREE).threshold == default


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"aa": 95}, "no class named 'aa'. The nearest names are 'a'"),
        ({"a": 95, "A": 90}, "two sensitivities"),
        ({"u": 95}, "unseen"),
        ({"a": 0.95}, "Write 95 for 95%"),
        ({"a": 1}, "above 1 and under 100"),
        ({"a": 100}, "under 100"),
        ({"a": "nan"}, "under 100"),
        ({"a": "high"}, "such as 95"),
        (95, "Name each class"),
    ],
)
def test_a_wrong_sensitivity_is_refused_before_training(asked, message):
    tree = ConceptTree([*TREE.rows, Row("u", "body", "a0", split="unseen")])
    with pytest.raises(UserError, match=message):
        CalibratedHead(sensitivity=asked).start_training(tree)


def test_numbers_are_percentages_and_a_bare_fraction_is_refused():
    assert set(checked_sensitivities(dict(a=95, b="95", c=" 95 %")).values()) == {95}
    assert [checked_reject(x) for x in (0, 1, "5%", "0.5%", "default")] == [0, 1, 5, 0.5, None]
    for wrong in (0.05, "0.5", -1, 100, True, ""):
        with pytest.raises(UserError, match="share to reject"):
            checked_reject(wrong)
