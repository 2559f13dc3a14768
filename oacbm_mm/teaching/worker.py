"""The thread that computes features, fits the model again after each change, and saves it."""

import logging
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic

from oacbm_mm.datasets.layouts.answers import Answers
from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import Outputs
from oacbm_mm.teaching.history import FOLDER, read_step, write_step
from oacbm_mm.teaching.learner import Learner, Snapshot

PAUSE = 1.5
"""Seconds without a change before a fit begins, so that a run of clicks has the machine."""
_FIRST_FIT = 24  # Encoded photos. The next fits come each time that their number has trebled.


class _Outdated(Exception):
    """The answers changed during a fit."""


class Worker(threading.Thread):
    """Works until `stop`. Its attributes are replaced whole, so any thread may read them.

    Attributes:
        snapshots: The last finished fit, after the last one on other answers. Either may be None.
        fits: How many have finished.
        problem: Why the last fit or save failed, or "".
        saved: The answers of the model that was last saved, in this session or an earlier one.
    """

    def __init__(
        self, learner: Learner, answers: Answers, model_file: Path, force: bool = False
    ) -> None:
        super().__init__(daemon=True)
        self.learner, self.photos, self.model_file = learner, learner.photos, model_file
        self._outputs = Outputs(model_file.parent, "teach", [model_file.name], force)
        self.snapshots: tuple[Snapshot | None, Snapshot | None] = None, None
        self._saved_file = model_file.parent / FOLDER / "saved.json.gz"
        step = read_step(self._saved_file)
        self.saved: Answers | None = step[0] if step else None
        self.answers, self.fits, self.problem, self.saving = answers, 0, "", False
        self._fitted: tuple[Answers, int] | None = None  # What the learner's model was made from.
        self._tried: tuple[Answers | None, int] = None, 0
        self._changed, self._stopped, self._wake = -PAUSE, False, threading.Event()
        self._wanted: list[int] = []

    @property
    def waiting(self) -> int:
        """The number of photos that are still to be encoded."""
        return len(self.photos) - len(self.photos.encoded) - len(self.photos.problems)

    @property
    def behind(self) -> bool:
        """Whether a fit is due or running."""
        (answers, count), encoded = self._tried, len(self.photos.encoded)
        if not (self.answers.rows or self.answers.parts) or encoded < 2:
            return False
        if self.waiting and encoded < _FIRST_FIT:
            return False
        return answers is not self.answers or encoded >= (3 * count if self.waiting else count + 1)

    @property
    def model_state(self) -> str:
        """Whether the saved model is "missing", "current", or "older" than the answers."""
        if not self.model_file.is_file():
            return "missing"
        return "current" if self.saved == self.answers else "older"

    def learn(self, answers: Answers) -> None:
        self.answers, self._changed = answers, monotonic()
        self._wake.set()

    def prefer(self, numbers: Iterable[int]) -> None:
        """Encode these photos next."""
        self._wanted = list(dict.fromkeys([*numbers, *self._wanted]))[:100]

    def save(self) -> None:
        """Save the model, once it is fitted to all the answers and photos."""
        self.saving = True
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        self.join()

    def run(self) -> None:
        # Spread over the folders, so that an early fit sees every class.
        order = iter(sorted(range(len(self.photos)), key=lambda n: n * 0.618034 % 1))
        while not self._stopped:
            wanted = next(filter(self._is_new, self._wanted), None)
            try:
                if wanted is not None:
                    self.photos.encode(wanted)
                elif self.behind and monotonic() - self._changed >= PAUSE:
                    self._fit()
                elif self.waiting:
                    self.photos.encode(next(filter(self._is_new, order)))
                elif self.saving and not self.behind:
                    self._save()
                elif self._wake.wait(0.1):
                    self._wake.clear()
            except Exception as error:  # The page goes on, and every answer is on disk.
                logging.getLogger(__name__).exception("Teaching stopped.")
                self.problem = f"Learning stopped: {error}. Your answers are kept. Start again."
                return

    def _is_new(self, number: int) -> bool:
        return number not in self.photos.encoded and number not in self.photos.problems

    def _fit(self) -> None:
        answers, count = self.answers, len(self.photos.encoded)

        def go_on() -> None:
            if self._stopped or answers is not self.answers:
                raise _Outdated
            if (wanted := next(filter(self._is_new, self._wanted), None)) is not None:
                self.photos.encode(wanted)

        self._tried, self._fitted = (None, 0), None
        with suppress(_Outdated):
            try:
                snapshot, (before, last) = self.learner.fit(answers, go_on), self.snapshots
                self.snapshots = (
                    (last if last and last.answers is not answers else before),
                    snapshot,
                )
                self.fits, self.problem, self._fitted = self.fits + 1, "", (answers, count)
            except UserError as error:
                self.problem = str(error)
            self._tried = answers, count

    def _save(self) -> None:
        current = self.answers, len(self.photos.encoded)
        if self._fitted == current:
            try:
                with self._outputs.guard():
                    self.learner.save(self.model_file)
                write_step(self._saved_file, current[0])
                self.saved, self.problem = current[0], ""
            except UserError as error:
                self.problem = str(error)
            except OSError as error:
                self.problem = f"{self.model_file} was not saved: {error.strerror}."
        elif self.behind:  # An answer came just now.
            return
        elif not self.problem:
            self.problem = "There is no model to save. It takes a part, and two readable photos."
        self.saving = False
