"""Top-1 accuracy over the classes that a head was trained on."""

from collections.abc import Iterable, Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from oacbm_mm.evaluation.samples import Sample, field
from oacbm_mm.registry import register


@register("METRICS")
class ConceptAccuracy(BaseMetric):
    """`accuracy/top1` in percent, over the photos of seen objects.

    `accuracy/answered` is the same with each photo that is called unknown as a miss.
    Reports nothing when no such photo has both `pred_label` and `gt_label`.
    In a data set with no concept tree, every class is seen.
    """

    default_prefix = "accuracy"

    def process(self, data_batch: Any, data_samples: Sequence[Sample]) -> None:
        self.results.extend(self._is_right(sample) for sample in data_samples)

    def _is_right(self, sample: Sample) -> tuple[bool, bool] | None:
        truth, prediction = field(sample, "gt_label"), field(sample, "pred_label")
        if truth is None or prediction is None:
            return None
        tree = (self.dataset_meta or {}).get("tree")
        if truth.item() < 0 or (tree is not None and tree.unseen_objects[truth.item()]):
            return None
        right = truth.item() == prediction.item()
        return right, right and not field(sample, "pred_unknown")

    def compute_metrics(self, results: list[tuple[bool, bool] | None]) -> dict[str, float]:
        return accuracies(filter(None, results))


def accuracies(photos: Iterable[tuple[bool, bool]]) -> dict[str, float]:
    """Give `top1` and `answered`, from whether each photo's nearest class and answer are right."""
    columns = zip(("top1", "answered"), zip(*photos, strict=True), strict=False)
    return {name: 100 * sum(right) / len(right) for name, right in columns}
