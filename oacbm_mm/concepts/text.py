"""Reading users' text files, the size limits on trees, and the names inside them."""

import logging
import re
import unicodedata
from pathlib import Path

from oacbm_mm.errors import UserError

MAX_BYTES = 32 * 2**20
MAX_ROWS = 200_000
MAX_CONCEPTS = 100_000
MAX_NAME = 1_000

log = logging.getLogger("oacbm_mm.concepts")

_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_NO_CONTENT = re.compile(r'[-=_,;|"\s]*|#(\s.*)?|"?sep=.?"?')


def decode(data: bytes) -> tuple[str, str]:
    """Turn the bytes of a user's file into text, and name the encoding. All readers use this.

    ftfy tries UTF-16, UTF-8 and then Windows-1252 (MacRoman, if lines end as Excel for Mac ends
    them). Statistical detectors misread short files with a single accent.
    """
    from ftfy import guess_bytes

    text, encoding = guess_bytes(data)
    return text.removeprefix("\ufeff"), encoding.removeprefix("sloppy-")


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Read a user's text file, with `\\n` for every line end."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise UserError(f"{path} is over the limit of {max_bytes // 2**20} MB. Split it.")
        text, encoding = decode(data)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is damaged UTF-16. Save it again, as UTF-8.") from None
    if "\0" in text:
        raise UserError(f"{path} holds NUL bytes, so it is not plain text. Save it as UTF-8 text.")
    if not encoding.startswith("utf"):
        log.warning(f"{path} was read as {encoding}. If letters look wrong, save it as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Text pasted from a chat or a web page comes with code fences and no-break spaces.
    return _FENCE.sub("", text).replace("\u00a0", " ")


def filled_lines(text: str) -> dict[int, str]:
    """Give the stripped lines by their numbers, but no empty row, rule, comment or `sep=` line."""
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return {number: line for number, line in lines if not _NO_CONTENT.fullmatch(line)}


def tidy(text: str) -> str:
    """Put `text` in NFC, with single spaces between its words and nothing invisible."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))


def clean_name(text: str, where: str) -> str:
    """Tidy `text`, and raise a UserError at `where` if it cannot be a name."""
    name = tidy(text)
    if len(name) > MAX_NAME:
        raise UserError(
            f"{where}: {name[:30]!r}... is over the limit of {MAX_NAME:,} characters. Shorten it."
        )
    if control := _CONTROL.search(name):
        raise UserError(f"{where}: {name!r} holds the control code {control[0]!r}. Remove it.")
    return name
