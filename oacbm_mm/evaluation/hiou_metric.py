"""The h-IoU of every protocol, in one pass over a split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation import iou
from oacbm_mm.evaluation.outputs import save_concept_table, save_label_maps
from oacbm_mm.evaluation.samples import Sample, field, predicted_maps, true_maps
from oacbm_mm.evaluation.tables import concept_table
from oacbm_mm.io.storage import PathLike
from oacbm_mm.registry import register

# One photo's counts by protocol, and its object mask's intersection and union. There is exactly
# one for each sample, because mmengine trims distributed padding by counting them. mmengine also
# turns named tuples into plain ones on the way.
_Result = tuple[dict[str, Any], int, int]


@register("METRICS")
class HIoUMetric(BaseMetric):
    """`<protocol>/hIoU`, `<protocol>/seen`, `<protocol>/unseen` and `object/IoU`, in percent.

    Args:
        output_dir: Where to write `<protocol>/[<facet>/]<name>.png` and `per_concept.csv`.
        lenient: Any of `ignore_background` and `skip_zero`. Each adds the keys
            `<protocol>/<leniency>/...` and leaves the strict ones as they are.
        collect_device: Where ranks exchange their results, as in `BaseMetric`.
        keep_results: Has no effect. mmseg's own `test.py` sets it beside `output_dir`.
    """

    default_prefix = ""

    def __init__(
        self,
        output_dir: PathLike | None = None,
        lenient: Sequence[str] = (),
        collect_device: str = "cpu",
        keep_results: bool = False,
    ) -> None:
        super().__init__(collect_device=collect_device)
        self.output_dir = None if output_dir is None else Path(output_dir)
        self.lenient = (lenient,) if isinstance(lenient, str) else tuple(lenient)
        iou.check_leniencies(self.lenient)

    @property
    def tree(self) -> ConceptTree:
        tree = (self.dataset_meta or {}).get("tree")
        if tree is None:
            raise UserError(
                "HIoUMetric found no concept tree in the data set's metainfo. "
                "Use a data set of this package, such as PartSegDataset."
            )
        return tree

    def process(self, data_batch: Any, data_samples: Sequence[Sample]) -> None:
        tree = self.tree
        for sample in data_samples:
            maps, truth = predicted_maps(sample), true_maps(sample)
            try:
                counts = {
                    protocol: iou.count_pixels(truth, labels, len(tree.concepts))
                    for protocol, labels in maps.items()
                    if truth is not None
                }
                self.results.append((counts, *_count_object(sample)))
            except UserError as error:
                raise UserError(f"{sample.get('img_path', 'A test photo')}: {error}") from None
            if self.output_dir is not None:
                for protocol, labels in maps.items():
                    save_label_maps(self.output_dir / protocol, sample["name"], labels, tree)

    def compute_metrics(self, results: list[_Result]) -> dict[str, float]:
        tree = self.tree
        totals = {}
        for protocol in iou.PROTOCOLS:
            photos = [iou.Counts(*photo[protocol]) for photo, _, _ in results if protocol in photo]
            if photos:
                totals[protocol] = iou.pool(photos, len(tree.concepts))
        metrics = {}
        for leniency in (None, *self.lenient):
            for protocol, counts in totals.items():
                prefix = f"{protocol}/{leniency}" if leniency else protocol
                for key, value in iou.summarise(counts, tree.unseen, leniency).items():
                    metrics[f"{prefix}/{key}"] = value
        if union := sum(union for _, _, union in results):
            metrics["object/IoU"] = 100 * sum(hit for _, hit, _ in results) / union
        if totals:
            print_log(f"IoU by concept:\n{concept_table(totals, tree)}", logger="current")
            if self.output_dir is not None:
                save_concept_table(self.output_dir / "per_concept.csv", totals, tree)
        return metrics


def _count_object(sample: Sample) -> tuple[int, int]:
    """The pixels in the intersection and in the union of the two object masks."""
    truth, prediction = field(sample, "gt_object_mask"), field(sample, "pred_object_mask")
    if truth is None or prediction is None:
        return 0, 0
    # The object as concept 0 of a tree of one, whose background is 1.
    labels = np.where(truth < 0, np.int8(-1), truth == 0)
    counts = iou.count_pixels(labels, (prediction == 0).astype(np.int8), 1)
    return int(counts.hit.sum()), int((counts.true + counts.predicted - counts.hit).sum())
