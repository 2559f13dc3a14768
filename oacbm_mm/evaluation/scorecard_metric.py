"""The scores by class and by concept that `oacbm fit` reports, as a metric."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.figures import Outcome, Truth, measure
from oacbm_mm.evaluation.samples import Sample, field
from oacbm_mm.registry import register
from oacbm_mm.structures.rule import DecisionRule


@register("METRICS")
class ScorecardMetric(BaseMetric):
    """`accuracy/balanced`, `class/...`, `concepts/...`, `concept/...` and `corrected/...`.

    It reads each sample's `gt_label`, `gt_answers` and `group`, and its `pred_label`,
    `concept_scores` and `rule`. A key is left out where they have nothing for it.
    """

    default_prefix = ""
    _rule: DecisionRule | None = None

    def process(self, data_batch: Any, data_samples: Sequence[Sample]) -> None:
        for sample in data_samples:
            self._rule = sample.get("rule")
            label, predicted = (_number(sample, key) for key in ("gt_label", "pred_label"))
            truth = (
                label,
                field(sample, "gt_answers"),
                sample.get("group"),
                sample.get("name") or "",
            )
            # Plain tuples, since mmengine would turn named ones into those.
            self.results.append((truth, predicted, field(sample, "concept_scores")))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        if (tree := (self.dataset_meta or {}).get("tree")) is None:
            raise UserError(
                "ScorecardMetric found no concept tree in the data set's metainfo. "
                "Use a data set of this package, or ConceptAccuracy alone."
            )
        outcomes = [Outcome(Truth(*truth), *rest) for truth, *rest in results]
        return measure(outcomes, tree, self._rule).metrics(tree)


def _number(sample: Sample, key: str) -> int:
    label = field(sample, key)
    return -1 if label is None else int(label.item())
