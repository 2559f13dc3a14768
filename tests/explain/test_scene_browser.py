"""A photo of several objects as a reader meets it, in Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from oacbm_mm.concepts.tree import ConceptTree, Row
from tests.browser import Finger, point


def click_at(page, x, y):
    """Click a pixel of the 800x600 photo."""
    frame = page.locator("#scene").bounding_box()
    page.mouse.click(frame["x"] + frame["width"] * x / 800, frame["y"] + frame["height"] * y / 600)


def test_a_click_or_a_key_chooses_the_object_and_each_keeps_its_corrections(show, scene, small):
    page = show([scene(), small(image="other.jpg")])
    prediction, slider = page.locator("#prediction"), page.get_by_role("slider", name="sliding")
    expect(prediction).to_have_text("van")
    expect(page.get_by_role("radio", name="van 84%")).to_be_checked()
    click_at(page, 60, 240)
    expect(prediction).to_have_text("car")
    slider.fill("1")
    page.get_by_role("slider", name="spoked").fill("0")
    expect(page.locator("#objects bdi")).to_have_text(["bus 96% (corrected)", "van 84%"])
    expect(page.locator("#photo option").first).to_have_text(
        "van.jpg (2 objects) — van 84% (corrected)"
    )
    page.fill("#search", "door")
    page.locator("#objects :checked").press("ArrowRight")
    expect(prediction).to_have_text("van")
    expect(page.locator("#concepts li")).to_have_count(1)
    expect(slider).to_have_value("0.25")
    page.keyboard.press("ArrowLeft")
    expect(prediction).to_have_text("bus")
    page.click("#next")
    expect(page.locator("#scene")).to_be_hidden()
    expect(page.locator("#objects")).to_be_hidden()
    page.click("#previous")
    expect(prediction).to_have_text("bus")
    page.click("#reset")
    expect(prediction).to_have_text("car")


def test_maps_and_parts_lie_on_the_crop(show, scene):
    tree = ConceptTree([Row("", "<i>wheel"), Row("", "<i>wheel", "red"), Row("", "door")])
    van = scene(tree=tree, rule=None, scores=[1, 0.5, 1], doubtful_parts=("door",)).objects[1]
    page = show([van])
    expect(page.locator("#scene")).to_be_visible()
    expect(page.locator("#legend")).to_be_hidden()
    page.check("#show-parts")
    expect(page.locator("#legend li")).to_have_text(["1 <i>wheel", "2 door (doubtful map)"])
    frame, door = (page.locator(one).last.bounding_box() for one in ("#frame", "#parts path"))
    assert frame["width"] == pytest.approx(frame["height"], abs=1)
    place = [door["x"] - frame["x"], door["y"] - frame["y"], door["width"], door["height"]]
    assert [side / frame["width"] for side in place] == pytest.approx(
        [0.5, 0.25, 0.25, 0.5], abs=0.02
    )
    page.uncheck("#show-parts")
    expect(page.locator("#parts")).to_be_hidden()
    peak = page.locator("#peak").bounding_box()
    assert 0.25 < (peak["x"] - frame["x"]) / frame["width"] < 0.5


@pytest.mark.parametrize("way", ["mouse", "finger", "keyboard"])
def test_a_concept_shows_its_map_under_the_parts(show, scene, way):
    page = show([scene()])
    finger, door = way == "finger" and Finger(page), page.locator("#concepts li:has-text('door')")
    page.check("#show-parts")
    door.scroll_into_view_if_needed()
    if way == "mouse":
        door.hover()
    elif finger:
        finger.touch(*point(door.locator(".words")))
    else:
        door.get_by_role("slider").focus()
    expect(page.locator("#showing")).to_contain_text("door")
    for layer in ("#showing", "#map", "#legend"):
        expect(page.locator(layer)).to_be_visible()
    assert point(page.locator("#peak"))[0] > point(page.locator("#frame"))[0]
    region = page.locator("#parts path").last
    expect(region).to_have_css("fill-opacity", "0")
    page.uncheck("#show-map")
    expect(region).to_have_css("fill-opacity", "0.5")


def test_no_object_has_no_outline(show, small):
    mask = np.zeros((4, 8))
    mask[:, :4] = 1
    found = small(object_mask=mask)
    page = show([found, replace(found, empty=True), small(object_mask=0.499 * np.eye(4, 8))])
    drawn = page.locator("#outline").evaluate(
        """async canvas => {
            const drawn = [];
            for (const number of range(3)) {
                await openPhoto(number);
                const { data } = canvas.getContext("2d").getImageData(0, 0, 640, 480);
                const outline = data.some((value, at) => at % 4 === 3 && value);
                const said = byId("notes").textContent.includes("No object was found");
                drawn.push([said, outline, byId("parts").hasChildNodes()]);
            }
            return drawn;
        }"""
    )
    assert drawn == [[False, True, True], [True, False, False], [True, False, False]]


def test_an_empty_scene_stays_unknown_when_corrected(show, small):
    page = show([replace(small(), empty=True, objects=())])
    page.get_by_role("slider", name="sliding").fill("1")
    expect(page.locator("#prediction")).to_have_text("None of these")
    expect(page.locator("#familiarity")).to_have_text("No object was found")
