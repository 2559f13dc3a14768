"""Writing `report.html` and `explanations.json`, one photo at a time."""

import base64
import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO

import jinja2

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike, replacing, write_json
from oacbm_mm.structures.explanation import Explanation
from oacbm_mm.visualization.page_data import Block, PageData

TITLE = "Concept report"
MAX_PHOTOS = 1000
"""A page holds this many photos, and says how many it left out."""
MAX_PAGE_BYTES = 200_000_000
"""A page takes no more photos once its data has reached this size."""

_JSON, _PAGE, _SPOOL = "explanations.json", "report.html", ".unfinished-"
_SCRIPTS = ("data.js", "picture.js", "concepts.js", "report.js")


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("oacbm_mm.visualization"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )


def write_report(
    explanations: Iterable[Explanation],
    path: PathLike,
    failures: Sequence[tuple[str, str]] = (),
    title: str = TITLE,
) -> int:
    """Write one self-contained page, and return the number of explanations consumed.

    Args:
        explanations: Read once, to the end, and not kept.
        failures: (photo, reason) pairs. Read last, so a list may grow meanwhile.
    """
    data = PageData(MAX_PHOTOS, MAX_PAGE_BYTES)
    blocks = chain.from_iterable(map(data.blocks, explanations))
    _write(Path(path), _page(blocks, data, failures, title))
    return data.count


def write_outputs(
    explanations: Iterable[Explanation],
    out_dir: PathLike,
    failures: Sequence[tuple[str, str]] = (),
    title: str = TITLE,
) -> int:
    """Write `report.html` and `explanations.json` in one pass, as `write_report` does.

    The JSON lists every explanation, also those past the page's limits.
    """
    spool = Spool(out_dir, uuid.uuid4().hex)
    try:
        for explanation in explanations:
            spool.add(explanation)
        spool.publish(failures, title)
    finally:
        spool.remove()
    return spool.count


class Spool:
    """A report in the making, on disk: memory stays flat, and a kill loses one photo.

    It is a hidden folder with three files that only grow, and a note of how much of each is whole.

    Args:
        run_ids: The names that this run may have. The first that an earlier process left in
            `out_dir` is taken up, or else the first is begun.

    Attributes:
        failures: (photo, reason) of each photo that failed before the last one that was added.
    """

    def __init__(self, out_dir: PathLike, *run_ids: str) -> None:
        folders = [Path(out_dir, _SPOOL + run_id) for run_id in run_ids]
        self.folder = next(filter(Path.exists, folders), folders[0])
        self._page = PageData(MAX_PHOTOS, MAX_PAGE_BYTES)
        self._files = [self.folder / name for name in ("entries", "blocks", "failures")]
        for name in (_JSON, _PAGE):
            _refuse_folder(Path(out_dir, name))
        with _naming(Path(out_dir)):
            self.folder.mkdir(parents=True, exist_ok=True)
            for path, size in zip(self._files, self._restore(), strict=True):
                with path.open("ab") as file:
                    file.truncate(size)
        lines = (self.folder / "failures").read_bytes().splitlines()
        self.failures = [(photo, reason) for photo, reason in map(json.loads, lines)]

    def _sizes(self) -> list[int]:
        return [path.stat().st_size for path in self._files]

    def _restore(self) -> list[int]:
        """Return the files' sound sizes. If a power cut left them shorter, all starts afresh."""
        with suppress(FileNotFoundError, ValueError):
            state = json.loads((self.folder / "state.json").read_bytes())
            if all(now >= then for now, then in zip(self._sizes(), state["sizes"], strict=True)):
                vars(self._page).update(state["page"])
                return state["sizes"]
        return [0] * len(self._files)

    @property
    def count(self) -> int:
        return self._page.count

    def add(self, explanation: Explanation, failures: Sequence[tuple[str, str]] = ()) -> None:
        """Record one photo, and those that failed since the one before."""
        entry = json.dumps(explanation.to_json(), indent=1, ensure_ascii=False, allow_nan=False)
        texts = (
            "," * bool(self.count) + f"\n{entry}",
            "".join(f"{kind} {text}\n" for kind, text in self._page.blocks(explanation)),
            "".join(f"{json.dumps(failure)}\n" for failure in failures),
        )
        for path, text in zip(self._files, texts, strict=True):
            with _open(path, "a") as file:
                file.write(text)
        self.failures += failures
        write_json(self.folder / "state.json", {"sizes": self._sizes(), "page": self._page.state})

    def publish(self, failures: Sequence[tuple[str, str]], title: str = TITLE) -> None:
        """Write both files. The spool is then of no use, nor are those of earlier runs."""
        out_dir = self.folder.parent
        with _open(self.folder / "entries") as entries, _open(self.folder / "blocks") as lines:
            _write(out_dir / _JSON, chain(["["], entries, ["\n]\n"]))
            blocks = (Block(*line.rstrip("\n").split(" ", 1)) for line in lines)
            _write(out_dir / _PAGE, _page(blocks, self._page, failures, title))
        for unfinished in out_dir.glob(f"{_SPOOL}*"):
            shutil.rmtree(unfinished, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _page(
    blocks: Iterable[Block], data: PageData, failures: Sequence[tuple[str, str]], title: str
) -> Iterator[str]:
    environment = templates()
    script = "\n".join(environment.get_template(name).render() for name in _SCRIPTS)
    return environment.get_template("report.html").generate(
        title=title,
        blocks=blocks,
        data=data,
        failures=failures,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _write(path: Path, pieces: Iterable[str]) -> None:
    """Write the pieces by rename. A bad place fails before the first piece is asked for."""
    _refuse_folder(path)
    with ExitStack() as stack:
        with _naming(path.parent):
            file = stack.enter_context(_open(stack.enter_context(replacing(path)), "w"))
        file.writelines(pieces)


def _open(path: Path, mode: str = "r") -> IO[str]:
    # A file name that is not UTF-8 holds lone surrogates, which become JSON escapes.
    return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")


def _refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a folder. Choose another name.")


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write in {folder}: {error.strerror}. Choose a folder that you can write to."
        ) from error
