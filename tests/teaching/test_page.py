"""The page in Chromium, by mouse and by keyboard."""

import re

import pytest
import torch
from playwright.sync_api import expect

from oacbm_mm.fitting import fit
from tests.teaching.conftest import draw, say, settle
from tests.teaching.hands import idle, named

HOSTILE = "<img src=x onerror=alert(1)>"


def add(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def test_a_click_changes_every_map_and_shows_after_a_reload_and_in_a_second_tab(
    begin, serve, visit
):
    session = begin(None)
    page = visit(address := serve(session))
    other = visit(address)
    add(page, "New part", HOSTILE)
    expect(page.locator("#showing")).to_have_text(f"Click the {HOSTILE}")
    settle(session)
    page.get_by_label("Open flax/flax0.png").click()
    expect(page.locator("#verdict")).to_have_text("flax/flax0.png")
    last = page.locator("#gallery canvas").last
    before, box = last.evaluate("c => c.toDataURL()"), page.locator("#frame").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 8, box["y"] + box["height"] / 8)
    expect(page.locator("#gallery .click")).to_have_count(1)
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    assert last.evaluate("c => c.toDataURL()") != before
    ((part, *place),) = session.now.answers.photos["flax/flax0.png"].points
    assert part == HOSTILE and place == pytest.approx([21, 14], abs=1)
    page.reload()
    expect(page.locator("#clicks .click")).to_have_count(1)
    expect(other.locator("#gallery .click")).to_have_count(1)
    other.get_by_role("button", name="Undo").click()
    expect(page.locator("#clicks .click")).to_have_count(0)


