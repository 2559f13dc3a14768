import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.explain.explanation import UNTRAINED, DecisionRule


def test_prediction_worked_by_hand(small):
    explanation = small()
    assert explanation.logits.tolist() == [2.25, 0.5, -1.5]
    assert (explanation.prediction, explanation.logit, explanation.bias) == ("van", 2.25, 0.5)
    assert explanation.contributions().tolist() == [2, -0.5, 0.25]
    assert explanation.contributions("BUS").tolist() == [0, -2, 1.5]
    odds = np.exp([2.25, 0.5, -1.5])
    assert explanation.probabilities == pytest.approx(odds / odds.sum())


def test_versus_worked_by_hand(small):
    why = small().versus("car")
    assert (why.cls, why.other, why.bias, why.gap) == ("van", "car", 0.5, 1.75)
    assert why.differences.tolist() == [3, -2, 0.25]
    assert small().versus("van", cls="bus").gap == -3.75


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**16), concepts=st.integers(1, 400), classes=st.integers(1, 6))
def test_contributions_and_bias_sum_to_the_logit(many, seed, concepts, classes):
    (explanation,) = many(1, concepts=concepts, parts=2, classes=classes, seed=seed)
    for label in range(classes):
        total = explanation.contributions(label).sum() + explanation.rule.bias[label]
        assert total == explanation.logits[label]
        why = explanation.versus(label)
        assert why.differences.sum() + why.bias == pytest.approx(why.gap, abs=1e-11)
        assert why.gap >= 0


def test_huge_logits_give_probabilities(small):
    rule = DecisionRule(("a", "b"), [[5000, 0, 0], [0, 0, 0]], [0, 0])
    assert small(rule=rule).probabilities.tolist() == [1, 0]


def test_peaks_are_cell_centres_in_photo_pixels(small):
    assert small().peaks.tolist() == [[149.5, 524.5], [149.5, 524.5], [649.5, 74.5]]
    assert small(size=(8, 4)).peaks.tolist() == [[1, 3], [1, 3], [6, 0]]
    assert small(size=(1, 1)).peaks.tolist() == [[0, 0]] * 3


def test_a_flat_top_peaks_in_its_middle(small):
    maps = np.zeros((2, 4, 8), dtype=np.float16)
    maps[0, 1:4, 2:7] = 1
    assert small(size=(8, 4), maps=maps).peaks[0].tolist() == [4, 2]


def test_notes(small):
    assert small().notes == ()
    assert small(visibility=np.array([0.9, 0.49])).notes == (
        "Not found on this object: side door.",
    )
    assert "No object" in small(object_mask=np.full((4, 8), 0.5)).notes[0]
    for readout in ("cls", "patch_guided"):
        assert f"{readout} readout is not grounded" in small(readout=readout).notes[0]
    untrained = DecisionRule(("a",), [[1, 0, 0]], [0], trained=False)
    noted = small(rule=untrained, extra_notes=("This photo.",), model_notes=("Every photo.",))
    assert noted.photo_notes == ("This photo.",)
    assert noted.notes == ("This photo.", UNTRAINED, "Every photo.")


@pytest.mark.parametrize(
    "name", ["side door: sliding", " Side_Door:SLIDING", "side door : sliding"]
)
def test_a_correction_gives_a_new_prediction_and_leaves_the_original(small, name):
    original = small()
    assert original.prediction == "van"
    corrected = original.set_concept(name, 1).set_concept("wheel: spoked", np.float32(0))
    assert corrected.logits.tolist() == [3.5, -1, 5]
    assert corrected.prediction == "bus"
    assert corrected.corrections == {"side door: sliding": 1, "wheel: spoked": 0}
    assert original.scores.tolist() == [1, 0.5, 0.25] and not original.corrections


@pytest.mark.parametrize("value", [-0.01, 1.01, float("nan"), float("inf"), "high", None])
def test_a_bad_value_is_refused(small, value):
    with pytest.raises(UserError, match=r"'wheel: black' cannot be .* from 0"):
        small().set_concept("wheel: black", value)


def test_unknown_names_get_the_nearest(small):
    with pytest.raises(UserError, match="nearest names are 'wheel: black'"):
        small().set_concept("weel: blak", 1)
    with pytest.raises(UserError, match="nearest names are 'bus'"):
        small().versus("buss")
    with pytest.raises(UserError, match="Use 0 to 2"):
        small().contributions(-1)


def test_namesakes_are_told_apart_by_number(small):
    explanation = small(rule=DecisionRule(("missile", "van", "missile"), np.eye(3), np.zeros(3)))
    with pytest.raises(UserError, match="by its number: 0, 2"):
        explanation.versus("missile")
    assert explanation.versus(2).gap == 0.75


def test_concepts_that_differ_only_in_case_need_the_exact_name(small):
    tree = ConceptTree([Row("", "a", "Red"), Row("", "a", "red"), Row("", "b")])
    assert small(tree=tree).set_concept("a: red", 0).scores.tolist() == [1, 0, 0.25]
    with pytest.raises(UserError, match="'a: Red' or 'a: red'"):
        small(tree=tree).set_concept("A: RED", 0)


def test_json_follows_the_contract(small):
    entry = json.loads(json.dumps(small(visibility=np.array([1, 0.1])).to_json()))
    assert (entry["image"], entry["prediction"]) == ("photos/van.jpg", "van")
    assert entry["bias"] + sum(c["contribution"] for c in entry["concepts"]) == entry["logit"]
    assert [top["class"] for top in entry["top_classes"]] == ["van", "car", "bus"]
    assert entry["concepts"][2] == {
        "part": "side door",
        "attribute": "sliding",
        "facet": "shape",
        "score": 0.25,
        "contribution": 0.25,
        "evidence": 0.25,
        "x": 649.5,
        "y": 74.5,
        "visible": False,
        "readable": True,
        "state": "not found",
    }


def test_grounding_alone_has_no_class(small):
    explanation = small(rule=None).set_concept("wheel: black", 0)
    entry = explanation.to_json()
    assert not {"prediction", "label", "logit", "bias", "top_classes"} & set(entry)
    assert [c["score"] for c in entry["concepts"] if "contribution" not in c] == [0, 0.5, 0.25]
    with pytest.raises(UserError, match="only grounded"):
        explanation.contributions()


def test_arrays_that_do_not_fit_are_refused(small):
    with pytest.raises(ValueError, match=r"scores has the shape \(2,\)"):
        small(scores=np.zeros(2))
    with pytest.raises(ValueError, match="4 concepts, not 3"):
        small(rule=DecisionRule(("a",), np.zeros((1, 4)), [0]))
    with pytest.raises(UserError, match=r"van\.jpg: scores holds NaN"):
        small(scores=np.array([0, np.nan, 0]))
