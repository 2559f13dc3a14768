"""The three ways in which a person presses a control, and slips into pressing it twice."""

import time


def named(within, name):
    return within.get_by_role("button", name=name, exact=True)


def idle(page):
    """Wait until every action has been answered, and the page shows the result."""
    page.evaluate("() => lastAction")
    page.wait_for_function("() => !refreshing")


def middle(control):
    box = control.evaluate(
        "one => (one.scrollIntoView({block: 'center'}), one.getBoundingClientRect().toJSON())"
    )
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class Mouse:
    device = dict(viewport=dict(width=1366, height=657))  # noqa: RUF012

    def press(self, control):
        control.click()
        idle(control.page)

    def twice(self, control):
        """The second click comes when the page has changed, and lands on whatever is there."""
        mouse = control.page.mouse
        mouse.move(*middle(control))
        for count in (1, 2):
            mouse.down(click_count=count)
            mouse.up(click_count=count)
            idle(control.page)


class Finger:
    device = dict(viewport=dict(width=390, height=844), is_mobile=True, has_touch=True)  # noqa: RUF012

    def press(self, control):
        control.tap()
        idle(control.page)

    def twice(self, control):
        """The touches carry their own times, since a busy machine would space them out."""
        page, (x, y), start = control.page, middle(control), time.time()
        send = page.context.new_cdp_session(page).send
        finger = dict(x=x, y=y, radiusX=12, radiusY=12)
        for step, points in enumerate([[finger], []] * 2):
            kind, when = "touchStart" if points else "touchEnd", start + 0.06 * step
            send("Input.dispatchTouchEvent", dict(type=kind, touchPoints=points, timestamp=when))
            if not points:
                idle(page)


class Keys:
    device = Mouse.device

    def press(self, control):
        control.press("Enter")
        idle(control.page)

    def twice(self, control):
        """Hold Enter until it repeats."""
        control.focus()
        for _ in range(2):
            control.page.keyboard.down("Enter")
            idle(control.page)
        control.page.keyboard.up("Enter")
