"""The one exception that stands for a user's mistake, and lists of names for its messages."""

from collections.abc import Sequence


class UserError(ValueError):
    """Bad input. The message names the file or config key, what was found, and the fix.

    Commands print it without a traceback and exit with status 2.
    """


def listed(names: Sequence[object], most: int = 5) -> str:
    """Join the first few names, for a message.

    >>> listed("abc", most=2)
    'a, b and 1 more'
    """
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest
