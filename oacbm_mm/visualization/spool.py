"""What has been explained so far, on disk: memory stays flat, and a kill loses one photo."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from markupsafe import Markup

from oacbm_mm.io.storage import write_json
from oacbm_mm.structures.explanation import Explanation
from oacbm_mm.visualization.page_data import Block, PageData

_FILES = ("entries", "blocks", "failures")


class Spool:
    """Three files that only grow, and a note of how much of each is whole.

    Attributes:
        failures: (photo, reason) of each photo that failed before the last one that was added.
    """

    def __init__(self, folder: Path, page: PageData) -> None:
        self.folder, self.page = folder, page
        folder.mkdir(parents=True, exist_ok=True)
        for name, size in zip(_FILES, self._restore(), strict=True):
            with (folder / name).open("ab") as file:
                file.truncate(size)
        lines = (folder / "failures").read_bytes().splitlines()
        self.failures = [(photo, reason) for photo, reason in map(json.loads, lines)]

    def _sizes(self) -> list[int]:
        return [(self.folder / name).stat().st_size for name in _FILES]

    def _restore(self) -> list[int]:
        """The files' sound sizes. After a power cut they may be shorter, and all starts afresh."""
        try:
            state = json.loads((self.folder / "state.json").read_bytes())
            if all(now >= then for now, then in zip(self._sizes(), state["sizes"], strict=True)):
                vars(self.page).update(state["page"])
                return state["sizes"]
        except (FileNotFoundError, ValueError):
            pass
        return [0] * len(_FILES)

    @property
    def count(self) -> int:
        return self.page.shown + self.page.left_out

    def add(self, explanation: Explanation, failures: Sequence[tuple[str, str]] = ()) -> None:
        """Record one photo, and those that failed since the one before."""
        entry = json.dumps(explanation.to_json(), indent=1, ensure_ascii=False, allow_nan=False)
        texts = (
            "," * bool(self.count) + f"\n{entry}",
            "".join(f"{kind} {text}\n" for kind, text in self.page.blocks(explanation)),
            "".join(f"{json.dumps(failure)}\n" for failure in failures),
        )
        for name, text in zip(_FILES, texts, strict=True):
            with (self.folder / name).open("ab") as file:
                # A file name that is not UTF-8 holds lone surrogates, which become JSON escapes.
                file.write(text.encode("utf-8", "backslashreplace"))
        self.failures += failures
        write_json(self.folder / "state.json", {"sizes": self._sizes(), "page": self.page.state})

    def entries(self) -> Iterator[str]:
        """The text of `explanations.json`."""
        yield "["
        with (self.folder / "entries").open(encoding="utf-8", newline="") as file:
            yield from iter(lambda: file.read(2**20), "")
        yield "\n]\n"

    def blocks(self) -> Iterator[Block]:
        with (self.folder / "blocks").open(encoding="utf-8") as file:
            for line in file:
                kind, _, text = line.rstrip("\n").partition(" ")
                yield Block(kind, Markup(text))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
