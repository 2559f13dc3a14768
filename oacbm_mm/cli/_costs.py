"""What `oacbm edit` measures before and after an edit, and how it words the difference."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts import open_layout, scoring_split
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError, listed
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.structures.operating_point import OperatingPoint, Rates

Share = tuple[float, int]
"""A percentage, and the number of photos that it is of."""

_OUT_OF_FOLD, _VAL = "out of fold", "on --val"


@dataclass
class Measures:
    """One model's figures. Each dict is keyed by where it was measured.

    Attributes:
        names: The classes' names, by id.
        rates: Each class's, by id.
        rejected: The known photos that are "None of these".
    """

    names: dict[str, str]
    point: OperatingPoint
    top1: dict[str, Share] = field(default_factory=dict)
    rates: dict[str, dict[str, Rates]] = field(default_factory=dict)
    rejected: dict[str, Share] = field(default_factory=dict)


def labelled(data: str | None) -> list[tuple[str, str]]:
    """Read the class and file of each photo that `--val` gives."""
    if data is None:
        return []
    layout = open_layout(data, None)
    source = layout.read(scoring_split(layout.splits), None)
    return [(sample.object, str(sample.photo)) for sample in source.samples]


def measure(
    model: ConceptInferencer, classes: ConceptTree, samples: list[tuple[str, str]], rates: bool
) -> Measures:
    """Score the kept training photos and the samples.

    Args:
        classes: The unedited tree.
        rates: Find the out-of-fold rates, which takes a fit, even with no sensitivity.
    """
    names = dict(zip(model.tree.object_ids, model.tree.objects, strict=True))
    found = Measures(names, point := model.operating_point())
    if kept := model.kept_accuracy(classes):
        found.top1["on the training photos, at worst"] = kept
    if rates or point.classes:
        found.rates[_OUT_OF_FOLD] = model.kept_rates()
    if point.rejection and point.rejection.reached is not None:
        found.rejected[_OUT_OF_FOLD] = point.rejection.reached, point.rejection.photos
    if samples:
        _measure_samples(found, model, classes, samples)
    return found


def _measure_samples(
    found: Measures, model: ConceptInferencer, classes: ConceptTree, samples: list[tuple[str, str]]
) -> None:
    names, number = np.unique([name for name, _ in samples], return_inverse=True)
    matches = (match_objects(names.tolist(), tree) for tree in (classes, model.tree))
    old, now = ([keys[n] for n in number] for keys in matches)
    if not any(old):
        raise UserError(f"--val has none of the model's classes. It has {listed([*names])}.")
    if not (rows := [n for n, key in enumerate(now) if key]):
        return
    answers = [
        (now[n], model.tree.object_ids[x.rule.labels[x.label]], x.unknown, not old[n])
        for n, x in zip(rows, model.stream([samples[n][1] for n in rows]), strict=True)
        if x.rule
    ]
    true, predicted, unknown, new = map(np.array, zip(*answers, strict=True))
    for where, wanted in ((_VAL, ~new), (f"{_VAL}'s new classes", new)):
        if wanted.any():
            found.top1[where] = 100 * (true == predicted)[wanted].mean(), int(wanted.sum())
    found.rejected[_VAL] = 100 * unknown.mean(), len(unknown)
    if found.rates:
        found.rates[_VAL] = {key: Rates.of(true == key, predicted == key) for key in found.names}


def comparison(before: Measures, after: Measures, rejection: bool) -> str:
    """Word top-1, and the rates of each class that has or had a sensitivity.

    Args:
        rejection: Also word the share that is rejected, even if it is the default.
    """
    lines = [*_lines("Top-1", before.top1, after.top1)]
    lines = lines or ["The model keeps no training photos to score. Give --val DATA."]
    points = (*before.point.classes, *after.point.classes)
    for key in dict.fromkeys(point.id for point in points if point.id in after.names):
        for kind, count in (("sensitivity", "photos"), ("specificity", "others")):
            shares = (_shares(measures, key, kind, count) for measures in (before, after))
            lines += _lines(f"{kind.capitalize()} for {after.names[key]}", *shares)
    lines += (line for point in after.point.classes for line in point.sentences())
    if (point := after.point.rejection) and (rejection or point.asked is not None):
        lines += [*_lines("Rejected", before.rejected, after.rejected), *point.sentences()]
    elif rejection:
        lines.append("The model measures no familiarity, so it rejects no photo.")
    return "\n".join(lines)


def _shares(measures: Measures, key: str, kind: str, count: str) -> dict[str, Share]:
    rates = {where: every[key] for where, every in measures.rates.items() if key in every}
    shares = {where: (getattr(one, kind), getattr(one, count)) for where, one in rates.items()}
    return {where: share for where, share in shares.items() if share[1]}


def _lines(title: str, *both: dict[str, Share]) -> Iterator[str]:
    for where in both[1]:
        pairs = zip(both, ("before", "after"), strict=True)
        words = (f"{x[where][0]:.1f}% of {x[where][1]:,} {when}" for x, when in pairs if where in x)
        yield f"{title} {where}: {', '.join(words)}."
