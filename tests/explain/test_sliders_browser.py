"""What corrects a score in the report, and what must not, by finger, mouse and keyboard."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import Finger, point

SCORES = [0.8734, 0.5049, 0.145]


def scores(page):
    return page.evaluate("[...state.scores]")


def row(page, concept):
    return page.locator(f'[data-concept="{concept}"]')


def slider(page, concept):
    return row(page, concept).get_by_role("slider")


def centre(page, concept):
    row(page, concept).evaluate("row => row.scrollIntoView({block: 'center'})")


@pytest.fixture
def page(show, small):
    return show([small(scores=SCORES), small(image="second.jpg")])


@pytest.mark.parametrize("piece", [".stressed", "input", ".score data", ".effect data"])
def test_a_tap_at_any_height_of_a_row_shows_it_and_changes_nothing(page, piece):
    finger = Finger(page)
    for concept in range(3):  # So that each row has an Undo for the tap to slip to.
        slider(page, concept).fill("0.9")
    middle = page.locator("#concepts li").nth(1)
    concept = int(middle.get_attribute("data-concept"))
    centre(page, concept)
    box, undo = middle.bounding_box(), middle.locator(".undo")
    x, _ = point(middle.locator(piece))
    # The figure of the evidence shares its column with Undo.
    above = point(undo, down=1)[1] if piece == ".effect data" else box["y"]
    for y in np.linspace(above + 2, box["y"] + box["height"] - 2, 7):
        finger.touch(x, y)
        assert scores(page) == [0.9] * 3
        assert page.locator("li.shown").get_attribute("data-concept") == str(concept)


def test_a_finger_corrects_only_by_dragging_a_slider_sideways(page):
    finger = Finger(page)
    for piece, moves in [
        ("input", [(6, 0), (12, 1)]),  # A thumb that rolls.
        (".words", [(30, 0), (60, 0)]),
        ("input", [(20, 15), (40, 35), (50, 90)]),  # A scroll in an arc.
        ("input", [(0, 20), (2, 40), (80, 40)]),  # A scroll that ends sideways.
    ]:
        centre(page, 0)
        finger.touch(*point(row(page, 0).locator(piece), 0.2), *moves)
        assert scores(page) == SCORES

    centre(page, 0)
    x, y = point(slider(page, 0))
    finger.send("touchStart", (x, y))
    finger.send("touchMove", (x + 100, y))
    expect(slider(page, 0)).to_have_value("1")
    finger.send("touchCancel")
    expect(slider(page, 0)).to_have_value("0.87")
    finger.touch(x, y, (-30, 1), (-80, 3))
    assert scores(page) == [0, *SCORES[1:]]


def test_a_scroll_that_starts_on_a_slider_scrolls(show, many):
    page = show(many(1))
    finger, before = Finger(page), scores(page)
    first = page.get_by_role("slider").first
    first.evaluate("slider => slider.scrollIntoView({block: 'center'})")
    top = page.evaluate("scrollY")
    finger.touch(*point(first, 0.2), (1, -30), (2, -60), (3, -90))
    assert page.evaluate("scrollY") > top and scores(page) == before


def test_a_mouse_corrects_on_the_track_only_and_can_put_a_score_back(page):
    mouse = page.mouse
    for piece in (".words", ".score data", ".effect data"):
        mouse.click(*point(row(page, 1).locator(piece)))
    x, y = point(slider(page, 1))
    mouse.click(x + 5, y)  # On the thumb.
    mouse.click(x + 40, y, button="right")
    assert scores(page) == SCORES
    expect(page.locator("#showing")).to_contain_text("spoked")

    mouse.click(*point(slider(page, 1), 0.99))
    page.keyboard.press("ArrowLeft")
    mouse.move(x, y)
    assert scores(page)[1] == 0.99
    mouse.down()
    mouse.move(x - 200, y + 50)
    assert scores(page)[1] == 0
    mouse.move(x + 2, y)
    mouse.up()
    assert scores(page) == SCORES


@pytest.mark.parametrize("concept", [0, 2])
def test_a_score_put_back_by_the_keys_is_not_corrected(page, concept):
    slider(page, concept).press("ArrowLeft")
    expect(page.locator("#filter [value=corrected]")).to_have_text("Corrected (1)")
    page.keyboard.press("ArrowRight")
    assert scores(page) == SCORES
    assert "correct" not in "".join(page.locator(".tag, #photo, #before").all_text_contents())
    expect(page.locator("#filter [value=corrected]")).to_have_text("Corrected (0)")
    expect(page.locator("#reset")).to_be_disabled()


@pytest.mark.parametrize("way", ["mouse", "finger", "keyboard"])
def test_one_correction_is_undone_without_the_rest(page, way):
    finger, undo = way == "finger" and Finger(page), page.get_by_role("button", name="Undo")
    expect(undo).to_have_count(0)
    slider(page, 2).fill("1")
    slider(page, 0).fill("0")
    expect(page.locator("#prediction")).to_have_text("bus")
    button = page.get_by_role("button", name="Undo wheel: black")
    if way == "mouse":
        button.dblclick()
    elif finger:
        finger.touch(*point(button))
    else:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(slider(page, 0)).to_be_focused()
    expect(undo).to_have_count(1)
    assert scores(page) == [*SCORES[:2], 1]
    expect(page.locator("#before")).to_contain_text("van")


def test_a_score_that_was_set_before_the_report_has_no_undo(show, small):
    page = show([small().set_concept("wheel: black", 0.7)])
    expect(row(page, 0).locator(".tag")).to_have_text("corrected")
    expect(row(page, 0).locator(".undo")).to_be_hidden()
