"""The paper's pipeline: collection and decomposition, integration, and mask alignment."""

from collections.abc import Mapping, Sequence

from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

from ..names import distinct_ids, name_key, nearest_names
from ..text import clean_name
from ..tree import WHOLE, ConceptTree, Row
from ..words import ClassNames, words
from . import questions
from .asking import Asker
from .integration import Table, integrate
from .llm import LLM
from .similar import DEFAULT_ENCODER, Encoder, MeanPoolEncoder

MAX_OBJECTS = 25_000


def draft_tree(
    objects: Sequence[str],
    llm: LLM,
    parts: Mapping[str, Sequence[str]] | None = None,
    *,
    ids: Sequence[str] | None = None,
    splits: Sequence[str] | None = None,
    descriptions: Sequence[str] | None = None,
    per_part: int | None = None,
    encoder: Encoder | str | None = DEFAULT_ENCODER,
    threshold: float = 0.9,
    cache: PathLike | None = None,
    attempts: int = 3,
    replay: bool = False,
    skipped: list[str] | None = None,
) -> ConceptTree:
    """Draft a tree that has every object, in order, and every part given in `parts`.

    A part for which no attribute survives stays as a row without one, and an object with no
    usable part as the part `whole`. `leftovers` lists both.

    Args:
        objects: The class names.
        llm: The model to ask.
        parts: A data set's labelled parts, by object id or name. The model names the others'.
            The sole part "" is that of a class which shows none.
        ids: An id for each object. Objects of one name get one if they have none.
        splits: A split for each object.
        descriptions: What the model is told of each object, such as its synonyms.
        per_part: Attributes kept for each part: by default 1 if it is labelled, and otherwise 2.
        encoder: SemHash's encoder. With None, only phrases of the same words are merged.
        threshold: The cosine similarity at which SemHash merges two attributes.
        cache: The folder of replies; by default `drafts` in the cache root.
        attempts: How often a question is put before it is given up.
        replay: Use cached replies only.
        skipped: A list to extend with each step that was left out for want of a usable reply.

    Returns:
        The tree. Its attributes are model-labelled.
    """
    names = _clean_names(objects)
    keys = distinct_ids(names, ids)
    asker = Asker(llm, cache, attempts, replay)
    labelled = _labelled_parts(names, keys, parts or {})
    table = _collect(names, descriptions or names, labelled, asker, (per_part or 2) + 1)
    model = MeanPoolEncoder(encoder) if isinstance(encoder, str) else encoder
    table = integrate(table, ClassNames(names), asker, model, threshold)
    if not any(table.values()):
        raise UserError(
            f"The model gave no usable attribute; its replies are in {asker.cache}. "
            "Use a larger model, or raise --llm-max-tokens if they were cut off."
        )
    if skipped is not None:
        skipped += asker.skipped
    rows = [
        Row(names[n], part, attribute, split=splits[n] if splits else "seen", id=keys[n])
        for (n, part), attributes in table.items()
        for attribute in attributes[: per_part or (1 if labelled[n] else 2)] or [""]
    ]
    return ConceptTree(rows, "the drafted tree")


def leftovers(tree: ConceptTree) -> list[tuple[str, str]]:
    """Find what drafting left undescribed.

    Args:
        tree: Any tree.

    Returns:
        Each (object, part) that has no attribute.
    """
    described = {(row.object_id, row.part) for row in tree.rows if row.attribute}
    rows = (row for row in tree.rows if row.part)
    return [(row.object, row.part) for row in rows if (row.object_id, row.part) not in described]


def _clean_names(objects: Sequence[str]) -> list[str]:
    if len(objects) > MAX_OBJECTS:
        raise UserError(f"{len(objects):,} objects are over the limit of {MAX_OBJECTS:,}.")
    names = [clean_name(name, "An object") for name in objects]
    if isinstance(objects, str) or not names or not all(names):
        raise UserError("Drafting needs a list of object names, with none of them empty.")
    return names


def _labelled_parts(
    names: Sequence[str], keys: Sequence[str], parts: Mapping[str, Sequence[str]]
) -> list[list[str]]:
    known = {name_key(clean_name(key, "An object")): value for key, value in parts.items()}
    for key in sorted(known.keys() - set(map(name_key, [*names, *keys]))):
        raise UserError(
            f"There are parts for {key!r}, which is not among the objects. "
            f"The nearest are {', '.join(nearest_names(key, names))}."
        )
    lists = (
        known.get(name_key(key or name)) or known.get(name_key(name), ())
        for name, key in zip(names, keys, strict=True)
    )
    return [[clean_name(part, "A part") for part in listed] for listed in lists]


def _collect(
    names: Sequence[str],
    descriptions: Sequence[str],
    labelled: Sequence[list[str]],
    asker: Asker,
    count: int,
) -> Table:
    table: Table = {}
    owners, asked = [], []
    for n, listed in enumerate(_decompose(names, descriptions, labelled, asker)):
        table.update({(n, part): [] for part in listed or [WHOLE]})
        parts = list(filter(None, listed))
        # Class lists such as ImageNet's keep look-alikes next to each other.
        rivals = [name for name in names[max(0, n - 4) : n + 5] if name != names[n]]
        for start in range(0, len(parts), questions.MAX_PARTS):
            batch = parts[start : start + questions.MAX_PARTS]
            owners.append(n)
            asked.append(questions.attributes_of(names[n], descriptions[n], batch, rivals, count))
    for n, answer in zip(owners, asker.ask_all(asked, "Attributes"), strict=True):
        table.update({(n, part): phrases for part, phrases in (answer or {}).items()})
    return table


def _decompose(
    names: Sequence[str], descriptions: Sequence[str], labelled: Sequence[list[str]], asker: Asker
) -> list[list[str]]:
    """List each object's parts, with one spelling a part. Labelled parts set the spelling."""
    spelling: dict[object, str] = {}
    result = [[spelling.setdefault(name_key(part), part) for part in parts] for parts in labelled]
    spelling = {words(part): part for part in spelling.values()}
    unknown = [n for n, parts in enumerate(labelled) if not parts]
    asked = [questions.parts_of(names[n], descriptions[n]) for n in unknown]
    for n, answer in zip(unknown, asker.ask_all(asked, "Parts"), strict=True):
        result[n] = [spelling.setdefault(words(part), part) for part in answer or ()]
    return [list(dict.fromkeys(parts)) for parts in result]
