"""The run of `explain` and `ground`: from a model to the files, in one process or several."""

import argparse
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from oacbm_mm import __version__
from oacbm_mm.cli._explain import nothing_read, print_failures
from oacbm_mm.cli._ranks import Ranks
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inferencer import Batch, ConceptInferencer
from oacbm_mm.explain.inputs import Failures
from oacbm_mm.explain.records import Record, Recorder
from oacbm_mm.explain.report import COCO, TABLE, Spool
from oacbm_mm.explain.terminal import note_lines, photo_summary
from oacbm_mm.io.progress import Progress, print_line
from oacbm_mm.io.storage import digest
from oacbm_mm.shipped import model_path

_PHOTOS_PRINTED = 5
_NOT_OF_THE_RUN = ("out", "force", "batch_size")  # A run that lacked memory goes on with less.


class _Result(NamedTuple):
    """A batch as text, with the terminal's `summaries` of a process's first photos."""

    records: list[Record]
    failures: Failures
    summaries: list[str]
    notes: list[str]


class _Worker:
    """Explains this process's share of the photos.

    Attributes:
        for_page: Whether the page had room when this process last heard.
    """

    def __init__(
        self,
        inferencer: ConceptInferencer,
        args: argparse.Namespace,
        classify: bool,
        correct: Callable[[Explanation], Explanation],
    ) -> None:
        self.inferencer, self.args = inferencer, args
        self.classify, self.correct, self.for_page = classify, correct, True

    def results(self, photos: list[str], size: int) -> Iterator[_Result]:
        record, count = Recorder(self.args.save_coco, self.args.save_csv), 0
        for batch in self._batches(photos, size):
            explained = list(map(self.correct, batch.explanations))
            printed = explained[: max(0, _PHOTOS_PRINTED - count)]
            count += len(explained)
            yield _Result(
                [record(one, self.for_page) for one in explained],
                batch.failures,
                list(map(photo_summary, printed)),
                list(dict.fromkeys(note for one in explained for note in one.shared_notes)),
            )

    def _batches(self, photos: list[str], size: int) -> Iterable[Batch]:
        inferencer, args = self.inferencer, self.args
        if not photos or (args.box is None and args.mask is None):
            sources = zip(photos, photos, strict=True)
            return inferencer.batches(sources, None, self.classify, args.all_objects, size=size)
        photo = inferencer.encode(photos[0])
        answer = photo.explain if self.classify else photo.ground
        return [Batch([answer(None, args.box, args.mask, args.all_objects)], [])]


def report(
    inferencer: ConceptInferencer,
    photos: list[str],
    args: argparse.Namespace,
    classify: bool,
    correct: Callable[[Explanation], Explanation] = lambda explanation: explanation,
) -> int:
    """Write the files, unless no photo could be read, and return the exit status.

    The same command on the same files goes on where an earlier one stopped.
    """
    ranks, worker = Ranks.from_environment(), _Worker(inferencer, args, classify, correct)
    if ranks.rank:
        with ranks.joined():
            left, size = _agree(ranks, worker, [])
            results = worker.results(ranks.share(left, size), size)
            ranks.deliver(results, partial(setattr, worker, "for_page"))
        return 0
    run_id = _run_id(inferencer.tree, photos, args)
    spool = Spool(args.out, run_id, args.save_coco, args.force, args.save_csv)
    try:
        with ranks.joined():
            notes = _fill(spool, ranks, worker, photos)
    finally:
        if not spool.count:
            spool.remove()
    if not spool.count:
        raise nothing_read(spool.failures)
    spool.publish(spool.failures)
    for line in (*note_lines(notes), *_closing_lines(spool, args)):
        print_line(line)
    return 1 if spool.failures else 0


def _agree(ranks: Ranks, worker: _Worker, photos: list[str]) -> tuple[list[str], int]:
    """Give the first process's photos, and a batch size that every process has room for."""
    each, sizes = zip(*ranks.gather((photos, worker.inferencer.batch_size())), strict=True)
    return each[0], min(sizes)


def _fill(spool: Spool, ranks: Ranks, worker: _Worker, photos: list[str]) -> list[str]:
    """Add the photos that the spool lacks, as they come. Returns the notes on the model."""
    if done := spool.count + len(spool.failures):
        print_line(f"Resuming after {done:,} of {len(photos):,} photos.")
    left, size = _agree(ranks, worker, photos[done:])
    own, notes, named = worker.results(ranks.share(left, size), size), dict[str, None](), 0
    worker.for_page = spool.page_has_room
    with closing(Progress("Processing", len(photos), " photos", done)) as shown:
        for result in ranks.collect(own, math.ceil(len(left) / size), lambda: worker.for_page):
            summaries = result.summaries[: max(0, _PHOTOS_PRINTED - spool.count)]
            spool.add(result.records, result.failures)
            worker.for_page = spool.page_has_room
            if spool.count:  # Until then, `nothing_read` may be the one to name them.
                print_failures(spool.failures[named:])
                named = len(spool.failures)
            for summary in summaries:
                print_line(summary)
            notes |= dict.fromkeys(result.notes)
            shown.update(count=len(result.records) + len(result.failures))
    if spool.count:
        print_failures(spool.failures[named:])
    return list(notes)


def _run_id(tree: ConceptTree, photos: list[str], args: argparse.Namespace) -> str:
    """Name the run by the release, its flags, its tree, and each input file's size and date."""
    flags = sorted(pair for pair in vars(args).items() if pair[0] not in _NOT_OF_THE_RUN)
    stamps = []
    for path in filter(None, (model_path(args.model), args.mask, *photos)):
        stat = os.stat(path) if os.path.exists(path) else None
        stamps.append((path, stat and (stat.st_size, stat.st_mtime_ns)))
    return digest(ascii((__version__, flags, tree.rows, stamps)))[:10]


def _closing_lines(spool: Spool, args: argparse.Namespace) -> Iterator[str]:
    count, failed, unknown = spool.count, len(spool.failures), spool.unknown
    yield (
        f"{count:,} photo{'s' * (count != 1)}"
        + f", {failed:,} failed" * bool(failed)
        + f', {unknown:,} unknown ("None of these")' * bool(unknown)
        + f". Only the first {_PHOTOS_PRINTED} are printed" * (count > _PHOTOS_PRINTED)
        + f". The report is {os.path.join(args.out, 'report.html')}"
    )
    if args.save_csv:
        yield f"The table is {os.path.join(args.out, TABLE)}"
    if args.save_coco:
        yield f"The COCO file is {os.path.join(args.out, COCO)}"
