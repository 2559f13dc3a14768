"""The words of an attribute: enough English to spot a class name or a rewording."""

import re
from collections.abc import Iterable
from functools import lru_cache

from .names import name_key, unnumbered

_COLOURS = "black white grey brown red orange yellow green blue purple pink silver gold"
_TELLING = "left right upper lower no not without one two three four five six eight"
_MARKERS = frozenset(f"{_COLOURS} {_TELLING}".split())
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s!-/:-@\[-`{-~\u2010-\u2027\u3001-\u9fff]+")
_PLURAL = re.compile(r"(?:(?<=..[osxz])es?|(?<=[cs]h)es?|(?<=..[^su])s)$")


@lru_cache(maxsize=2**16)
def _singular(word: str) -> str:
    """Reduce a word to a form that singular and plural share; it need not be a word."""
    if word in _MARKERS:
        return word
    word = re.sub(r"(?<=..)(ies|ie)$", "y", "grey" if word == "gray" else word)
    return _PLURAL.sub("", word)


def words(text: str) -> tuple[str, ...]:
    """Split `text` into words, without case, punctuation or plural endings."""
    return tuple(map(_singular, _WORD.findall(name_key(text))))


def markers(text_words: Iterable[str]) -> tuple[str, ...]:
    """Pick the colours, sides, numbers and negations. Phrases that differ in these never agree."""
    return tuple(word for word in text_words if word in _MARKERS or word.isdigit())


class ClassNames:
    """Finds class names in text, as whole words. A class named as a colour (orange) is let be.

    >>> ClassNames(["bus", "car"]).within("carved, like school buses")
    ['bus']
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[tuple[str, ...], str] = {}
        self._lengths: dict[str, set[int]] = {}
        for name in names:
            for synonym in re.sub(r"\([^()]*\)", "", unnumbered(name)).split(","):
                key = words(synonym)
                if key and markers(key) != key and key != ("a",):
                    self._names.setdefault(key, name)
                    self._lengths.setdefault(key[0], set()).add(len(key))

    def within(self, text: str) -> list[str]:
        found = words(text)
        spans = (
            found[start : start + length]
            for start, word in enumerate(found)
            for length in sorted(self._lengths.get(word, ()))
        )
        return list(dict.fromkeys(self._names[span] for span in spans if span in self._names))
