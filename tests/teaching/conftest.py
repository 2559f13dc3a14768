"""Drawn flowers with a stem on either side, and sessions on them. The towers are random."""

import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydantic import TypeAdapter

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.teaching import cards, worker
from oacbm_mm.teaching.server import listen, make_server
from oacbm_mm.teaching.session import Edit, open_session
from tests.browser import chromium

expect.set_options(timeout=30_000)

PAINTS = dict(poppy=(210, 30, 30), flax=(40, 70, 210))
TREE = ConceptTree([Row("poppy", "petal", "red"), Row("flax", "petal", "blue")])
SIZE = 168, 112
EDIT = TypeAdapter(Edit)


def stem_of(number):
    """Where the white square of a photo is, as shares."""
    return (0.125, 0.875)[number % 2], (0.125, 0.375, 0.875)[number % 3]


def draw(path, kind, number):
    y, x = (np.mgrid[: SIZE[1], : SIZE[0]] + 0.5) / np.reshape(SIZE[::-1], (2, 1, 1))
    pixels = np.where((np.hypot(x - 0.5, y - 0.5) < 0.3)[..., None], PAINTS[kind], (50, 90, 40))
    across, down = stem_of(number)
    pixels[np.maximum(abs(x - across), abs(y - down)) < 0.125] = 255
    pixels = pixels + np.random.default_rng(number).normal(0, 4, pixels.shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype("u1")).save(path)


@pytest.fixture
def photos(tmp_path):
    """flax/0 to 5 are photos 1 to 6, poppy/0 to 5 are 7 to 12, and loose.png, a poppy, is 0."""
    for kind in PAINTS:
        for number in range(6):
            draw(tmp_path / "photos" / kind / f"{kind}{number}.png", kind, number)
    draw(tmp_path / "photos" / "loose.png", "poppy", 7)
    return tmp_path / "photos"


@pytest.fixture
def settings(probe_options):
    return dict(size=112, options=probe_options)


@pytest.fixture
def begin(photos, settings, tmp_path, monkeypatch, quick_runner):
    """Opens a session. The last one is ended first, as by a restart."""
    monkeypatch.setattr(worker, "PAUSE", 0.2)
    with ExitStack() as stack:

        def open_one(concepts=TREE, data=photos):
            stack.close()
            return stack.enter_context(open_session(data, tmp_path / "out", concepts, **settings))

        yield open_one


def say(session, kind, **fields):
    with session.lock:
        return session.edit(EDIT.validate_python(dict(kind=kind, **fields)))


def listed(session, **query):
    return [card["id"] for card in cards.page(session, cards.Query(**query))["cards"]]


def settle(session):
    """Wait until all is encoded, learned and saved. Returns the last snapshot."""
    busy, deadline = session.worker, time.monotonic() + 120
    while busy.waiting or busy.behind or busy.saving:
        assert busy.is_alive() and time.monotonic() < deadline, busy.problem
        time.sleep(0.02)
    return busy.snapshots[1]


@pytest.fixture
def serve(begin):
    """Starts a real server on a session, and gives its address."""
    with ExitStack() as stack:

        def start(session):
            listener = stack.enter_context(listen(0))
            server, address = make_server(session, listener)
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return address

        yield start


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


@pytest.fixture
def visit(browser, serve):
    """Opens a tab. A script error, an alert or a request to another server fails the test."""
    pages, problems = [], []

    def open_tab(address, **device):
        page, origin = browser.new_page(**device), address.partition("?")[0]
        pages.append(page)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(origin) or problems.append(sent.url))
        page.goto(address)
        expect(page.locator("#gallery li").nth(12)).to_be_attached()
        return page

    yield open_tab
    for page in pages:
        page.close()
    assert problems == []
