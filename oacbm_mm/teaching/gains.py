"""What a person's yes and no have gained."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from oacbm_mm.fitting.fit import Fit
from oacbm_mm.fitting.targets import soften_class_level_targets


class Gain(NamedTuple):
    """On how many of a concept's answered photos the score is on the answer's side of a half.

    Attributes:
        before: Under a reader that was given no answer.
        now: Under one that was given the others, but not that photo's own.
    """

    of: int
    before: int
    now: int


def answer_gains(model: Any, fit: Fit) -> dict[tuple[str, str], Gain]:
    """Fit a copy of the reader without the answers, and compare the two on the answered photos.

    Args:
        model: A `ConceptModel`, as `fit` left it.
        fit: Of photos that have only classes, marks and answers for labels.

    Returns:
        The gain of each answered concept, by its key.
    """
    tree, answers, parts = model.tree.seen(), fit.targets.answers, fit.photos.parts
    if answers is None or parts is None or not (given := answers >= 0).any():
        return {}
    owned = F.pad(torch.as_tensor(tree.ownership).float(), (0, 0, 0, 1), value=-1)
    values, unasked = owned[fit.targets.labels], torch.full_like(answers, -1)
    bare = replace(
        fit.targets, values=values.relu(), weights=(values >= 0).float(), answers=unasked
    )
    assert parts.colours is not None
    bare = soften_class_level_targets(bare, parts.colours, tree)
    reader = copy.deepcopy(model.grounder.reader).cpu()
    unaided = reader.fit(parts, model.grounder.vocabulary(tree), bare)
    agreed = (given & ((one.patch >= 0.5) == (answers > 0)) for one in (unaided, fit.held_out))
    counts = torch.stack([given, *agreed]).sum(dim=1).T.tolist()
    return {one.key: Gain(*row) for one, row in zip(tree.concepts, counts, strict=True) if row[0]}
