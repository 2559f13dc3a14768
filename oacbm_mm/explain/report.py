"""Writing `report.html`, `explanations.json`, the table and the COCO file, in flat memory."""

import base64
import hashlib
import json
import pickle
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import jinja2

from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.figures import Truth
from oacbm_mm.explain.coco import coco_text
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.page_data import Block, PageData, PageEncoder, json_block
from oacbm_mm.explain.records import Record, Recorder, json_text
from oacbm_mm.explain.scorecard import Scorecard
from oacbm_mm.io.outputs import Outputs, locked_folder
from oacbm_mm.io.storage import PathLike, replacing, write_json

TITLE = "Concept report"
MAX_PHOTOS = 1000
"""A page holds this many photos, and says how many it left out."""
MAX_PAGE_BYTES = 200_000_000
"""A page takes no more photos once its data has reached this size."""
SCORECARD = "per_class.json"
"""The file in which `write_scored` leaves the scorecard."""
COCO, TABLE = "predictions.coco.json", "explanations.csv"

_JSON, _PAGE, _SPOOL = "explanations.json", "report.html", ".unfinished-"
_SPOOL_FILES = r"entries|blocks|failures|coco|rows|state\.json|\.[0-9a-f]{32}\.tmp\.json"
_SCRIPTS = (
    "data wording search picture scene concepts pinned pointing sliders photos answer scorecard "
    "scorecard_concepts report"
)


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("oacbm_mm.explain"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )


def page_script(names: str) -> dict[str, str]:
    """Join these scripts, and give the hash by which a page's security policy allows them."""
    environment = templates()
    script = "\n".join(environment.get_template(f"{name}.js").render() for name in names.split())
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"script": script, "script_hash": script_hash}


def write_report(
    explanations: Iterable[Explanation],
    path: PathLike,
    failures: Sequence[tuple[str, str]] = (),
    title: str = TITLE,
) -> int:
    """Write one self-contained page.

    Args:
        explanations: Read once, to the end, and not kept.
        path: The HTML file.
        failures: (photo, reason) pairs. Read last, so a list may grow meanwhile.
        title: The page's heading.

    Returns:
        The number of explanations.
    """
    data, encode = PageData(MAX_PHOTOS, MAX_PAGE_BYTES), PageEncoder()
    blocks = chain.from_iterable(
        data.blocks(None if data.full else encode(one), bool(one.rule and one.unknown))
        for one in explanations
    )
    _write(Path(path), _page(blocks, data, failures, title))
    return data.count


def write_outputs(
    explanations: Iterable[Explanation],
    out_dir: PathLike,
    failures: Sequence[tuple[str, str]] = (),
    title: str = TITLE,
    save_coco: bool = False,
    force: bool = False,
    save_csv: bool = False,
) -> int:
    """Write `report.html` and `explanations.json` in one pass, as `write_report` does.

    The JSON lists every explanation, also those past the page's limits.

    Args:
        explanations: Read once, to the end, and not kept.
        out_dir: The folder, which is made if need be.
        failures: (photo, reason) pairs. Read last, so a list may grow meanwhile.
        title: The page's heading.
        save_coco: Also write the objects and their parts to `predictions.coco.json`.
        force: Replace those files even if they were changed, or are not ours.
        save_csv: Also write `explanations.csv`. All explanations must then have the same concepts.

    Returns:
        The number of explanations.
    """
    with locked_folder(out_dir):
        spool = Spool(out_dir, uuid.uuid4().hex, save_coco, force, save_csv)
        record = Recorder(save_coco, save_csv)
        try:
            for explanation in explanations:
                spool.add([record(explanation, spool.page_has_room)])
            spool.publish(failures, title)
        finally:
            spool.remove()
    return spool.count


def write_scored(
    scored: Iterable[tuple[Explanation, Truth]],
    out_dir: PathLike,
    scorecard: Scorecard,
    notes: Sequence[str] = (),
) -> None:
    """Write both files with the mistakes first, and fill `scorecard` for the page to show.

    Each photo waits on disk, encoded, until all are ranked, so memory stays flat.

    Args:
        scored: Each explanation with what is known of its photo.
        notes: Sentences on how the photos were scored, to keep with the scorecard.
    """
    data, vocabularies, places = PageData(MAX_PHOTOS, MAX_PAGE_BYTES), [], []
    encode = PageEncoder()
    with TemporaryFile(dir=out_dir) as waiting:
        for explanation, truth in scored:
            result = scorecard.add(explanation, truth)
            *vocabulary, entry, photo = data.numbered(encode(explanation, result.truth))
            vocabularies += vocabulary
            places.append(waiting.tell())
            text = json_text(explanation.to_json() | scorecard.truth_keys(result))
            pickle.dump((text, [entry, photo]), waiting)

        def ranked() -> Iterator[tuple[str, list[Block]]]:
            for number in scorecard.order():
                waiting.seek(places[number])
                yield pickle.load(waiting)

        entries = ("," * bool(n) + f"\n{text}" for n, (text, _) in enumerate(ranked()))
        _write(Path(out_dir, _JSON), chain(["["], entries, ["\n]\n"]))
        card = scorecard.to_json()
        write_json(Path(out_dir, SCORECARD), card | {"scoring": list(notes)})
        photos = chain.from_iterable(data.admit(blocks) for _, blocks in ranked())
        blocks = chain(vocabularies, [json_block("scorecard", card)], photos)
        _write(Path(out_dir, _PAGE), _page(blocks, data, (), TITLE, card))
    Outputs(out_dir, "fit", ()).remove_stale(COCO, TABLE)


