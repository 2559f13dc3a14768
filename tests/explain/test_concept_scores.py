"""The scores by concept and the operating point, in the summary and in the report of `fit`."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation.figures import Truth
from oacbm_mm.explain import report
from oacbm_mm.explain.scorecard import Scorecard
from oacbm_mm.explain.summary import score_lines
from oacbm_mm.structures.operating_point import ClassPoint, OperatingPoint, Rates, Rejection
from oacbm_mm.structures.rule import DecisionRule

VAN, RUSTY = "<b>van</b>", "door: <i>rusty</i>"
REACHED = (
    f"{VAN}: on the scored photos it has a sensitivity of 66.7% (9.4 to 99.2) and a specificity "
    "of 100.0% (15.8 to 100.0), with 95% intervals."
)


@pytest.fixture
def write(small, tmp_path):
    """Scores five photos. Only `sliding` counts for a class, and rust is the 13th concept."""
    rows = [Row(VAN, "door", "sliding"), *(Row("car", "door", f"look {n}") for n in range(11))]
    tree = ConceptTree([*rows, Row("car", "door", "<i>rusty</i>")])
    rule = DecisionRule(tree.objects, np.eye(2, 13) * [[4], [0]], [0, 2])
    fields = dict(tree=tree, rule=rule, map_of=np.array([0] * 12 + [1]), visibility=np.ones(1))
    photos = [  # The name, the class, and the score and the label of `sliding` and of rust.
        ("unsure", 0, (0.6, 1), (0.8, 1)),
        ("<u>sure</u>", 0, (1, 1), (0.1, 1)),
        ("wrong", 0, (0.3, 1), (0.9, -1)),
        ("surest", 1, (0, 0), (0.7, 0)),
        ("clean", 1, (0.2, 0), (0, 0)),
    ]

    def scored(rule=rule, point=None):
        pairs = []
        for name, label, first, last in photos:
            scores, answers = np.transpose([first, *[(0, -1)] * 11, last])
            photo = small(image=name, scores=scores, **fields | dict(rule=rule))
            pairs.append((photo, Truth(label, answers)))
        report.write_scored(pairs, tmp_path, Scorecard(point=point))
        return json.loads((tmp_path / "per_class.json").read_bytes())

    return scored


def asked(reject=None):
    rates = Rates(20, 20, 95, 80)
    point = ClassPoint(VAN, VAN, 95, 95, 0.1, 20, rates, rates)
    return OperatingPoint((point,), Rejection(reject, reject, 0.5, 5, 40, 40))


def test_the_summary_has_the_curve_the_weakest_and_the_operating_point(write):
    card = write(point=asked(reject=5))
    lines = [" ".join(line.split()) for line in score_lines(card)]
    assert lines[1].endswith("100%: 100.0") and "0%: 80.0" in lines[1]
    assert lines.index(f"{RUSTY} 75.0 50.0 -") == lines.index("door: sliding 100.0 80.0 -") - 1
    assert lines[-4:] == [
        *asked().classes[0].sentences(),
        REACHED,
        *asked(5).rejection.sentences(),
        "Of the scored photos it rejects 0.0% (0.0 to 52.2), with a 95% interval.",
    ]
    card["concept_scores"] *= 150
    assert "and 290 better ones, in the report" in score_lines(card)
    assert len(score_lines(card)) < 30
    assert write(point=OperatingPoint((), asked().rejection))["operating_point"] is None


def test_a_model_with_no_classes_still_has_its_concepts_scored(write):
    card = write(rule=None)
    assert card["means"]["AUC"] == 87.5 and card["corrected"] == card["classes"] == []


def test_a_worst_photo_opens_at_its_concept_if_the_page_holds_it(write, show, monkeypatch):
    monkeypatch.setattr(report, "MAX_PHOTOS", 2)
    write(point=asked())
    page = show()
    expect(page.locator("#operating-point li").last).to_have_text(REACHED)
    expect(page.locator("#by-concept .means")).to_have_text("Mean AUC 87.5 · Macro-F1 65.0")
    expect(page.locator("#corrected tbody tr").last).to_have_text("100%100.0%")
    rust = page.locator("#concept-scores tbody tr").first
    expect(rust.locator("th, td")).to_contain_text([RUSTY, "75.0", "50.0", "\u2013", "2 / 2"])
    worst, left_out = rust.locator("button").all()
    assert worst.get_attribute("title") == "<u>sure</u>: labelled yes, scored 0.10"
    expect(left_out).to_be_disabled()
    page.fill("#search", "sliding")
    worst.click()
    expect(page.locator("#name")).to_have_text("<u>sure</u>")
    expect(page.locator("#concepts .shown")).to_contain_text("<i>rusty</i>")
    expect(page.locator("#concepts .shown .tag")).to_contain_text("labelled yes")
    page.select_option("#filter", "all")
    expect(page.locator("#concepts")).not_to_contain_text("rusty")
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
