"""The Chromium that the pages are tested in."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextmanager
def chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is not on PATH. Install it: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield browser
        browser.close()


class Finger:
    """Makes a page a phone's, and touches it with a fingertip, which Chromium snaps to controls."""

    RADIUS = 20

    def __init__(self, page, width=390, height=844):
        page.set_viewport_size({"width": width, "height": height})
        self._page, self._device = page, page.context.new_cdp_session(page)
        self._device.send("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def send(self, kind, *points):
        size = {"radiusX": self.RADIUS, "radiusY": self.RADIUS}
        touches = [{"x": x, "y": y, **size} for x, y in points]
        self._device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})

    def touch(self, x, y, *moves):
        """Land at a point, pass these offsets from it, and lift. With no offset it is a tap."""
        self.send("touchStart", (x, y))
        for across, down in moves:
            self.send("touchMove", (x + across, y + down))
        if moves:  # A finger that lifts in motion flings the page from under the next touch.
            self._page.wait_for_timeout(150)
        self.send("touchEnd")


def point(locator, across=0.5, down=0.5):
    """The x and y in the viewport at these shares of an element's width and height."""
    box = locator.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]
