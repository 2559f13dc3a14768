"""Metrics. Importing this package registers them."""

from oacbm_mm.evaluation.accuracy_metric import ConceptAccuracy
from oacbm_mm.evaluation.hiou_metric import HIoUMetric
from oacbm_mm.evaluation.pointing_metric import PointingMetric
from oacbm_mm.evaluation.scorecard_metric import ScorecardMetric

__all__ = ["ConceptAccuracy", "HIoUMetric", "PointingMetric", "ScorecardMetric"]
