"""Progress on stderr: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
from collections.abc import Iterable, Iterator, Sized
from time import monotonic
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

# In seconds. Short work shows nothing.
_BAR_DELAY, _BAR_INTERVAL = 3, 0.5
_LINE_DELAY, _LINE_INTERVAL = 10, 30


class Progress:
    """Counts work, and says how long the rest will take. `close` it when done.

    Args:
        unit: What is counted, after a space.
        done: What an earlier run did of `total`.
    """

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self.title, self.total, self.unit, self.done = title, total, unit, done
        self._first: tuple[float, int] | None = None
        self._stream, self._on_terminal = sys.stderr, sys.stderr.isatty()
        self._due = monotonic() + (_BAR_DELAY if self._on_terminal else _LINE_DELAY)
        self._bar: tqdm | None = None

    def update(self, note: str = "", seconds_left: float | None = None) -> None:
        """Count one more. By default the pace is the mean after the first, which warms up."""
        now, self.done = monotonic(), self.done + 1
        since, counted = self._first = self._first or (now, self.done)
        if now < self._due:
            return
        self._due = now + (_BAR_INTERVAL if self._on_terminal else _LINE_INTERVAL)
        if seconds_left is None and self.total and self.done > counted:
            seconds_left = (now - since) / (self.done - counted) * (self.total - self.done)
        count = f"{self.done:,} of {self.total:,}" if self.total else f"{self.done:,}"
        left = f"about {duration(seconds_left)} left" if seconds_left else ""
        self._show(", ".join(filter(None, (f"{self.title}: {count}{self.unit}", note, left))))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, text: str) -> None:
        if not self._on_terminal:
            print(text, file=self._stream, flush=True)
            return
        if self._bar is None:
            layout = "|{bar:16}| {desc}" if self.total else "{desc}"
            self._bar = tqdm(total=self.total, file=self._stream, bar_format=layout, leave=False)
        self._bar.n = self.done
        self._bar.set_description_str(text)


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
