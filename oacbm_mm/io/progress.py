"""Progress on stderr: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
from collections.abc import Iterable, Iterator, Sized
from time import monotonic
from typing import TextIO, TypeVar

from rich.console import Console
from rich.control import Control
from rich.progress_bar import ProgressBar
from rich.segment import ControlType
from rich.text import Text

T = TypeVar("T")

# In seconds. Short work shows nothing.
_BAR_DELAY, _BAR_INTERVAL = 3, 0.5
_LINE_DELAY, _LINE_INTERVAL = 10, 30
_ERASE_LINE = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))


class Progress:
    """Counts work, and says how long the rest will take. `close` it when done.

    Args:
        unit: What is counted, after a space.
        done: What an earlier run did of `total`.
    """

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, done
        self._first: tuple[float, int] | None = None
        self._stream, self._terminal = sys.stderr, _terminal()
        self._due = monotonic() + (_BAR_DELAY if self._terminal else _LINE_DELAY)
        self._is_drawn = False

    def update(self, note: str = "", seconds_left: float | None = None, count: int = 1) -> None:
        """Count more. By default the pace is the mean after the first update, which warms up."""
        now, self.done = monotonic(), self.done + count
        since, counted = self._first = self._first or (now, self.done)
        if now < self._due:
            return
        self._due = now + (_BAR_INTERVAL if self._terminal else _LINE_INTERVAL)
        if seconds_left is None and self.total and self.done > counted:
            seconds_left = (now - since) / (self.done - counted) * (self.total - self.done)
        so_far = f"{self.done:,} of {self.total:,}" if self.total else f"{self.done:,}"
        left = f"about {duration(seconds_left)} left" if seconds_left else ""
        self._show(", ".join(filter(None, (f"{self.title}: {so_far}{self.unit}", note, left))))

    def close(self) -> None:
        if self._terminal and self._is_drawn:
            self._terminal.control(_ERASE_LINE)

    def _show(self, text: str) -> None:
        if not self._terminal:
            print(text, file=self._stream, flush=True)
            return
        # Not rich's live display, which hides the cursor and takes over stdout until it is
        # stopped: a training run that fails never closes its bar.
        bar = (
            [ProgressBar(self.total, self.done, width=16), Text(" ", end="")] if self.total else []
        )
        self._terminal.control(_ERASE_LINE)
        self._terminal.print(*bar, Text(text), sep="", end="", no_wrap=True, overflow="crop")
        self._is_drawn = True


def print_line(text: str, file: TextIO | None = None) -> None:
    """Print while a bar may be showing. The bar comes back below, at its next update."""
    if terminal := _terminal():
        terminal.control(_ERASE_LINE)
    print(text, file=file)


def _terminal() -> Console | None:
    """Give stderr's console, if a line on it can be drawn again."""
    console = Console(file=sys.stderr, force_terminal=sys.stderr.isatty(), force_jupyter=False)
    return console if console.is_terminal and not console.is_dumb_terminal else None


def progress(items: Iterable[T], description: str, unit: str = " files") -> Iterator[T]:
    """Iterate over `items`, showing progress once it takes long."""
    shown = Progress(description, len(items) if isinstance(items, Sized) else None, unit)
    try:
        for item in items:
            yield item
            shown.update()
    finally:
        shown.close()


def duration(seconds: float) -> str:
    """Round a time for a person.

    >>> duration(0.2), duration(250), duration(8400)
    ('1 s', '4 min', '2 h 20 min')
    """
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
