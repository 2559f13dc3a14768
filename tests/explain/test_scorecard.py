"""The report of `fit`: its order, its scores by class, and its confusion matrix in Chromium."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation.figures import Truth
from oacbm_mm.explain import report
from oacbm_mm.explain.scorecard import Scorecard
from oacbm_mm.explain.summary import summary_lines
from oacbm_mm.structures.rule import DecisionRule

BOLD = "<b>van</b>"
FINDING = "4 of 15 <i>van</i> photos have no wheel"


@pytest.fixture
def scored(small, tmp_path):
    """Writes the report of seven photos, named after their fate. The tree's object 0 is unseen."""
    tree = ConceptTree(
        [
            Row("tram", "wheel", "black", split="unseen"),
            Row("crane", "wheel", "black", id="bird"),
            Row("crane", "wheel", "spoked", id="machine"),
            Row(BOLD, "side door", "sliding"),
        ]
    )
    rule = DecisionRule(tree.objects[1:], 4 * np.eye(3), np.zeros(3), True, [1, 2, 3], threshold=1)
    photos = [
        ("unseen", [0.3, 0, 0], 0),
        ("sure", [1, 0, 0], 1),
        ("unsure", [0.9, 0.8, 0.8], 1),
        ("unknown", [0, 0, 0.2], 3),
        ("wrong", [0, 1, 0], 1),
        ("wrong too", [0, 0.5, 0], 1),
        ("unlabelled", [0, 0, 1], -1),
    ]

    def write():
        pairs = ((small(image=n, tree=tree, rule=rule, scores=s), Truth(t)) for n, s, t in photos)
        report.write_scored(pairs, tmp_path, Scorecard([FINDING]))
        return [load(tmp_path / name) for name in ("explanations.json", "per_class.json")]

    return write


def load(path):
    return json.loads(path.read_bytes())


def photos_on_offer(page):
    titles = page.locator("#photo option").all_text_contents()
    return [title.partition(" — ")[0].removeprefix("✗ ") for title in titles]


def test_mistakes_lead_and_the_terminal_names_them(scored):
    entries, card = scored()
    order = ["wrong too", "wrong", "unknown", "unsure", "sure", "unlabelled", "unseen"]
    assert [entry["image"] for entry in entries] == order
    assert [entry.get("true_label", "-") for entry in entries] == [0, 0, 2, 0, 0, "-", None]
    assert summary_lines(card) == [
        "",
        "Wrong on 2 of 5 photos. The commonest confusions:",
        "  crane (class 0) taken for crane (class 1): 2 of 4",
        "",
        "Where the photos contradict the tree:",
        f"  {FINDING}",
    ]


def test_the_page_shows_true_classes_and_its_counts_open_their_photos(scored, show):
    scored()
    page = show()
    expect(page.locator("#scores-link")).to_contain_text("3 of 5 right, 2 wrong")
    expect(page.locator("#findings li")).to_have_text(FINDING)
    expect(page.locator("#truth")).to_contain_text("WrongTrue class: crane (class 0)")
    page.click("#why-not")
    expect(page.locator("#total-name")).to_have_text("Lead of crane (class 1) over crane (class 0)")
    table = page.locator("#class-scores tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent).join('|'))"
    )
    assert [row.replace("\u2013", "-").replace("\u00d7", "x") for row in table] == [
        "crane (class 0)|2 of 4|50.0% 6.8-93.2|100.0% 2.5-100.0|75.0% 21.7-96.6|100%|0|"
        "crane (class 1) x2",
        f"{BOLD}|1 of 1|100.0% 2.5-100.0|100.0% 39.8-100.0|100.0% 42.7-100.0|100%|1|",
        "crane (class 1)|0 of 0|-|60.0% 14.7-94.7|-|0%|0|",
        "tram (unseen)|- of 1|-|-|-|-|0|crane (class 0) x1",
    ]
    cells = [["unsure", "sure"], ["wrong too", "wrong"], ["unknown"], ["unseen"]]
    for button, photos in zip(page.locator("#matrix button").all(), cells, strict=True):
        button.click()
        expect(page.locator("#name")).to_have_text(photos[0])
        assert photos_on_offer(page) == photos and button.text_content() == str(len(photos))
    expect(page.locator("#outcome")).to_have_text("Unseen")
    page.select_option("#filter", label="Mistakes (2)")
    assert photos_on_offer(page) == cells[1]


def test_a_full_page_keeps_the_mistakes_and_says_what_it_lacks(scored, show, monkeypatch):
    monkeypatch.setattr(report, "MAX_PHOTOS", 4)
    assert len(scored()[0]) == 7
    page = show()
    assert photos_on_offer(page) == ["wrong too", "wrong", "unknown", "unsure"]
    expect(page.locator("#left-out")).to_contain_text("taking the mistakes first")
    buttons = page.locator("#matrix button")
    assert buttons.first.get_attribute("title").endswith("2 photos, 1 in this page")
    expect(buttons.last).to_be_disabled()


def test_200_classes_make_a_light_matrix_with_cells_under_their_headings(many, show, tmp_path):
    (photo,) = many(1, concepts=200, parts=1, classes=200)
    tree = ConceptTree(Row(f"class {c}", "part", f"look {c}") for c in range(200))
    rule = DecisionRule(tree.objects, np.eye(200), np.zeros(200))
    tiny = dict(maps=photo.maps[:, :2, :2], thumbnail=photo.thumbnail.resize((8, 6)))
    fields = vars(photo) | tiny | dict(tree=tree, rule=rule)
    predictions = {truth: truth for truth in range(0, 200, 5)} | {7: 180, 150: 3}
    pairs = [
        (type(photo)(**fields | dict(scores=np.eye(200)[label])), Truth(truth))
        for truth, label in predictions.items()
    ]
    report.write_scored(pairs, tmp_path, Scorecard())
    page = show()
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#matrix thead th")).to_have_text([f"class {c}" for c in (3, 7, 150, 180)])
    page.uncheck("#only-confused")
    assert page.locator("#matrix *").count() < 1000
    cell = page.locator("#matrix .wrong").first.bounding_box()
    heading = page.locator("#matrix thead [title='class 180']").bounding_box()
    assert cell["x"] == pytest.approx(heading["x"], abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_model_with_no_head_gets_photos_and_no_scores(small, show, tmp_path):
    report.write_scored(
        [(small(image=n, rule=None), Truth(0)) for n in "ba"], tmp_path, Scorecard()
    )
    page = show()
    assert photos_on_offer(page) == ["b", "a"]
    assert (
        page.locator("#scores, #by-concept, #operating-point, #findings, #choices:visible").count()
        == 0
    )
    assert summary_lines(load(tmp_path / "per_class.json")) == []
