"""The scores by class and by concept, against hand-worked values, scipy and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation import ScorecardMetric
from oacbm_mm.evaluation.class_scores import proportion
from oacbm_mm.evaluation.figures import Outcome, Truth, measure
from oacbm_mm.evaluation.tables import summary_table
from oacbm_mm.structures.rule import DecisionRule
from tests.evaluation.test_metrics import evaluate

SHAPES = [Row("a", "lid", shape, "shape", exclusive=True) for shape in ("round", "flat", "tall")]
TREE = ConceptTree([*SHAPES, Row("b", "lid", "rusty"), Row("c", "lid", "rusty", split="unseen")])


def metrics_of(scores, answers=None, labels=None, rule=None, tree=TREE, groups=None):
    nothing, scores = [None] * len(scores), np.array(scores, dtype=float)
    answers = nothing if answers is None else np.array(answers)
    truths = map(
        Truth, [-1] * len(scores) if labels is None else labels, answers, groups or nothing
    )
    outcomes = [
        Outcome(truth, rule.labels[rule.logits(row).argmax()] if rule else -1, row)
        for truth, row in zip(truths, scores, strict=True)
    ]
    return measure(outcomes, tree, rule).metrics(tree)


def exact(hits, count):
    return [100 * hits / count, *(100 * end for end in binomtest(hits, count).proportion_ci())]


def with_ends(metrics, key):
    return [metrics[key + end] for end in ("", "/low", "/high")]


@pytest.mark.parametrize("hits", [0, 7, 10])
@pytest.mark.parametrize("copies", [1, 4])
def test_an_interval_is_the_exact_one_and_copies_do_not_narrow_it(hits, copies):
    groups = np.arange(10).repeat(copies)
    assert proportion(groups < hits, groups) == pytest.approx(exact(hits, 10))


def test_one_large_group_counts_for_little_more_than_one_photo():
    # Sizes of 4, 1 and 1 are worth 36 / 18 photos.
    estimate = proportion(np.ones(6, bool), np.array([0, 0, 0, 0, 1, 2]))
    assert estimate == pytest.approx(exact(2, 2))


def test_each_seen_class_is_scored_against_the_rest():
    rule = DecisionRule("ab", np.eye(4)[:2], np.zeros(2))
    labels, predicted = [0] * 8 + [1] * 2 + [2], [0] * 6 + [1] * 5
    metrics = metrics_of(np.eye(4)[predicted], labels=labels, rule=rule)
    assert with_ends(metrics, "class/a/sensitivity") == pytest.approx(exact(6, 8))
    assert with_ends(metrics, "class/a/specificity") == pytest.approx(exact(2, 2))
    assert metrics["class/b/specificity"] == 75 and metrics["class/b/balanced"] == 87.5
    low = 87.5 - np.hypot(75 - exact(6, 8)[1], 100 - exact(2, 2)[1]) / 2
    assert metrics["accuracy/balanced/low"] == pytest.approx(low)
    assert metrics["accuracy/balanced"] == 100 * balanced_accuracy_score(
        labels[:10], predicted[:10]
    )
    assert summary_table(metrics) == "accuracy/balanced: 87.5 (40.9 to 98.4)"
    assert not any(key.startswith(("class/c", "concept", "corrected")) for key in metrics)
    paired = metrics_of(
        np.eye(4)[predicted], None, labels, rule, groups=[n // 2 for n in range(11)]
    )
    assert with_ends(paired, "class/a/sensitivity") == pytest.approx(exact(3, 4))

    alone = metrics_of(np.eye(4)[:2], labels=[0, 0], rule=rule)
    assert {key for key in alone if key.startswith("class") and key.count("/") == 2} == {
        "class/a/sensitivity",
        "class/b/specificity",
    }


def test_concepts_agree_with_scikit_learn_and_unknown_cells_are_left_out():
    rng = np.random.default_rng(0)
    shape, rusty, labels = rng.integers(3, size=150), rng.random(150) < 0.5, np.arange(150) % 2
    shape[(labels == 1) & (shape == 2)] = 0  # So class b says nothing of `tall` within a class.
    truth = np.c_[np.eye(3)[shape], rusty]
    scores, answers = 0.25 * truth + 0.75 * rng.random((150, 4)), truth.copy()
    answers[:20, :3] = answers[130:, 3] = -1
    metrics, known = metrics_of(scores, answers, labels), answers >= 0

    def auc(k, among=True):
        return 100 * roc_auc_score(*(x[known[:, k] & among, k] for x in (truth, scores)))

    pairs = [auc(k, labels == c) for k in range(4) for c in range(2) if (k, c) != (2, 1)]
    by_shape = 100 * f1_score(shape[20:], scores[20:, :3].argmax(axis=1), average=None)
    by_rust = 100 * f1_score(rusty[:130], scores[:130, 3] >= 0.5, average=None)
    expected = {
        "concepts/AUC": np.mean([auc(k) for k in range(4)]),
        "concepts/withinAUC": np.mean(pairs),
        "concepts/macroF1": (by_shape.mean() + by_rust.mean()) / 2,
        "concept/lid: flat/F1": by_shape[1],
        "concept/lid: rusty/F1": by_rust[1],
        "concept/lid: rusty/AUC": auc(3),
        "concept/lid: tall/withinAUC": auc(2, labels == 0),
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("fewest", "measured"), [(9, False), (10, True)])
def test_knowing_the_class_gives_50_within_it_from_ten_photos_a_side(fewest, measured):
    labels = np.repeat([0, 1], 30)
    answers = np.full((60, 4), -1)
    answers[:, 3] = np.r_[np.arange(30) < fewest, np.arange(30) >= fewest]
    metrics = metrics_of(labels[:, None].repeat(4, axis=1), answers, labels)
    assert metrics["concepts/AUC"] > 60
    assert metrics.get("concepts/withinAUC") == (50 if measured else None)


def test_a_facet_may_have_none_of_its_values_and_what_never_varies_has_no_figure():
    answers = [[1, -1, -1, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, -1, -1, 0]]
    scores = [[0.6, 0.1, 0, 0], [0.2, 0.1, 0, 0], [0.5, 0.2, 0, 1], [0.55, 0, 0, 0]]
    # The first three are taken for round, none and round, so both values have an F1 of 2/3.
    assert metrics_of(scores, answers) == pytest.approx(
        {
            "concepts/AUC": 100,
            "concepts/macroF1": 200 / 3,
            "concept/lid: round/AUC": 100,
            "concept/lid: round/F1": 200 / 3,
        }
    )
    assert metrics_of(scores, np.full((4, 4), -1)) == {}


def test_defects_are_ranked_by_the_good_class_even_where_its_probability_rounds_to_one():
    tree = ConceptTree([Row("cracked", "crack"), Row("good", ""), Row("holed", "hole")])
    rule = DecisionRule(
        ["good", "cracked", "holed"], [[0, 0], [9, 0], [0, 9]], [99, 0, 0], labels=[1, 0, 2]
    )
    scores = [[0.1, 0.1], [0.5, 0], [0.9, 0], [0, 0.4]]
    assert metrics_of(scores, None, [1, 1, 0, 2], rule, tree)["accuracy/defectAUROC"] == 75
    assert "accuracy/defectAUROC" not in metrics_of(scores, None, [0, 0, 2, 2], rule, tree)


def test_corrections_set_whole_facets_and_only_labelled_ones():
    # Class b wins only if `round` falls and `flat` rises together. Rust has no weight.
    rule = DecisionRule("ab", [[1, 0, 0, 0], [0, 1, 0, 0]], [0.5, 0])

    def curve(answers):
        metrics = metrics_of([[1, 0, 0, 0.5]] * 201, [answers] * 200 + [[-1] * 4], [1] * 201, rule)
        return [metrics[f"corrected/{share}"] for share in (0, 25, 50, 75, 100)]

    assert curve([-1, 1, -1, -1]) == [0, 0, 100, 100, 100]
    assert curve([-1, -1, -1, 1]) == [0] * 5
    both = curve([0, 1, 0, 1])
    assert both == curve([0, 1, 0, 1]) == pytest.approx([0, 50, 50, 100, 100], abs=4)


def test_the_metric_reads_samples_in_any_order():
    rng, rule = np.random.default_rng(1), DecisionRule("ab", np.eye(4)[[0, 3]], np.zeros(2))
    scores, labels, groups = rng.random((20, 4)), rng.integers(3, size=20), [*range(10)] * 2
    answers = np.c_[np.eye(3)[rng.integers(3, size=20)], labels > 0]
    samples = [
        dict(
            gt_label=torch.tensor([labels[n]]),
            gt_answers=torch.tensor(answers[n]),
            pred_label=torch.tensor([rule.logits(scores[n]).argmax()]),
            concept_scores=torch.tensor(scores[n]),
            group=groups[n],
            name=f"{n:02}",
            rule=rule,
        )
        for n in rng.permutation(20).tolist()
    ]
    expected = metrics_of(scores, answers, labels, rule, groups=groups)
    assert evaluate(ScorecardMetric(), samples, TREE) == expected and "corrected/50" in expected
    assert evaluate(ScorecardMetric(), [{}], TREE) == {}
