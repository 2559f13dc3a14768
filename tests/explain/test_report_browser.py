"""The report as a reader meets it, in Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.explain.explanation import DecisionRule
from oacbm_mm.explain.outlines import part_regions

TERMS = ".effect data, #rest, #baseline"
PIXEL = """(canvas, [x, y]) => [...canvas.getContext("2d")
    .getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"""


def numbers(page, selector):
    return page.locator(selector).evaluate_all("found => found.map(data => Number(data.value))")


def printed(page, selector):
    """The figures as they are shown, in units of their last place."""
    texts = page.locator(selector).all_text_contents()
    return [int(text.replace("\u2212", "-").replace(".", "").rstrip("%")) for text in texts]


def menu(page):
    return page.locator("#photo option").all_text_contents()


def slider(page, name):
    return page.get_by_role("slider", name=name, exact=True)


def names(page):
    return [text.strip() for text in page.locator("#concepts .concept").all_text_contents()]


def test_live_numbers_equal_pythons(show, many):
    (explanation,) = many(1)
    page = show([explanation])
    evidence = explanation.evidence()
    reasons = {reason.concept for reason in explanation.reasons()}
    strongest = np.argsort(-np.abs(evidence))[:10]
    strongest = sorted(strongest, key=lambda k: (k not in reasons, -evidence[k]))
    assert numbers(page, ".effect data") == evidence[strongest].tolist()
    assert names(page)[:3] == [reason.text for reason in explanation.reasons()[:3]]
    first = explanation.label
    for concept, value in zip(strongest, [0, 0.13, 0, 0.5, 0], strict=False):
        name = explanation.tree.concepts[concept].name
        slider(page, name).fill(str(value))
        explanation = explanation.set_concept(name, value)
        *terms, total = printed(page, ".effect data, #sum data")
        assert sum(terms) == total == round(100 * explanation.logits[first])
        assert terms == pytest.approx(100 * np.array(numbers(page, TERMS)), abs=1)
    assert numbers(page, "#baseline") == pytest.approx([explanation.baseline(first)], abs=1e-12)
    assert page.locator("#explained option").first.text_content() == explanation.prediction
    expect(page.locator("#prediction")).to_have_text(explanation.prediction)
    top = np.sort(explanation.probabilities)[::-1][:5]
    assert numbers(page, "#classes data") == pytest.approx(top, abs=1e-12)
    assert numbers(page, "#total") == pytest.approx([explanation.logits[first]], abs=1e-12)

    logits = page.locator("#explained").evaluate(
        """menu => [...menu.options].map((_, label) => {
            menu.value = label;
            menu.dispatchEvent(new Event("change", {bubbles: true}));
            return Number(document.getElementById("total").value);
        })"""
    )
    assert logits == pytest.approx(explanation.logits, abs=1e-12)

    page.select_option("#explained", "3")
    page.select_option("#rival", label="class 7")
    why = explanation.versus("class 7", cls=3)
    lead = explanation.baseline(3) - explanation.baseline(7)
    assert numbers(page, "#baseline, #total") == pytest.approx([lead, why.gap], abs=1e-12)
    assert sum(numbers(page, TERMS)) == pytest.approx(why.gap, abs=1e-12)
    page.click("#more")
    assert sum(printed(page, TERMS)) == printed(page, "#total")[0] == round(100 * why.gap)


SAID = """async ([number, moves]) => {
    await openPhoto(number);
    const texts = (selector) => [...document.querySelectorAll(selector)].map(x => x.textContent);
    const row = (k) => document.querySelector(`[data-concept="${k}"]`);
    const said = () => ({
        words: range(state.scores.length).map(k => row(k).querySelector(".words").textContent),
        reasons: range(state.scores.length).filter(isReason),
        noReason: texts("#no-reason")[0],
        notes: [...texts("#notes li"), ...texts("#shared-notes li")],
        parts: texts("#legend bdi"),
        caption: texts("#showing")[0].replace("Not to be trusted: ", ""),
        peak: !byId("peak").hidden,
    });
    state.limit = Infinity;
    listConcepts();
    return moves.map(([k, score]) => {
        row(k).dispatchEvent(new Event("pointermove", {bubbles: true}));
        if (score === null) return said();
        row(k).querySelector("input").value = score;
        row(k).querySelector("input").dispatchEvent(new Event("input", {bubbles: true}));
        ask(state.subject.now.label, null);
        row(k).dispatchEvent(new Event("pointermove", {bubbles: true}));
        return said();
    });
}"""


def test_the_page_says_what_python_says_after_any_correction(show, contrary):
    explanations, rng = [contrary(seed) for seed in range(30)], np.random.default_rng(0)
    page = show(explanations)
    for number, explanation in enumerate(explanations):
        tree, drawn = explanation.tree, part_regions(explanation)
        moves = [(k, None) for k in range(len(tree.concepts))]
        if explanation.rule and explanation.readable.any():
            for k in rng.choice(np.flatnonzero(explanation.readable), 8).tolist():
                moves.append((k, rng.choice([0, 0.39, 0.4, 0.49, 0.5, 0.59, 0.6, 1]).item()))
        for (k, score), said in zip(moves, page.evaluate(SAID, [number, moves]), strict=True):
            if score is not None:
                explanation = explanation.set_concept(tree.concepts[k].name, score)
            reasons = explanation.reasons(explanation.label) if explanation.rule else []
            assert said == {
                "words": [explanation.text(k) for k in range(len(tree.concepts))],
                "reasons": sorted(reason.concept for reason in reasons),
                "noReason": (explanation.rule and explanation.no_reason) or "",
                "notes": list(explanation.notes),
                "parts": [tree.parts[r] for r in drawn if r in tree.part_of[explanation.located]],
                "caption": explanation.text(k),
                "peak": explanation.located[k],
            }


def test_an_unreadable_concept_has_no_score_to_drag(show, small):
    page = show([small(readable=[True, False, True])] * 2)
    expect(page.locator("li.unreadable .words")).to_have_text('cannot be read: "wheel: spoked"')
    expect(page.locator("li.unreadable .score")).to_be_hidden()
    expect(page.locator("#shared-notes")).to_contain_text("cannot be read")
    expect(page.locator("#notes")).to_be_hidden()


def test_three_thirds_add_up(show, small):
    page = show([small(rule=DecisionRule("abc", np.ones((3, 3)), np.zeros(3)))])
    assert sum(printed(page, "#classes data")) == 1000


def test_the_keyboard_corrects_and_resets(show, small):
    page = show([small(), small(image="second.jpg")])
    expect(page.locator("#showing")).to_have_text("wheel: black")
    page.focus("#reset")
    for key in ("Tab", "Home", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#showing")).to_have_text("no sliding side door")
    expect(page.locator("#prediction")).to_have_text("car")
    expect(page.locator("#before")).to_contain_text("van")
    assert names(page)[0] == "no black wheel corrected"

    for button, name, prediction in [
        ("#next", "second.jpg", "van"),
        ("#previous", "photos/van.jpg", "car"),
        ("#reset", "photos/van.jpg", "van"),
    ]:
        page.press(button, "Enter")
        expect(page.locator("#name")).to_have_text(name)
        expect(page.locator("#prediction")).to_have_text(prediction)
        expect(page.locator("#total-name")).to_have_text(f"Logit of {prediction}")
        assert f"— {prediction} " in page.text_content("#photo option:checked")
    page.locator("#classes button").nth(2).press("Enter")
    expect(page.locator("#total-name")).to_have_text("Logit of bus")
    assert numbers(page, "#total") == [-1.5]


def test_maps_and_outline_lie_where_the_arrays_say(show, small):
    mask = np.zeros((4, 8))
    mask[:, :2] = 1
    page = show([small(object_mask=mask)])
    wheel, door = [1.5 / 8, 3.5 / 4], [6.5 / 8, 0.5 / 4]

    def lit():
        return [page.locator("#map").evaluate(PIXEL, at)[0] > 200 for at in (wheel, door)]

    assert lit() == [True, False]
    page.hover("#concepts li:has-text('sliding')")
    assert lit() == [False, True]
    frame, peak = page.locator("#picture").bounding_box(), page.locator("#peak").bounding_box()
    assert frame["width"] / frame["height"] == pytest.approx(800 / 600, abs=0.01)
    for axis, side, share in zip("xy", ("width", "height"), door, strict=True):
        centre = peak[axis] + peak[side] / 2
        assert centre == pytest.approx(frame[axis] + share * frame[side], abs=1)
    outline = page.locator("#outline")
    drawn = [outline.evaluate(PIXEL, [x, 0.5])[3] > 0 for x in (0.2, 0.25, 0.3)]
    assert drawn == [False, True, False]
    page.uncheck("#show-outline")
    expect(outline).to_be_hidden()


def test_search_and_show_all(show, many):
    page = show(many(1, concepts=30))
    assert len(names(page)) == 10
    page.get_by_role("button", name="Show all 30").click()
    assert len(names(page)) == 30
    page.fill("#search", "LOOK  29 part:")
    assert [row.get_attribute("data-concept") for row in page.locator("li.row").all()] == ["29"]
    page.fill("#search", "(wing")
    expect(page.locator("#no-match")).to_be_visible()


def test_search_finds_words_however_they_are_written(show, small):
    first_found = {
        "red": "crown: red",
        "gray": "wing: grey",
        "GREY Wings": "wing: grey",
        "multi-colored": "belly: multicoloured",
        "centers": "flower centre: ochre",
        "ocher": "flower centre: ochre",
        "leaves": "leaf: spotted",
        "spots": "leaf: spotted",
        "bellies": "belly: multicoloured",
        "feet": "foot: café",
        "cafe": "foot: café",
        "undertail": "under tail: striped",
        "stripes": "under tail: striped",
        "colour": "stamens: two-colored",
        "stamen": "stamens: two-colored",
        "cro": "crown: red",
        "色": "翼: 灰色",
    }
    concepts = dict.fromkeys(["belly: multicoloured", "beak: reddish", *first_found.values()])
    tree, count = ConceptTree(Row("", *name.split(": ")) for name in concepts), len(concepts)
    shapes = dict(map_of=np.zeros(count, dtype=int), visibility=np.ones(len(tree.parts)))
    page = show([small(tree=tree, rule=None, scores=np.linspace(1, 0.7, count), **shapes)])
    found = page.locator("#search").evaluate(
        """(box, queries) => queries.map(query => {
            box.value = query;
            box.dispatchEvent(new Event("input"));
            return [...document.querySelectorAll("#concepts .words")].map(row => row.textContent);
        })""",
        list(first_found),
    )
    assert dict(zip(first_found, (rows[:1] for rows in found), strict=True)) == {
        query: [name] for query, name in first_found.items()
    }
    assert found[:2] == [["crown: red", "beak: reddish", *found[0][2:]], ["wing: grey"]]


def test_unknown_photos_are_named_sorted_and_filtered(show, small, monkeypatch):
    monkeypatch.setattr(type(small()), "familiarity", property(lambda self: self.logit - 1))
    rule = replace(small().rule, threshold=1.0)
    photos = {"a": [1, 0.5, 0.25], "b": [0.1, 0.2, 0.1], "c": [0, 1, 0]}
    page = show([small(image=name, scores=scores, rule=rule) for name, scores in photos.items()])
    assert menu(page) == ["a — van 84%", "b — None of these; nearest van", "c — car 97%"]
    expect(page.locator("#familiarity")).to_have_text(
        "Familiarity 1.25 reaches the threshold of 1.00"
    )
    for order, expected in [("unsure", "bac"), ("sure", "cab"), ("unfamiliar", "bac")]:
        page.select_option("#order", order)
        assert "".join(title[0] for title in menu(page)) == expected
    page.select_option("#confidence", label="Under 90%")
    page.select_option("#filter", "known")
    assert menu(page) == ["a — van 84%"]
    expect(page.locator("#name")).to_have_text("a")

    slider(page, "wheel: black").fill("0.8")
    expect(page.locator("#familiarity")).to_contain_text("1.25 reaches the threshold of 1.00")
    assert menu(page) == ["a — van 74% (corrected)"]
    page.select_option("#filter", label="None of these (1)")
    expect(page.locator("#prediction")).to_have_text("None of these")
    expect(page.locator("#probability")).to_have_text("The nearest is van")
    expect(page.locator("#classes data").first).to_be_hidden()
    expect(page.locator("#showing")).to_contain_text("Not to be trusted")
    expect(page.locator("#familiarity")).to_contain_text("is below the threshold of 1.00")
    page.select_option("#confidence", label="90% or more")
    expect(page.locator("#no-photo")).to_be_visible()
    expect(page.locator("#view")).to_be_hidden()


def test_each_count_is_what_its_filter_lists(show, small):
    rule = replace(small().rule, threshold=1.0)
    photos = [([1, 0.5, 0.25], 2), ([0, 1, 0], 2), ([0, 1, 0], 0)]
    page = show([small(scores=s, measured_familiarity=f, rule=rule) for s, f in photos])
    for confidence, counts in [("90% or more", [1, 0, 1]), ("Under 90%", [2, 1, 1])]:
        page.select_option("#confidence", label=confidence)
        for name, count in zip(["all", "unknown", "known"], counts, strict=True):
            assert page.text_content(f"#filter [value={name}]").endswith(f"({count})")
            page.select_option("#filter", name)
            assert len(menu(page)) == count


def test_no_two_photos_look_the_same_in_the_menu(show, small):
    titles = [
        ("birds/crow/1.jpg", "crow/1.jpg"),
        ("birds/train/wren/1.jpg", "train/wren/1.jpg"),
        ("birds\\val\\wren\\1.jpg", "val/wren/1.jpg"),
        ("1.jpg", "1.jpg"),
        ("birds/crow/2.jpg", "2.jpg"),
        ("birds/twice.jpg", "twice.jpg (photo 6)"),
        ("birds/twice.jpg", "twice.jpg (photo 7)"),
    ]
    page = show([small(image=path, rule=None) for path, _ in titles])
    assert menu(page) == [title for _, title in titles]


def test_a_doubtful_map_is_marked(show, small):
    page = show([small(doubtful_parts=("side door",))])
    expect(page.locator("#doubt")).to_be_hidden()
    page.hover("#concepts li:has-text('doubtful map')")
    expect(page.locator("#showing")).to_have_text("no sliding side door")
    expect(page.locator("#doubt")).to_be_visible()


def test_grounding_has_no_classes_and_sorts_by_score(show, small):
    scores, visibility = np.array([0.2, 0.9, 0.4]), np.array([1, 0])
    page = show([small(rule=None, scores=scores, visibility=visibility)])
    door = 'side door: not found on this object (looked for "sliding")'
    assert names(page) == ["wheel: spoked", door, "no black wheel"]
    expect(page.locator("#answer")).to_be_hidden()
    expect(page.locator("#notes")).to_have_text("Not found on this object: side door.")
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.locator("#showing")).to_have_text(door)


def test_names_stay_text(show, small):
    text = "</script><script>alert(1)</script><!-- <img src=x> \"' &amp; {{ 7 }} 翼 جناح"
    tree = ConceptTree([Row("", text, text), Row("", text, "b"), Row("", "c")])
    rule = DecisionRule((text, "twin", "twin"), np.eye(3), np.zeros(3))
    explanation = small(image=text, tree=tree, rule=rule, extra_notes=(text,))
    page = show([explanation] * 2, failures=[(text, text)], title=text)
    for selector in ("h1", "#name", "#prediction", "#notes li", "#failures dt", "#failures dd"):
        assert page.text_content(selector) == text
    assert page.title() == text
    assert names(page)[0] == page.text_content("#showing") == f"{text}: {text}"
    options = page.locator("#explained option").all_text_contents()
    assert options == [text, "twin (class 1)", "twin (class 2)"]
    assert page.locator("script:not([type])").count() == 1


def test_200_photos_make_a_light_page(show, many, tmp_path):
    explanations = list(many(10))
    page = show(explanations * 20)
    assert (tmp_path / "report.html").stat().st_size < 200 * 25_000
    assert page.locator("*").count() < 1500
    page.click("#previous")
    expect(page.locator("#position")).to_have_text("200 of 200")
    assert numbers(page, "#total") == pytest.approx([explanations[-1].logit], abs=1e-12)


def test_only_failures(show):
    page = show([], failures=[("a.jpg", "It is empty.")])
    expect(page.get_by_role("link", name="1 failed")).to_be_visible()
    expect(page.locator("#view")).to_be_hidden()