class Spool:
    """A report in the making, on disk: memory stays flat, and a kill loses one batch.

    It is a hidden folder with files that only grow, and a note of how much of each is whole.
    The caller locks `out_dir`.

    Args:
        run_id: The run's name. What an earlier process left under it in `out_dir` is taken up.
        save_coco: Write the COCO file too. A run's name must differ with this, and `save_csv`.
        force: Replace the files even if they were changed, or are not ours.

    Attributes:
        failures: (photo, reason) of each photo so far that could not be read.
    """

    def __init__(
        self,
        out_dir: PathLike,
        run_id: str,
        save_coco: bool = False,
        force: bool = False,
        save_csv: bool = False,
    ) -> None:
        self.folder = Path(out_dir, _SPOOL + run_id)
        self._page = PageData(MAX_PHOTOS, MAX_PAGE_BYTES)
        self._files = [
            self.folder / name for name in ("entries", "blocks", "failures", "coco", "rows")
        ]
        names = [_JSON, _PAGE] + [COCO] * save_coco + [TABLE] * save_csv
        self._outputs = Outputs(out_dir, "explain", names, force)
        for name in self._outputs.names:
            _refuse_folder(Path(out_dir, name))
        with _naming(Path(out_dir)):
            self.folder.mkdir(parents=True, exist_ok=True)
            for path, size in zip(self._files, self._restore(), strict=True):
                with path.open("ab") as file:
                    file.truncate(size)
        lines = (self.folder / "failures").read_bytes().splitlines()
        self.failures = [(photo, reason) for photo, reason in map(json.loads, lines)]
        with _open(self.folder / "rows") as rows:
            self._header = rows.readline()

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

    @property
    def unknown(self) -> int:
        """How many of the photos so far are none of the classes."""
        return self._page.unknown

    @property
    def page_has_room(self) -> bool:
        """Whether the next record needs its `page`."""
        return not self._page.full

    def add(self, records: Sequence[Record], failures: Sequence[tuple[str, str]] = ()) -> None:
        """Keep a batch's photos, and its failures. A kill leaves all of them or none."""
        if records and not self.count:  # Before the work, and again before the files are replaced.
            self._outputs.check()
        entries, blocks, rows = [], [], []
        for record in records:
            entries.append("," * bool(self.count) + f"\n{record.entry}")
            blocks += self._page.blocks(record.page, record.unknown)
            rows += [self._new_header(record), record.rows]
        texts = (
            entries,
            [f"{kind} {text}\n" for kind, text in blocks],
            [f"{json.dumps(failure)}\n" for failure in failures],
            [record.coco for record in records],
            rows,
        )
        for path, pieces in zip(self._files, texts, strict=True):
            if any(pieces):
                with _open(path, "a") as file:
                    file.writelines(pieces)
        self.failures += failures
        write_json(self.folder / "state.json", {"sizes": self._sizes(), "page": self._page.state})

    def _new_header(self, record: Record) -> str:
        """Give the table's first line, once."""
        before, self._header = self._header, record.header
        if before and before != record.header:
            raise UserError(
                f"The explanations differ in their concepts or in having a class, so one {TABLE} "
                "cannot hold them. Write each kind to a folder of its own."
            )
        return "" if before else record.header

    def publish(self, failures: Sequence[tuple[str, str]], title: str = TITLE) -> None:
        """Write the files. The spool is then of no use, nor are those of earlier runs."""
        out_dir = self.folder.parent
        self._outputs.check()
        with self._outputs.guard():
            with _open(self.folder / "entries") as entries, _open(self.folder / "blocks") as lines:
                _write(out_dir / _JSON, chain(["["], entries, ["\n]\n"]))
                blocks = (Block(*line.rstrip("\n").split(" ", 1)) for line in lines)
                _write(out_dir / _PAGE, _page(blocks, self._page, failures, title))
            if COCO in self._outputs.names:
                _write(out_dir / COCO, coco_text(self._coco_records, out_dir))
            if TABLE in self._outputs.names:
                _write(out_dir / TABLE, self._table())
        self._outputs.remove_stale(COCO, TABLE)
        for unfinished in out_dir.glob(f"{_SPOOL}*"):
            _remove_spool(unfinished)

    def _coco_records(self) -> Iterator[dict[str, Any]]:
        with _open(self.folder / "coco") as lines:
            yield from map(json.loads, lines)

    def _table(self) -> Iterator[str]:
        with _open(self.folder / "rows") as lines:
            yield "" if all(map(str.isascii, lines)) else "\ufeff"  # Excel needs it to read UTF-8.
            lines.seek(0)
            yield from lines

    def remove(self) -> None:
        _remove_spool(self.folder)


def _remove_spool(folder: Path) -> None:
    """Remove `folder` if it has a spool's name and holds nothing but a spool's files."""
    if folder.is_symlink() or not re.fullmatch("[0-9a-f]{10,32}", folder.name.removeprefix(_SPOOL)):
        return
    with suppress(OSError):
        files = list(folder.iterdir())
        if all(re.fullmatch(_SPOOL_FILES, file.name) for file in files):
            for file in files:
                file.unlink()
            folder.rmdir()


def _page(
    blocks: Iterable[Block],
    data: PageData,
    failures: Sequence[tuple[str, str]],
    title: str,
    scorecard: dict[str, Any] | None = None,
) -> Iterator[str]:
    return (
        templates()
        .get_template("report.html")
        .generate(
            title=title,
            blocks=blocks,
            data=data,
            failures=failures,
            scorecard=scorecard,
            **page_script(_SCRIPTS),
        )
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
