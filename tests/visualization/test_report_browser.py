"""The report as a reader meets it, in Chromium."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.structures.explanation import DecisionRule
from oacbm_mm.visualization.report import write_report

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PIXEL = """(canvas, [x, y]) => [...canvas.getContext("2d")
    .getImageData(x * canvas.width, y * canvas.height, 1, 1).data]"""


@pytest.fixture(scope="module")
def context():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is not on PATH. Install it: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield browser.new_context(offline=True)
        browser.close()


@pytest.fixture
def show(context, tmp_path):
    """Opens a report, and fails the test on any script error, dialog or second request."""
    page, path, problems = context.new_page(), tmp_path / "report.html", []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url != path.as_uri() and problems.append(sent.url))

    def open_report(explanations, **options):
        count = write_report(explanations, path, **options)
        page.goto(path.as_uri())
        if count:
            page.wait_for_selector("#concepts li")
        return page

    yield open_report
    page.close()
    assert problems == []


def numbers(page, selector):
    return page.locator(selector).evaluate_all("found => found.map(data => Number(data.value))")


def slider(page, name):
    return page.get_by_role("slider", name=name, exact=True)


def names(page):
    return [text.strip() for text in page.locator("#concepts .concept").all_text_contents()]


def test_live_numbers_equal_pythons(show, many):
    (explanation,) = many(1)
    page = show([explanation])
    strongest = np.argsort(-np.abs(explanation.contributions()))[:10]
    assert numbers(page, ".effect data") == explanation.contributions()[strongest].tolist()
    first = explanation.label
    for concept, value in zip(strongest, [0, 0.13, 0, 0.5, 0], strict=False):
        name = explanation.tree.concepts[concept].name
        slider(page, name).fill(str(value))
        explanation = explanation.set_concept(name, value)
    expect(page.locator("#prediction")).to_have_text(explanation.prediction)
    top = np.sort(explanation.probabilities)[::-1][:5]
    assert numbers(page, "#classes data") == pytest.approx(top, abs=1e-12)
    assert numbers(page, "#total") == pytest.approx([explanation.logits[first]], abs=1e-12)

    logits = page.locator("#explained").evaluate(
        """menu => [...menu.options].map((_, label) => {
            menu.value = label;
            menu.dispatchEvent(new Event("change"));
            return Number(document.getElementById("total").value);
        })"""
    )
    assert logits == pytest.approx(explanation.logits, abs=1e-12)

    page.select_option("#explained", "3")
    page.select_option("#rival", label="class 7")
    why = explanation.versus("class 7", cls=3)
    assert numbers(page, "#bias, #total") == pytest.approx([why.bias, why.gap], abs=1e-12)
    assert sum(numbers(page, ".effect data, #rest, #bias")) == pytest.approx(why.gap, abs=1e-12)


def test_the_keyboard_corrects_and_resets(show, small):
    page = show([small(), small(image="second.jpg")])
    expect(page.locator("#showing")).to_have_text("wheel: black")
    page.focus("#reset")
    for key in ("Tab", "Home", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#showing")).to_have_text("wheel: spoked")
    expect(page.locator("#prediction")).to_have_text("car")
    expect(page.locator("#before")).to_contain_text("van")
    assert names(page)[0] == "wheel: black corrected"

    for button, name, prediction in [
        ("#next", "second.jpg", "van"),
        ("#previous", "photos/van.jpg", "car"),
        ("#reset", "photos/van.jpg", "van"),
    ]:
        page.press(button, "Enter")
        expect(page.locator("#name")).to_have_text(name)
        expect(page.locator("#prediction")).to_have_text(prediction)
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
    assert names(page) == ["part 5: look 29"]
    page.fill("#search", "(wing")
    expect(page.locator("#no-match")).to_be_visible()


def test_grounding_has_no_classes_and_sorts_by_score(show, small):
    scores, visibility = np.array([0.2, 0.9, 0.4]), np.array([1, 0])
    page = show([small(rule=None, scores=scores, visibility=visibility)])
    assert names(page) == ["wheel: spoked", "side door: sliding not visible", "wheel: black"]
    expect(page.locator("#answer")).to_be_hidden()
    expect(page.locator("#notes")).to_have_text("Not visible in this photo: side door.")
    page.focus("#search")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.locator("#showing")).to_have_text("side door: sliding (not visible)")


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


def test_on_a_phone_the_photo_stays_in_view(show, many, small):
    page = show([*many(1, concepts=40), small(image="long" * 80, size=(300, 900))])
    page.set_viewport_size({"width": 320, "height": 640})
    page.click("#more")
    page.get_by_role("slider").last.focus()
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        photo, focused = (page.locator(s).bounding_box() for s in ("figure", ":focus"))
        assert photo["y"] == 0
        assert photo["height"] <= focused["y"] <= 640 - focused["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.click("#next")
    expect(page.locator("#position")).to_have_text("2 of 2")
    assert page.evaluate("document.documentElement.scrollWidth") == 320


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
