"""Nothing of the report is cut off or out of view, on a phone or a small laptop."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation.figures import Truth
from oacbm_mm.explain.report import write_scored
from oacbm_mm.explain.scorecard import Scorecard
from tests.browser import Finger, point

PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1366, "height": 657}
LONG = "Northern Rough winged Swallow of the far southern marshes"
CUT = """() => [...document.querySelectorAll("#view *")]
    .filter(box => box.checkVisibility() && !box.closest("#stage, #strip, select"))
    .filter(box => getComputedStyle(box).overflow !== "visible")
    .filter(box => box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 1)
    .map(box => box.id || box.className)"""
OUT_OF_VIEW = """() => ["#frame", "#peak", "#showing", "#verdict", "li.shown"].filter(selector => {
    const { top, bottom } = document.querySelector(selector).getBoundingClientRect();
    return top < -1 || bottom > innerHeight + 1;
})"""


def long_named(explanation):
    rule = replace(explanation.rule, classes=(LONG, "car", f"Lesser {LONG}"))
    objects = explanation.objects and tuple(map(long_named, explanation.objects))
    return replace(explanation, rule=rule, objects=objects)


@pytest.mark.parametrize("screen", [PHONE, LAPTOP])
def test_long_names_are_shown_whole(show, small, scene, screen):
    rows = [Row("", "wheel", LONG), Row("", "wheel", "spoked"), Row("", "door", "red")]
    tall = small(tree=ConceptTree(rows), size=(300, 400), extra_notes=(LONG,) * 2)
    page = show([long_named(tall), long_named(scene())])
    page.set_viewport_size(screen)
    page.check("#show-parts")
    for number, aspect in enumerate([3 / 4, 1]):
        page.evaluate("openPhoto", number)
        assert page.evaluate(CUT) == []
        page.get_by_role("slider", name="spoked").fill("0")
        expect(page.locator("#verdict")).to_contain_text(LONG)
        assert page.evaluate(CUT) == []
        frame = page.locator("#frame").bounding_box()
        assert frame["width"] / frame["height"] == pytest.approx(aspect, abs=0.01)
        assert frame["y"] + frame["height"] <= page.locator("figcaption").bounding_box()["y"] + 1
        assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


def test_on_a_laptop_the_marked_place_stays_in_view(show, many, tmp_path):
    (first,) = many(1, concepts=12, classes=12)
    tree = ConceptTree(Row(f"class {k}", *one[:2]) for k, one in enumerate(first.tree.concepts))
    photo = replace(first, tree=tree, size=(480, 640), extra_notes=(LONG,) * 3)
    write_scored([(photo, Truth(k)) for k in range(12)], tmp_path, Scorecard())
    page = show()
    page.set_viewport_size(LAPTOP)
    page.get_by_role("slider").first.focus()
    for _ in range(9):
        page.keyboard.press("Tab")
        assert page.evaluate(OUT_OF_VIEW) == []

    page.locator("#scores button").first.focus()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("slider").last).to_be_focused()
    assert page.evaluate(OUT_OF_VIEW) == []

    page.evaluate("byId('view').scrollIntoView({block: 'end'})")
    page.locator("#concepts li").nth(8).hover()
    assert page.evaluate(OUT_OF_VIEW) == []


def test_on_a_phone_the_photo_stays_in_view(show, many, small):
    page = show([*many(1, concepts=40), small(image="long" * 80, size=(300, 900))])
    page.set_viewport_size({"width": 320, "height": 640})
    page.click("#more")
    page.check("#show-parts")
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


def test_a_longer_prediction_leaves_the_slider_under_the_finger(show, small):
    page = show([long_named(small(scores=[0, 1, 0]))])
    finger, slider = Finger(page), page.get_by_role("slider", name="spoked")
    slider.evaluate("slider => slider.scrollIntoView({block: 'end'})")
    x, y = point(slider)
    finger.touch(x, y, (-30, 0), (-90, 0))
    expect(page.locator("#prediction")).to_have_text(LONG)
    assert point(slider) == pytest.approx((x, y), abs=1)
