"""How a command prints: a lost reader stops no work, a log gets no bars, a note is one line."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

_NO_BARS = ("TQDM_DISABLE", "HF_HUB_DISABLE_PROGRESS_BARS")  # Read as those are imported.


class _Stream:
    """A text stream that drops what it is given once a write has failed, and keeps the `error`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, call: Callable[..., Any], *args: str) -> None:
        try:
            call(*args)
        except OSError as error:
            self.error = error
            # What is left in the buffer, and Python's last flush, go nowhere too.
            with open(os.devnull, "w") as nowhere, suppress(io.UnsupportedOperation):
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def console() -> Iterator[None]:
    """Set up stdout and stderr for a command, and put all back afterwards.

    A reader may leave, as `head` does. Output that is lost otherwise is an error, at the end.
    """
    with ExitStack() as stack:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
            sys.stdout.reconfigure(errors="backslashreplace")
        out, err = (
            _Stream(stream or stack.enter_context(open(os.devnull, "w", errors="replace")))
            for stream in (sys.stdout, sys.stderr)
        )
        stack.enter_context(redirect_stdout(out))
        stack.enter_context(redirect_stderr(err))
        stack.callback(out.flush)
        for name in _NO_BARS:
            if not err.isatty() and name not in os.environ:
                os.environ[name] = "1"
                stack.callback(os.environ.pop, name, None)
        stack.callback(setattr, warnings, "formatwarning", warnings.formatwarning)
        stack.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
        warnings.formatwarning = _note
        logging.raiseExceptions = False  # Else each line logged to a full disk is a traceback.
        yield
    if out.error and not isinstance(out.error, BrokenPipeError):
        raise OSError(out.error.errno, out.error.strerror, "the standard output")


def _note(message: Warning | str, *_: Any, **__: Any) -> str:
    return f"note: {' '.join(str(message).split())}\n"
