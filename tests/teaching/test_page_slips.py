"""Slips in the page cost nothing, by mouse on a small laptop, by touch on a phone, and by keys."""

import pytest
from playwright.sync_api import expect

from oacbm_mm.concepts import ConceptTree, Row
from tests.teaching.conftest import TREE, draw, say, settle
from tests.teaching.hands import Finger, Keys, Mouse, idle, named

pytestmark = pytest.mark.parametrize(
    "hand", [Mouse(), Finger(), Keys()], ids=["mouse", "touch", "keys"]
)
TYPO = ConceptTree([Row("poppy", "stme", "whte"), *TREE.rows])


def places(cards):
    """Each card's photo, and where on the whole page it is."""
    return cards.evaluate_all(
        "all => all.map(li => [li.dataset.photo, li.offsetLeft, li.offsetTop])"
    )


def test_a_name_is_mended_and_only_the_cross_removes(hand, begin, serve, visit):
    session = begin(TYPO)
    say(session, "click", photo=1, part="stme")
    say(session, "answer", photo=1, part="stme", attribute="whte", present=True)
    page = visit(serve(session), **hand.device)
    hand.press(named(page, "Tree"))
    for old, new in [("stme", "stem"), ("stem: whte", "white"), ("flax", "poppy")]:
        hand.twice(named(page, f"Rename {old}"))
        page.keyboard.type(new)
        hand.press(named(page, "Rename"))
    expect(page.locator("#dialog-error")).to_contain_text("already a class 'poppy'")
    page.keyboard.type("<b>linen")
    hand.press(named(page, "Rename"))
    mended = session.now.answers
    said = mended.photos["flax/flax0.png"]
    assert said.parts == {"stem"} and said.concepts == (("stem", "white", True),)
    expect(page.locator("#rows dt").last).to_have_text("<b>linen")
    assert page.evaluate("document.documentElement.scrollWidth") == hand.device["viewport"]["width"]

    settle(session)
    hand.twice(named(page, "Remove stem"))
    expect(page.locator("#dialog-text")).to_have_text(
        "With it you lose 1 mark, 1 row and 1 answer."
    )
    assert session.now.answers == mended
    hand.twice(named(page, "Remove"))
    assert session.now.parts == ("petal",) and not page.locator("dialog").is_visible()
    hand.press(named(page, "Undo"))
    expect(page.locator("#notice")).to_have_text("Undid removing the part “stem”.")
    assert session.now.answers == mended
    hand.press(named(page, "Redo"))
    assert session.now.parts == ("petal",)


def test_one_photo_is_filed_unsorted_or_left_out_at_a_time(hand, begin, serve, visit, photos):
    draw(photos / "loose2.png", "poppy", 8)
    settle(session := begin())
    page = visit(serve(session), **hand.device)
    hand.twice(named(page, "Leave out"))
    assert session.now.filed[0] is None
    hand.press(named(page, "Undo"))
    settle(session)
    hand.press(named(page, "Classes"))
    cards = page.locator("#sorting li")
    before = places(cards)
    hand.twice(named(page, "It is poppy").first)
    assert session.now.filed[:2] == ["poppy", ""] and places(cards) == before
    hand.press(named(page, "Update list"))
    expect(cards).to_have_count(1)
    page.select_option("#group", "class:flax")
    page.get_by_label("Class of flax/flax0.png").select_option(label="No class")
    page.get_by_label("Class of flax/flax1.png").select_option(label="Leave out")
    idle(page)
    assert session.now.filed[2:5] == ["", None, "flax"] and cards.count() == 6


def test_a_concept_is_judged_and_its_photo_opens_on_its_part(hand, begin, serve, visit):
    settle(session := begin(TYPO))
    page = visit(serve(session), **hand.device)
    hand.press(named(page, "Concepts"))
    page.select_option("#concept", "petal: red")
    idle(page)
    cards = page.locator("#highest li, #lowest li")
    before, first = places(cards), cards.first
    covered = first.locator("canvas").evaluate(
        "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter(Boolean).length"
        " / (4 * c.width * c.height)"
    )
    assert 0 < covered < 0.15
    page.get_by_label("Outline the part").uncheck()
    expect(first.locator("canvas")).to_be_hidden()

    hand.twice(named(first, "No"))
    (said,) = session.now.answers.photos.values()
    assert said.concepts == (("petal", "red", False),)
    expect(page.locator("#gain")).to_contain_text("of your 1 answer")
    idle(page)
    expect(page.locator("#highest .again")).to_have_attribute("aria-disabled", "false")
    assert places(cards) == before
    hand.press(named(page.locator("#answered"), "Yes"))
    expect(named(first, "Yes")).to_have_attribute("aria-pressed", "true")

    hand.twice(first.locator(".thumb"))
    expect(page.locator("#showing")).to_have_text("Click the petal")
    assert not session.maps.marked(session.now.answers)
    page.go_back()
    idle(page)
    assert places(cards) == before
    page.reload()
    expect(page.locator("#concept")).to_have_value("petal: red")
    expect(page.locator("#answered li")).to_be_visible()
