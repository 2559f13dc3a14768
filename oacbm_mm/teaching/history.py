"""Earlier answers, kept on disk so that Undo and Redo outlast a restart."""

import gzip
import json
import zlib
from pathlib import Path

from oacbm_mm.datasets.layouts.answers import Answers, answers_content, parse_answers
from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import replacing

FOLDER = ".history"
"""Where it lies, beside labels.json."""
_MOST_STEPS = 500


def write_step(file: Path, answers: Answers, text: str = "") -> None:
    """Keep a compressed copy of the answers, and the words for what was done to them."""
    content = json.dumps(answers_content(answers) | {"step": text})
    with replacing(file) as temporary:
        temporary.write_bytes(gzip.compress(content.encode(), 3))


def read_step(file: Path) -> tuple[Answers, str] | None:
    """Read what `write_step` kept.

    Returns:
        The answers and the words, or None if the file is missing or damaged.
    """
    try:
        content = json.loads(gzip.decompress(file.read_bytes()))
        return parse_answers(content, file), content["step"]
    except (OSError, EOFError, zlib.error, ValueError, KeyError, UserError):
        return None


class Steps:
    """A stack of answers, with one file for each.

    Args:
        folder: Holds the files. Those of an earlier session are taken up.

    Attributes:
        top: The last answers and the words for their change, or None if there are none.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._files = folder, sorted(folder.glob(f"{'[0-9]' * 9}.json.gz"))
        self.top: tuple[Answers, str] | None = None
        self._read_top()

    def _read_top(self) -> None:
        self.top = read_step(self._files[-1]) if self._files else None
        if self.top is None:  # To skip a damaged step would undo two changes under one name.
            self.clear()

    def push(self, answers: Answers, text: str) -> None:
        """Add a step, and drop the oldest once there are too many."""
        number = int(self._files[-1].name[:9]) + 1 if self._files else 0
        write_step(file := self._folder / f"{number:09}.json.gz", answers, text)
        self._files.append(file)
        self.top = answers, text
        while len(self._files) > _MOST_STEPS:
            self._files.pop(0).unlink(missing_ok=True)

    def pop(self) -> None:
        """Drop the last step."""
        self._files.pop().unlink(missing_ok=True)
        self._read_top()

    def clear(self) -> None:
        """Drop every step."""
        while self._files:
            self._files.pop().unlink(missing_ok=True)
        self.top = None
