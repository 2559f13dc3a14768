from types import SimpleNamespace

import pytest
import torch

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation.faithfulness.on_decisions import calibration, reasons
from oacbm_mm.evaluation.faithfulness.on_scores import Answers
from oacbm_mm.structures.rule import DecisionRule


def measure(owns, weight, scores, labels, **rule):
    """Each letter is a concept, and each word of `owns` a class. An unseen class comes first."""
    rows = [Row("", "part", letter) for letter in sorted(set("".join(owns)))]
    rows += [Row("unseen", "part", "b", split="unseen")]
    rows += [Row(str(n), "part", letter) for n, word in enumerate(owns) for letter in word]
    tree, numbers = ConceptTree(rows), range(1, len(owns) + 1)
    rule = DecisionRule(tree.objects[1:], weight, [0] * len(owns), labels=numbers, **rule)
    weight, scores = torch.tensor([[0.0] * len(weight[0]), *weight]), torch.tensor(scores)
    logits = (scores @ weight.T).index_fill(1, torch.tensor(0), -torch.inf)
    test = Answers(scores, None, logits, torch.tensor(labels) + 1, None)
    return reasons(test, SimpleNamespace(tree=tree, rule=rule, weight=weight))


OWNS, WEIGHT = ("ab", "cd"), [[4, -3, 1, 0], [0, 0, 1, 2]]


def test_reasons_by_hand():
    scores = [
        [0.5, 0, 0.1, 0],  # Present. c adds a twentieth. b at 1 makes it -0.9 against 0.1.
        [0.4, 0, 0.2, 0],  # Absent. c adds an eighth, so is foreign. b at 1 breaks it.
        [0.0, 0, 0.0, 1],  # Present, and neither correction breaks it.
        [1.0, 0, 0.0, 0],  # Present, but wrong, so it is not corrected.
    ]
    result = measure(OWNS, WEIGHT, scores, [0, 0, 1, 1])
    assert (result["present"], result["foreign"], result["corrections"]) == (75, 25, 6)
    assert result["broken"] == pytest.approx(100 / 3)


@pytest.mark.parametrize(
    ("scores", "label", "passed"),
    [
        ([1.0, 0, 0, 0], 0, True),
        ([0.0, 0, 0, 0.4], 1, False),  # absent
        ([1.0, 0, 0.5, 0], 0, False),  # foreign
        ([0.5, 0, 0, 0], 0, False),  # broken
        ([1.0, 0, 0, 0], 1, False),  # nothing to correct
    ],
)
def test_reasons_must_reach_every_mark(scores, label, passed):
    assert measure(OWNS, WEIGHT, [scores], [label])["passed"] is passed


def test_common_reasons_by_evidence_and_by_contribution():
    # Two of the six classes own a. Every photo has it, so it is evidence of nothing.
    owns, weight = ("abcdef", "a", "g", "h", "i", "j"), [[0] * 10 for _ in range(6)]
    weight[0][:6] = [6, 5, 4, 3, 2, 1]
    result = measure(owns, weight, [[1.0] * 10], [0], ordinary=[1] + [0] * 9)
    assert result["common"] == dict(evidence=0, contribution=20)
    # A concept that adds nothing is no reason, even where there are fewer than five.
    result = measure(owns, weight, [[1.0, 1.0] + [0.0] * 8], [0], ordinary=[1] + [0] * 9)
    assert result["common"] == dict(evidence=0, contribution=50)


def test_calibration_by_hand():
    first = torch.tensor([1.0, 0.95, 0.9, 0.38, 0.65])
    logits = torch.stack([first, 1 - first, 0 * first], dim=1).log()
    result = calibration(Answers(None, None, logits, torch.tensor([0, 1, 0, 1, 1]), None))
    # The bins end at 10, 14 and 15 fifteenths.
    assert result["photos"] == [2, 1, 2]
    assert result["confidence"] == pytest.approx([63.5, 90, 97.5])
    assert result["accuracy"] == [50, 100, 50]
    assert result["error"] == pytest.approx((2 * 13.5 + 10 + 2 * 47.5) / 5)
