"""Integration: from each object's own attributes to a vocabulary that objects share."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ..text import log
from ..words import ClassNames, words
from . import questions
from .asking import Asker
from .similar import Encoder, batches, deduplicate

Table = dict[tuple[int, str], list[str]]
"""The attributes of each (object number, part), the most telling first."""

_BATCH = 30


def integrate(
    table: Table, classes: ClassNames, asker: Asker, encoder: Encoder | None, threshold: float
) -> Table:
    """Reword class names away, merge near-duplicates, cluster, and keep what is informative."""
    table = _merge_same_words(_without_class_names(table, classes, asker))
    if encoder is not None:
        merged = {
            (part, phrase): kept
            for part, phrases in _by_part(table).items()
            for phrase, kept in deduplicate(phrases, encoder, threshold).items()
        }
        table = _apply(table, merged)
    table = _merge_same_words(_cluster(table, classes, asker, encoder))
    return _universal_last(table)


def _by_part(table: Table) -> dict[str, list[str]]:
    """List each part's distinct attributes, the most used first."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (_, part), phrases in table.items():
        counts[part].update(phrases)
    return {part: [phrase for phrase, _ in count.most_common()] for part, count in counts.items()}


def _apply(table: Table, changes: Mapping[tuple[str, str], str]) -> Table:
    """Replace each (part, attribute) in `changes`. An empty replacement drops it."""
    changed = {}
    for (owner, part), phrases in table.items():
        new = (changes.get((part, phrase), phrase) for phrase in phrases)
        changed[owner, part] = list(dict.fromkeys(filter(None, new)))
    return changed


def _merge_same_words(table: Table) -> Table:
    first: dict[tuple[str, ...], str] = {}
    changes = {
        (part, phrase): first.setdefault((part, *words(phrase)), phrase)
        for part, phrases in _by_part(table).items()
        for phrase in phrases
    }
    return _apply(table, changes)


def _without_class_names(table: Table, classes: ClassNames, asker: Asker) -> Table:
    naming = [
        (part, phrase)
        for part, phrases in _by_part(table).items()
        for phrase in phrases
        if classes.within(phrase)
    ]
    asked = [questions.rewording(part, phrase, classes) for part, phrase in naming]
    answers = [answer or "" for answer in asker.ask_all(asked, "Rewording")]
    if dropped := answers.count(""):
        log.warning(f"Attributes dropped for naming a class: {dropped}.")
    return _apply(table, dict(zip(naming, answers, strict=True)))


def _cluster(table: Table, classes: ClassNames, asker: Asker, encoder: Encoder | None) -> Table:
    jobs = [
        (part, batch)
        for part, phrases in _by_part(table).items()
        for batch in batches(phrases, encoder, _BATCH)
    ]
    asked = [questions.clusters_of(part, batch, classes) for part, batch in jobs]
    changes = {
        (part, phrase): wording
        for (part, _), answer in zip(jobs, asker.ask_all(asked, "Clustering"), strict=True)
        for phrase, wording in (answer or {}).items()
    }
    return _apply(table, changes)


def _universal_last(table: Table) -> Table:
    """Rank last an attribute that every owner of the part has, as it separates none of them."""
    owners = Counter(part for _, part in table)
    uses = Counter((part, phrase) for (_, part), phrases in table.items() for phrase in phrases)
    return {
        (owner, part): sorted(phrases, key=lambda phrase: uses[part, phrase] == owners[part])
        for (owner, part), phrases in table.items()
    }
