"""A person's answers: opened, changed, undone and kept on disk."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from oacbm_mm.concepts import ConceptTree, read_tree
from oacbm_mm.datasets.layouts import NO_COLUMNS, Columns, Source, read_source
from oacbm_mm.datasets.layouts.answers import Answers, holds_answers, parse_answers, write_answers
from oacbm_mm.datasets.layouts.files import read_json
from oacbm_mm.datasets.layouts.partial import (
    all_photos,
    follow_moves,
    photo_keys,
    photo_root,
    whole_tree,
)
from oacbm_mm.datasets.layouts.source import raise_errors
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError
from oacbm_mm.fitting.recipe import Options, check_bounds
from oacbm_mm.io.outputs import Outputs, locked_folder
from oacbm_mm.io.storage import PathLike, absolute, file_digest
from oacbm_mm.teaching.edits import Context, Edit
from oacbm_mm.teaching.learner import Learner
from oacbm_mm.teaching.maps import LiveMaps
from oacbm_mm.teaching.worker import Worker

LABELS, MODEL = "labels.json", "model.pth"
MAX_PHOTOS = 20_000
_MOST_UNDONE = 500


class Session:
    """The one state that every tab shows. Hold `lock` to read or change it."""

    def __init__(self, learner: Learner, answers: Answers, force: bool = False) -> None:
        self.photos, self.file = learner.photos, learner.path
        self.maps, self.lock = LiveMaps(learner), threading.Lock()
        self.worker = Worker(learner, answers, self.file.with_name(MODEL), force)
        self.earlier: list[Answers] = []
        self.changes = 0
        # The file has just been read. Only from now on would a change to it be lost.
        self._outputs = Outputs(self.file.parent, "teach", [self.file.name], force=True)
        self._take(answers)
        self._outputs.force = force

    def edit(self, edit: Edit) -> None:
        before = self.now.answers
        if (answers := edit.apply(self.now)) != before:
            self._take(answers)
            self.earlier = [*self.earlier, before][-_MOST_UNDONE:]

    def undo(self) -> None:
        if not self.earlier:
            raise UserError("There is nothing to undo.")
        self._take(self.earlier[-1])
        self.earlier.pop()

    def _take(self, answers: Answers) -> None:
        """Check the answers and write them. Only then do they count."""
        source = self.photos.source
        given = {one.object for one in answers.photos.values() if one.object}
        names = sorted({*source.objects, *given})
        tree, classes = None, {name: name for name in (*names, *answers.classes)}
        if answers.rows or answers.parts:
            tree = whole_tree(answers, names, self.file)
            keys = dict(zip(match_objects(names, tree), names, strict=True))
            pairs = zip(tree.object_ids, tree.objects, strict=True)
            classes = {keys.get(key, key): name for key, name in pairs}
        with self._outputs.guard():
            write_answers(answers, self.file, photo_root(source))
        self.now, self.changes = Context(answers, self.photos, tree, classes), self.changes + 1
        self.worker.learn(answers)
        self.worker.prefer(self.maps.marked(answers))

    def class_of(self, number: int) -> str:
        """Give the key of the photo's class, or ""."""
        said = self.now.answers.photos.get(self.photos.keys[number])
        return (said and said.object) or self.photos.source.samples[number].object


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
    with locked_folder(folder):
        answers = _first_answers(folder, source, concepts, force)
        session = Session(Learner(source, folder / LABELS, size, options), answers, force)
        session.worker.start()
        try:
            yield session
        finally:
            session.worker.stop()


def _first_answers(
    folder: Path, source: Source, concepts: PathLike | ConceptTree | None, force: bool
) -> Answers:
    answers, file = Answers(), folder / LABELS
    outputs = Outputs(folder, "teach", [LABELS, MODEL], force)
    if file.exists() and holds_answers(content := read_json(file)):
        keys = photo_keys(source)
        answers = follow_moves(parse_answers(content, file), keys)
        if answers.photos and not answers.photos.keys() & keys:
            raise UserError(f"{file} is of other photos than {source.path}. Choose another --out.")
        if outputs.is_changed(
            LABELS
        ):  # It may hold more than answers, and is about to be rewritten.
            copy = shutil.copyfile(file, file.with_suffix(f".{file_digest(file)[:8]}.bak"))
            print(f"note: {file} was edited. Its answers are used, and a copy is kept as {copy}.")
    else:
        outputs.check()
    if concepts is None:
        return answers
    tree = concepts if isinstance(concepts, ConceptTree) else read_tree(concepts)
    if answers.rows and answers.rows != tree.rows:
        print(f"note: {file} has a tree already, so --concepts is not used.")
    return replace(answers, rows=answers.rows or tree.rows)
