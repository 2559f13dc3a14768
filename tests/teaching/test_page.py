"""The page in Chromium, by mouse and by keyboard."""

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.teaching.conftest import settle

HOSTILE = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


@pytest.fixture
def visit(browser, serve):
    """Opens a tab. A script error, a dialog or a request to another server fails the test."""
    context, problems = browser.new_context(), []

    def open_tab(address):
        page, origin = context.new_page(), address.partition("?")[0]
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(origin) or problems.append(sent.url))
        page.goto(address)
        expect(page.locator("#gallery li")).to_have_count(13)
        return page

    yield open_tab
    context.close()
    assert problems == []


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
