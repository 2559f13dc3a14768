"""Writing `report.html` and `explanations.json`, one photo at a time."""

import base64
import hashlib
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path

import jinja2

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike, replacing
from oacbm_mm.structures.explanation import Explanation
from oacbm_mm.visualization.page_data import Block, PageData
from oacbm_mm.visualization.spool import Spool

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
    return data.shown + data.left_out


def write_outputs(
    explanations: Iterable[Explanation],
    out_dir: PathLike,
    failures: Sequence[tuple[str, str]] = (),
    title: str = TITLE,
) -> int:
    """Write `report.html` and `explanations.json` in one pass, as `write_report` does.

    The JSON lists every explanation, also those past the page's limits.
    """
    spool = open_spool(out_dir, uuid.uuid4().hex)
    try:
        for explanation in explanations:
            spool.add(explanation)
        publish(spool, failures, title)
    finally:
        spool.remove()
    return spool.count


def open_spool(out_dir: PathLike, key: str) -> Spool:
    """The hidden spool of this key in `out_dir`, as far as an earlier run filled it."""
    for name in (_JSON, _PAGE):
        _refuse_folder(Path(out_dir, name))
    with _naming(Path(out_dir)):
        return Spool(Path(out_dir, f"{_SPOOL}{key}"), PageData(MAX_PHOTOS, MAX_PAGE_BYTES))


def publish(spool: Spool, failures: Sequence[tuple[str, str]], title: str = TITLE) -> None:
    """Write both files beside the spool. It is then of no use, nor are those of earlier runs."""
    folder = spool.folder.parent
    _write(folder / _JSON, spool.entries())
    _write(folder / _PAGE, _page(spool.blocks(), spool.page, failures, title))
    for unfinished in folder.glob(f"{_SPOOL}*"):
        shutil.rmtree(unfinished, ignore_errors=True)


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
    """A bad place fails before the first piece is asked for."""
    _refuse_folder(path)
    with ExitStack() as stack:
        with _naming(path.parent):
            temporary = stack.enter_context(replacing(path))
            # A file name that is not UTF-8 holds lone surrogates.
            file = stack.enter_context(
                temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            )
        file.writelines(pieces)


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
