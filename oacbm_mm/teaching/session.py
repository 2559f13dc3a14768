"""A person's answers: opened, changed, undone and kept on disk."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from oacbm_mm.concepts import ConceptTree, read_tree
from oacbm_mm.datasets.layouts import NO_COLUMNS, Columns, Source, read_source
from oacbm_mm.datasets.layouts.answers import (
    Answers,
    PhotoAnswers,
    holds_answers,
    parse_answers,
    write_answers,
)
from oacbm_mm.datasets.layouts.files import read_json
from oacbm_mm.datasets.layouts.moves import folder_digests, follow_moves, photo_keys, photo_root
from oacbm_mm.datasets.layouts.partial import all_photos
from oacbm_mm.datasets.layouts.source import raise_errors
from oacbm_mm.errors import UserError
from oacbm_mm.fitting.recipe import Options, check_bounds
from oacbm_mm.io.outputs import Outputs, locked_folder
from oacbm_mm.io.storage import PathLike, absolute, file_digest
from oacbm_mm.teaching.context import Context
from oacbm_mm.teaching.history import FOLDER, Steps
from oacbm_mm.teaching.learner import Learner
from oacbm_mm.teaching.maps import LiveMaps
from oacbm_mm.teaching.photo_edits import PhotoEdit
from oacbm_mm.teaching.renames import Rename
from oacbm_mm.teaching.tree_edits import TreeEdit
from oacbm_mm.teaching.worker import Worker

LABELS, MODEL = "labels.json", "model.pth"
MAX_PHOTOS = 20_000

Edit = PhotoEdit | TreeEdit | Rename


class Session:
    """The one state that every tab shows. Hold `lock` to read or change it.

    Attributes:
        now: The answers as they stand.
        earlier: What Undo goes back to, and `later` what Redo goes on to.
    """

    def __init__(self, learner: Learner, answers: Answers, force: bool = False) -> None:
        self.photos, self.file = learner.photos, learner.path
        self.maps, self.lock = LiveMaps(learner), threading.Lock()
        self.worker = Worker(learner, answers, self.file.with_name(MODEL), force)
        self.earlier, self.later = (Steps(self.file.parent / FOLDER / x) for x in ("undo", "redo"))
        self.changes, self._folders = 0, folder_digests(self.photos.source)
        # The file has just been read. Only from now on would a change to it be lost.
        self._outputs = Outputs(self.file.parent, "teach", [self.file.name], force=True)
        if not self._outputs.is_current(self.file.name):  # The steps led to other answers.
            self.earlier.clear()
            self.later.clear()
        self._take(answers)
        self._outputs.force = force

    def edit(self, edit: Edit) -> str:
        """Make a change.

        Returns:
            What was done, or "" if the answers were so already.
        """
        answers = edit.apply(self.now)
        return "" if answers == self.now.answers else self.change(answers, edit.describe(self.now))

    def change(self, answers: Answers, text: str) -> str:
        """Take other answers, as a step that Undo calls `text`. Returns that."""
        self._step(answers, text, self.earlier)
        self.later.clear()
        return text

    def undo(self) -> str:
        """Take back the last change, and say which that was."""
        return self._travel(self.earlier, self.later, "undo")

    def redo(self) -> str:
        """Make again the last change that was undone, and say which that was."""
        return self._travel(self.later, self.earlier, "redo")

    def doubts(self) -> list[int]:
        """List the photos that the last fit doubted, less those that were dealt with since."""
        if (snapshot := self.worker.snapshots[1]) is None or self.now.tree is None:
            return []
        keys, now, then = self.photos.keys, self.now.answers.photos, snapshot.answers.photos

        def verdict(said: PhotoAnswers | None) -> tuple[str | None, bool, bool]:
            return (said.object, said.confirmed, said.left_out) if said else (None, False, False)

        return [
            n for n in snapshot.doubts if verdict(now.get(keys[n])) == verdict(then.get(keys[n]))
        ]

    def _travel(self, steps: Steps, way_back: Steps, verb: str) -> str:
        if steps.top is None:
            raise UserError(f"There is nothing to {verb}.")
        answers, text = steps.top
        self._step(follow_moves(answers, self.photos.source), text, way_back)
        steps.pop()
        return text

    def _step(self, answers: Answers, text: str, way_back: Steps) -> None:
        way_back.push(self.now.answers, text)
        try:
            self._take(answers)
        except Exception:
            way_back.pop()
            raise

    def _take(self, answers: Answers) -> None:
        """Check the answers and write them. Only then do they count."""
        now = Context.of(replace(answers, folders=self._folders), self.photos, self.file)
        with self._outputs.guard():
            write_answers(now.answers, self.file, photo_root(self.photos.source))
        self.now, self.changes = now, self.changes + 1
        self.worker.learn(now.answers)
        self.worker.prefer(self.maps.marked(now.answers))


@contextmanager
def open_session(
    data: PathLike,
    out: PathLike,
    concepts: PathLike | ConceptTree | None = None,
    *,
    size: int | None = None,
    options: Options = None,
    format: str | None = None,
    split: str | None = None,
    columns: Columns = NO_COLUMNS,
    force: bool = False,
) -> Iterator[Session]:
    """Go on with the answers in `out`, or begin. The model learns until the block is left.

    Args:
        force: Let a save replace a model that was changed, or that `teach` did not write.
    """
    check_bounds(size=size)
    folder = absolute(out)
    source = all_photos(
        replace(read_source(absolute(data), split, None, format, columns), path=absolute(data))
    )
    raise_errors(source.errors)
    if folder.resolve().is_relative_to(source.path.resolve()):
        raise UserError(f"{folder} would be read as a part of {source.path}. Put --out elsewhere.")
    if len(source.samples) > MAX_PHOTOS:
        raise UserError(
            f"{source.path} has {len(source.samples):,} photos, over the limit of {MAX_PHOTOS:,}. "
            "Teach on a part of them, and give the labels to `oacbm fit`."
        )
    for note in source.notes:
        print(f"note: {note}")
    tree = concepts if isinstance(concepts, ConceptTree | None) else read_tree(concepts)
    with locked_folder(folder):
        answers = _first_answers(folder, source, force)
        session = Session(Learner(source, folder / LABELS, size, options), answers, force)
        if tree is not None:
            _take_tree(session, tree)
        session.worker.start()
        try:
            yield session
        finally:
            session.worker.stop()


def _first_answers(folder: Path, source: Source, force: bool) -> Answers:
    answers, file = Answers(), folder / LABELS
    outputs = Outputs(folder, "teach", [LABELS, MODEL], force)
    if file.exists() and holds_answers(content := read_json(file)):
        answers = follow_moves(parse_answers(content, file), source)
        if answers.photos and not answers.photos.keys() & photo_keys(source):
            raise UserError(f"{file} is of other photos than {source.path}. Choose another --out.")
        # It may hold more than answers, and is about to be rewritten.
        if outputs.is_changed(LABELS):
            copy = shutil.copyfile(file, file.with_suffix(f".{file_digest(file)[:8]}.bak"))
            print(f"note: {file} was edited. Its answers are used, and a copy is kept as {copy}.")
    else:
        outputs.check()
    return answers


def _take_tree(session: Session, tree: ConceptTree) -> None:
    answers, is_first = session.now.answers, session.earlier.top is None
    if not answers.rows:
        session.change(replace(answers, rows=tree.rows), "taking the tree of --concepts")
        if is_first:
            session.earlier.clear()
    elif answers.rows != tree.rows:
        print(f"note: {session.file} has a tree already, so --concepts is not used.")
