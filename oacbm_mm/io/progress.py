"""A progress bar that stays away from short work."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Sequence[T], description: str, unit: str = " files") -> Iterable[T]:
    """Iterate over `items`, with a bar on stderr once three seconds have passed."""
    return tqdm(items, desc=description, unit=unit, delay=3, mininterval=1, leave=False)