def test_the_keyboard_marks_parts_and_asks_for_the_next_photo(begin, serve, visit):
    session = begin()
    settle(session)
    page = visit(serve(session))
    page.locator("#frame").focus()
    for key in ("Shift+ArrowLeft", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#clicks .click")).to_have_count(1)
    assert session.now.answers.photos["loose.png"].points == (("petal", 67.2, 58.2),)
    page.keyboard.press("n")
    expect(page.locator("#verdict")).not_to_have_text("loose.png")
    page.keyboard.press("x")
    expect(page.locator("#showing")).to_have_text("petal: not there")
    page.keyboard.press("Control+z")
    expect(page.locator("#showing")).to_have_text("Click the petal")
    add(page, "New part", "Petal")
    expect(page.locator("#error")).to_have_text("There is already a part 'Petal'.")


def test_the_tree_concepts_and_classes_are_taught_and_saved(begin, serve, visit, tmp_path):
    session = begin()
    page = visit(serve(session))
    page.get_by_role("button", name="Classes", exact=True).click()
    page.get_by_role("button", name="It is poppy").click()
    expect(page.locator("#sorting li.dealt-with")).to_have_count(1)
    add(page, "New class", HOSTILE)
    page.get_by_role("button", name="Tree", exact=True).click()
    page.get_by_label("Class", exact=True).select_option(label=HOSTILE)
    page.get_by_label("Part", exact=True).fill("petal")
    add(page, "Attribute", "=pink")
    expect(page.get_by_label("Remove petal: =pink")).to_be_visible()
    page.get_by_role("button", name="Concepts", exact=True).click()
    settle(session)
    expect(page.locator("#highest .caption").first).to_contain_text("poppy")
    page.locator("#lowest").get_by_role("button", name="No", exact=True).first.click()
    expect(page.locator("#lowest [aria-pressed=true]")).to_have_count(1)
    page.get_by_role("button", name="Save model").click()
    expect(page.locator("#saved")).to_have_text("model.pth has all your answers.")
    expect(page.locator("#accuracy")).to_contain_text("100% → 100%")
    assert (
        session.now.tree.objects == ("poppy", "flax", HOSTILE) and session.now.filed[0] == "poppy"
    )
    assert (tmp_path / "out/model.pth").is_file()


def test_text_typed_while_the_reply_is_on_its_way_is_kept(begin, serve, visit):
    session = begin()
    page = visit(serve(session))
    for tab, label in [("Parts", "New part"), ("Classes", "New class"), ("Tree", "Attribute")]:
        named(page, tab).click()
        if tab == "Tree":
            page.get_by_label("Part", exact=True).fill("petal")
        field, changes = page.get_by_label(label, exact=True), session.changes
        with session.lock:  # The server cannot reply.
            add(page, label, "long")
            page.keyboard.press("Enter")
            page.keyboard.type("green ")
        idle(page)
        page.keyboard.type("tipped")
        expect(field).to_have_value("green tipped")
        assert session.changes == changes + 1
    add(page, "Attribute", "x" * 2000)
    expect(page.locator("#error")).to_contain_text("Shorten it")
    expect(field).to_have_value("x" * 2000)


def test_keys_in_a_class_menu_file_one_photo_once(begin, serve, visit, photos):
    draw(photos / "loose2.png", "flax", 8)
    session = begin()
    page = visit(serve(session))
    named(page, "Classes").click()
    menu = page.get_by_label("Class of loose.png")
    for key in ("ArrowDown", "Escape", "Tab"):
        menu.press(key)
    for key in ("ArrowDown", "ArrowDown", "p", "f"):
        menu.press(key)
        idle(page)
    assert not session.now.answers.photos
    for key in ("Home", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    idle(page)
    assert session.now.filed[:2] == ["flax", ""]
    expect(menu).to_be_focused()
    for key in ("End", "Tab"):
        page.keyboard.press(key)
    idle(page)
    assert session.now.filed[:2] == [None, ""]


def test_a_newcomer_is_led_to_rows_and_told_where_the_model_stands(begin, serve, visit):
    session = begin(None)
    page = visit(serve(session))
    advice, saved, checked = map(page.locator, ("#advice", "#saved", "#sorting nav span"))
    expect(advice).to_contain_text("Add a part")
    named(page, "Classes").click()
    page.select_option("#group", "doubted")
    expect(checked).to_contain_text("no model yet")
    named(page, "Go there").click()
    place = page.locator("#frame").bounding_box()["y"]
    add(page, "New part", "petal")
    expect(advice).to_contain_text("Click “petal” on 3 photos")
    for photo in (1, 2, 8):
        say(session, "click", photo=photo, part="petal")
    expect(advice).to_contain_text("No row tells “flax” from “poppy”")
    expect(page.locator("#accuracy")).to_contain_text("held-out")
    assert page.locator("#frame").bounding_box()["y"] == place
    named(page, "Save model").click()
    expect(page.locator("dialog")).to_contain_text("will confuse them. Right on 2 held-out")
    named(page, "Cancel").click()
    settle(session)
    assert not session.worker.model_file.exists()
    named(page, "Save model").click()
    named(page, "Save anyway").click()
    expect(saved).to_have_text("model.pth has all your answers.")
    named(page, "Go there").click()
    idle(page)  # The menu of classes is filled after the tab shows.
    page.get_by_label("Part", exact=True).fill("petal")
    add(page, "Attribute", "blue")
    expect(saved).to_have_text("model.pth is older than your answers.")
    say(session, "add row", object="poppy", part="petal", attribute="red")
    expect(advice).to_have_text("Sort 1 photo with no class yet.")
    named(page, "Classes").click()
    expect(checked).to_have_text("No photo looks misfiled.")


def test_a_tab_of_an_earlier_start_gets_a_sentence(begin, serve, browser):
    with browser.new_context() as context:
        (page := context.new_page()).goto(serve(begin()) + "old")
        assert re.fullmatch(r"This tab is from an earlier start[^{}]*", page.inner_text("body"))


def test_an_unreadable_concept_is_named_and_a_renamed_choice_is_kept(
    begin, serve, visit, monkeypatch
):
    monkeypatch.setattr(fit, "readable_concepts", lambda *_: torch.tensor([True, False]))
    settle(session := begin())
    page = visit(serve(session))
    named(page, "Concepts").click()
    expect(page.locator("#concept option")).to_have_text(["petal: red", "petal: blue (unreadable)"])
    page.select_option("#concept", "petal: blue")
    expect(page.locator("#unreadable")).to_contain_text("no better than chance")
    say(session, "reword row", object="flax", part="petal", attribute="blue", name="azure")
    expect(page.locator("#concept")).to_have_value("petal: azure")
    named(page, "Tree").click()
    expect(page.locator(".chip.unreadable")).to_contain_text("petal: azure")
