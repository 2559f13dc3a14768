"""The checks of whether a colour's score follows the photo or the class: paint, within species."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from oacbm_mm.concepts.colours import colour_of
from oacbm_mm.concepts.names import name_key
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.evaluation.concept_scores import auc
from oacbm_mm.evaluation.faithfulness.on_scores import BATCH, Answers
from oacbm_mm.evaluation.faithfulness.paint import PAINTS, painted
from oacbm_mm.evaluation.faithfulness.scenes import Scene
from oacbm_mm.evaluation.faithfulness.subject import Subject
from oacbm_mm.io.progress import progress

Result = dict[str, Any]

MIN_PAINT = 85.0
MIN_WITHIN_SPECIES = 66.0
BIRD_PARTS = ("belly", "breast", "back", "wing", "crown")


class _Colour(NamedTuple):
    """One colour of a part: the concepts that name it, and those of its facet that name others."""

    part: int
    name: str
    concepts: list[int]
    rivals: list[int]


def _colours(tree: ConceptTree) -> list[_Colour]:
    """List the colours of every part and facet that has two or more."""
    groups = group_by(
        ((int(tree.part_of[number]), concept.facet), (name, number))
        for number, concept in enumerate(tree.concepts)
        if (name := colour_of(concept))
    )
    return [
        _Colour(part, name, concepts, rivals)
        for (part, _), group in groups.items()
        for name, concepts in group_by(group).items()
        if (rivals := [number for other, number in group if other != name])
    ]


def paint(subject: Subject, scenes: Sequence[Scene], seed: int = 0) -> Result:
    """Measure how often a part that is painted gets its highest colour score for the paint."""
    tree = subject.tree
    colours = [colour for colour in _colours(tree) if colour.name in PAINTS]
    if not colours:
        return {"skipped": f"It needs a part with two colours, one of them {_either(PAINTS)}."}
    parts = _painted_parts(tree, {colour.part for colour in colours}, scenes)
    trials = _trials(tree, [colour for colour in colours if colour.part in parts], scenes, seed)
    wins: list[tuple[_Colour, bool]] = []
    while batch := list(islice(trials, BATCH)):
        tried, photos = zip(*batch, strict=True)
        for colour, scores in zip(tried, subject.read(photos, edited=True).scores, strict=True):
            wins.append((colour, bool(scores[colour.concepts].max() > scores[colour.rivals].max())))
    if not wins:
        return {
            "skipped": "It needs masks, or keypoints and boxes, of a part that can be painted "
            "a colour which the photo's class does not have."
        }
    share = 100 * fmean(won for _, won in wins)
    by_part = group_by((colour.part, won) for colour, won in wins)
    by_paint = group_by((colour.name, won) for colour, won in wins)
    return dict(
        passed=share >= MIN_PAINT,
        share=share,
        trials=len(wins),
        by_part={tree.parts[part]: 100 * fmean(by_part[part]) for part in parts if part in by_part},
        by_paint={name: 100 * fmean(by_paint[name]) for name in PAINTS if name in by_paint},
    )


def _either(names: Collection[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} or {last}"


def _painted_parts(tree: ConceptTree, coloured: set[int], scenes: Sequence[Scene]) -> list[int]:
    """Choose `BIRD_PARTS` if all are `coloured`, or else as many of those most often labelled."""
    numbers = {name_key(tree.parts[part]): part for part in coloured}
    if numbers.keys() >= set(BIRD_PARTS):
        return [numbers[name] for name in BIRD_PARTS]
    counts = Counter(part for scene in scenes for part in scene.parts if part in coloured)
    return [part for part, _ in counts.most_common(len(BIRD_PARTS))]


def _trials(
    tree: ConceptTree, colours: list[_Colour], scenes: Sequence[Scene], seed: int
) -> Iterator[tuple[_Colour, Tensor]]:
    """Paint each photo once, with the least tried part and paint that its class does not own."""
    pairs = group_by(((colour.part, colour.name), colour) for colour in colours)
    tried: Counter[object] = Counter()  # of pairs, of parts and of paints
    random = Random(seed)
    for number in progress(range(len(scenes)), "Paint", " photos"):
        scene = scenes[number]
        regions = {**scene.parts, **scene.discs}
        owned = {
            (int(tree.part_of[concept]), colour_of(tree.concepts[concept]))
            for concept in tree.ownership[scene.label].nonzero()[0]
        }
        visible = {part for part, region in regions.items() if region.any()}
        if options := [pair for pair in pairs if pair[0] in visible and pair not in owned]:
            random.shuffle(options)
            part, name = min(options, key=lambda pair: (tried[pair], sum(tried[n] for n in pair)))
            tried.update([(part, name), part, name])
            yield pairs[part, name][0], painted(scene.pixels, regions[part], PAINTS[name])


def within_species(test: Answers, attributes: Tensor | None, tree: ConceptTree) -> Result:
    """Measure the AUC of colour scores over pairs of photos of one class.

    Args:
        attributes: (N, K) each photo's own labels: 1 where the concept was named, else 0 or -1.
    """
    wins: dict[int, float] = defaultdict(float)
    pairs: Counter[int] = Counter()
    if attributes is not None:
        for part, named, scores in _contrasts(test, attributes >= 0.5, tree):
            count = int(named.sum()) * int((~named).sum())
            wins[part] += count * auc(named.numpy(), scores.double().numpy())
            pairs[part] += count
    if not pairs:
        return {"skipped": "It needs colour labels that differ between photos of one class."}
    mean = sum(wins.values()) / pairs.total()
    by_part = {tree.parts[part]: wins[part] / pairs[part] for part in sorted(pairs)}
    return dict(passed=mean >= MIN_WITHIN_SPECIES, auc=mean, pairs=pairs.total(), by_part=by_part)


def _contrasts(
    test: Answers, named: Tensor, tree: ConceptTree
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Yield the part, labels and scores wherever a class has photos with and without a colour.

    A photo is without it only if another colour was named in its place.
    """
    classes = [test.labels == label for label in test.labels.unique()]
    for colour in _colours(tree):
        own, other = (named[:, some].any(dim=1) for some in (colour.concepts, colour.rivals))
        scores = test.scores[:, colour.concepts].amax(dim=1)
        for photos in classes:
            answered = photos & (own | other)
            if own[answered].unique().numel() == 2:
                yield colour.part, own[answered], scores[answered]
