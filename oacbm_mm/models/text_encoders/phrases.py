"""The phrases on which a language model is aligned with a text tower."""

import random
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from mmseg.utils import get_classes

from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.concepts.words import words
from oacbm_mm.models.text_encoders.encoders import Prompts

_TREES = ("cifar100", "food101", "partattrcub", "partattrimagenet")
_CLASS_LISTS = ("ade", "cocostuff")
_MAX_TRIES = 20  # For each phrase that is wanted.


def alignment_phrases(tree: ConceptTree | None, prompts: Prompts, count: int) -> list[str]:
    """Generate `count` prompts for objects, parts and concepts, the same ones each time.

    Their words come from the tree's seen rows, the shipped trees and mmseg's class lists. None
    holds the words of one of the tree's unseen objects, parts or concepts, in any order, but for
    the seen rows' own prompts, which training reads anyway.
    """
    banned = _unseen_words(tree) if tree else []
    allowed = _own_prompts(tree.seen(), prompts) if tree else set()
    phrases: dict[str, None] = {}
    for phrase in islice(_candidates(tree, prompts), _MAX_TRIES * count):
        found = {*(spelt := words(phrase)), *map("".join, pairwise(spelt))}  # As in pottedplant.
        if phrase in allowed or not any(one <= found for one in banned):
            phrases[phrase] = None
        if len(phrases) == count:
            break
    return list(phrases)


def _own_prompts(tree: ConceptTree, prompts: Prompts) -> set[str]:
    names = {
        "concept": [dict(part=one.part, attribute=one.attribute) for one in tree.concepts],
        "part": [dict(part=part) for part in tree.parts],
        "object": [dict(object=name) for name in tree.objects],
    }
    return {text.format(**one) for kind in names for one in names[kind] for text in prompts[kind]}


def _unseen_words(tree: ConceptTree) -> list[set[str]]:
    """List the words of each unseen name. An attribute that is also seen needs its part's too."""
    seen = tree.seen()
    attributes = {concept.attribute for concept in seen.concepts} | {""}
    names = [*(set(tree.objects) - set(seen.objects)), *(set(tree.parts) - set(seen.parts))]
    names = [
        synonym
        for name in names
        for synonym in re.split(r"[,;/]", re.sub(r"\(.*?\)|^\d+\.(?=\D)", "", name))
    ]
    for concept in set(tree.concepts) - set(seen.concepts):
        names.append(concept.name if concept.attribute in attributes else concept.attribute)
    return [found for name in names if (found := set(words(name)))]


def _candidates(tree: ConceptTree | None, prompts: Prompts) -> Iterator[str]:
    """Yield by turns two names, a concept as it is, and four that are made of others' words."""
    rng = random.Random(0)
    shipped = [read_tree(f"oacbm_mm::{name}").seen() for name in _TREES]
    # Half of all draws are from the tree itself, whose kind of words its unseen rows will have.
    trees = shipped + [tree.seen()] * len(shipped) if tree else shipped
    things = [name.strip() for key in _CLASS_LISTS for name in get_classes(key)]

    reworded = _reworded(trees, prompts)

    def concept() -> tuple[str, str]:
        return rng.choice(rng.choice(trees).concepts).key

    def name() -> str:
        return rng.choice(rng.choice([things, rng.choice(trees).objects or things]))

    def prompt(kind: str, **names: str) -> str:
        return rng.choice(prompts[kind]).format(**names).strip(": ")

    def blended() -> str:
        first, second = concept()[1].split(), concept()[1].split()
        ending = second[len(second) // 2 :] if rng.random() < 0.7 else [name()]
        return " ".join(first[: rng.randint(1, max(1, len(first) - 1))] + ending)

    while True:
        part, attribute = concept()
        yield prompt("object", object=name())
        yield prompt("part", part=concept()[0])
        yield prompt("concept", part=part, attribute=attribute)
        yield prompt("concept", part=concept()[0], attribute=blended())
        yield prompt("concept", part=rng.choice([concept()[0], name()]), attribute=blended())
        yield from islice(reworded, 2)


def _reworded(trees: list[ConceptTree], prompts: Prompts) -> Iterator[str]:
    """Yield a part with any attribute of its tree, about half of whose words are swapped."""
    rng = random.Random(1)
    while True:
        concepts = rng.choice(trees[len(_TREES) :] or trees).concepts
        pool = [word for one in rng.choices(concepts, k=8) for word in one.attribute.split()]
        own = rng.choice(concepts).attribute.split()
        attribute = " ".join(rng.choice([word, rng.choice(pool or own)]) for word in own)
        part = rng.choice(concepts).part
        yield rng.choice(prompts["concept"]).format(part=part, attribute=attribute).strip(": ")
