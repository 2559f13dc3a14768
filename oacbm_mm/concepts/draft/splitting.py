"""Splitting phrases on the whole object, as other projects list them, into part and attribute."""

from dataclasses import replace

from oacbm_mm.errors import UserError

from ..tree import WHOLE, ConceptTree
from ..words import words
from . import questions
from .asking import Asker

_BATCH = 20


def split_phrases(tree: ConceptTree, asker: Asker) -> ConceptTree:
    """Move each attribute of the part `whole` to the parts that it describes.

    "a black cap and bib" becomes `cap: black` and `bib: black`. A phrase that names no part, or
    on which no reply was usable, stays as it is, and so does every other row.
    """
    phrases = [one.attribute for one in tree.concepts if one.part == WHOLE and one.attribute]
    if not phrases:
        raise UserError(f"{tree.source} has no phrase to split. Give it to --tree instead.")
    starts = range(0, len(phrases), _BATCH)
    asked = [questions.splitting(phrases[start : start + _BATCH]) for start in starts]
    spelling = {words(part): part for part in tree.parts}
    pieces = {
        (WHOLE, phrase): [(spelling.setdefault(words(part), part), look) for part, look in pairs]
        for answer in asker.ask_all(asked, "Splitting")
        for phrase, pairs in (answer or {}).items()
    }
    rows = (
        replace(row, part=part, attribute=attribute)
        for row in tree.rows
        for part, attribute in pieces.get(row.concept.key) or [row.concept.key]
    )
    return ConceptTree(dict.fromkeys(rows), "the drafted tree")
