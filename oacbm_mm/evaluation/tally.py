"""The metrics of one split, each with a bootstrap interval over its photos."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.evaluation import iou
from oacbm_mm.evaluation.accuracy_metric import ConceptAccuracy
from oacbm_mm.evaluation.hiou_metric import HIoUMetric
from oacbm_mm.evaluation.pointing_metric import PointingMetric

Figures = dict[str, Sequence[float]]
"""By the keys of `metrics.json`: the value, and the ends of its 95% interval."""

_ROUNDS = 1000


class Tally:
    """Feeds the very metrics of `tools/test.py`, and reads what they keep of each photo."""

    def __init__(self, tree: ConceptTree) -> None:
        self.tree = tree
        self.maps, self.classes, self.points = HIoUMetric(), ConceptAccuracy(), PointingMetric()
        self.maps.dataset_meta = self.classes.dataset_meta = {"tree": tree}

    def add(self, samples: Iterable[Any]) -> None:
        plain = [sample.to_dict() for sample in samples]
        for metric in (self.maps, self.classes, self.points):
            metric.process(None, plain)

    def figures(self) -> Figures:
        figures: Figures = {}
        for protocol in iou.PROTOCOLS:
            photos = [counts[protocol] for counts, *_ in self.maps.results if protocol in counts]
            values = iou.summarise(iou.pool(photos, len(self.tree.concepts)), self.tree.unseen)
            ends = iou.bootstrap(photos, self.tree.unseen, _ROUNDS)
            figures |= {f"{protocol}/{key}": (value, *ends[key]) for key, value in values.items()}
        scored = [pair for pair in self.classes.results if pair is not None]
        return {
            **figures,
            **share("object/IoU", [result[1:] for result in self.maps.results]),
            **share("accuracy/top1", [(right, 1) for right, _ in scored]),
            **share("accuracy/answered", [(answered, 1) for _, answered in scored]),
            **share("pointing", self.points.results),
        }


def share(key: str, photos: Sequence[Sequence[int]]) -> Figures:
    """From each photo's (hits, total). Nothing if the total is 0."""
    counts = np.array(photos, dtype=np.int64).reshape(-1, 2)
    if not counts[:, 1].any():
        return {}
    rng = np.random.default_rng(0)
    sums = np.array([rng.choice(counts, len(counts)).sum(axis=0) for _ in range(_ROUNDS)])
    sums = sums[sums[:, 1] > 0]
    low, high = np.quantile(100 * sums[:, 0] / sums[:, 1], [0.025, 0.975])
    return {key: (float(100 * counts[:, 0].sum() / counts[:, 1].sum()), float(low), float(high))}
