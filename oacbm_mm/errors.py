"""The one exception that stands for a user's mistake, and words for its messages."""

import errno
import os
import re
from collections.abc import Iterator, Sequence

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# Native libraries and a loader's workers tell the cause only in their errors' text.
_NO_ROOM_TEXT = "|".join(map(os.strerror, NO_ROOM))
_NO_MEMORY_TEXT = (
    r"(can't|cannot|failed to) allocate memory(?! in static)|out of memory|not enough memory"
    r"|insufficient memory|bad_alloc|MemoryError"
)


class UserError(ValueError):
    """Bad input. The message names the file or config key, what was found, and the fix.

    Commands print it without a traceback and exit with status 2.
    """


class DownloadError(UserError):
    """Weights that cannot be had from their hub."""


def shortage(error: BaseException) -> str | None:
    """Word the lack of disk space or memory that caused `error`, if one did."""
    for cause in causes(error):
        if isinstance(cause, OSError) and cause.errno:
            text = os.strerror(cause.errno)  # Without the file's name, which may say anything.
        else:
            text = "" if isinstance(cause, UserError) else f"{type(cause).__name__}: {cause}"
        if found := re.search(_NO_ROOM_TEXT, text):
            place = getattr(cause, "filename", None) or "a file"
            return f"Cannot write {place}: {found[0]}. Free some disk space, and run this again."
        if re.search(_NO_MEMORY_TEXT, text, re.IGNORECASE):
            return (
                f"{'The GPU' if 'CUDA' in text else 'This process'} ran out of memory. Close other "
                "programs, or use a smaller batch, input size, tree or model, and run this again."
            )
    return None


def raise_if_shortage(error: BaseException) -> None:
    """Call this before blaming an input for `error`."""
    if message := shortage(error):
        raise UserError(message) from error


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, the error that led to it, and so on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def listed(names: Sequence[object], most: int = 5) -> str:
    """Join the first few names, for a message.

    >>> listed("abc", most=2)
    'a, b and 1 more'
    """
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest
