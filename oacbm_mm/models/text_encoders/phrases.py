"""The phrases on which a language model is aligned with a text tower."""

import random
from collections.abc import Iterator
from itertools import islice

from mmseg.utils import get_classes
from torchvision.models import ResNet50_Weights

from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.models.text_encoders.encoders import Prompts

_TREES = ("cifar100", "food101", "partattrcub", "partattrimagenet")
_CLASS_LISTS = ("ade", "cocostuff", "voc")
_MAX_TRIES = 20  # For each phrase that is wanted.


def alignment_phrases(tree: ConceptTree | None, prompts: Prompts, count: int) -> list[str]:
    """Generate `count` prompts for objects, parts and concepts, the same ones each time.

    Their words come from the tree's seen rows, and from general lists: the shipped trees' seen
    rows, and the classes of ADE20K, COCO-Stuff, VOC and ImageNet. Those lists are not filtered, so
    they may name an unseen object. The tree's unseen rows are never read.
    """
    phrases: dict[str, None] = {}
    for phrase in islice(_candidates(tree and tree.seen(), prompts), _MAX_TRIES * count):
        phrases[phrase] = None
        if len(phrases) == count:
            break
    return list(phrases)


def _candidates(tree: ConceptTree | None, prompts: Prompts) -> Iterator[str]:
    """Yield by turns names, a concept as it is, and four that are made of others' words."""
    rng = random.Random(0)
    shipped = [read_tree(f"oacbm_mm::{name}").seen() for name in _TREES]
    # Half of all draws are from the tree itself, whose kind of words its unseen rows will have.
    trees = shipped + [tree] * len(shipped) if tree else shipped
    everyday = [name.strip() for key in _CLASS_LISTS for name in get_classes(key)]
    rarer = ResNet50_Weights.DEFAULT.meta["categories"]
    reworded = _reworded(trees, prompts)

    def concept() -> tuple[str, str]:
        return rng.choice(rng.choice(trees).concepts).key

    def name() -> str:
        return rng.choice(rng.choice([everyday, rarer, rng.choice(trees).objects or everyday]))

    def prompt(kind: str, **names: str) -> str:
        return rng.choice(prompts[kind]).format(**names).strip(": ")

    def blended() -> str:
        first, second = concept()[1].split(), concept()[1].split()
        ending = second[len(second) // 2 :] if rng.random() < 0.7 else [name()]
        return " ".join(first[: rng.randint(1, max(1, len(first) - 1))] + ending)

    while True:
        part, attribute = concept()
        yield prompt("object", object=rng.choice(everyday))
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
