"""`report.html` and `explanations.json`."""

from oacbm_mm.visualization.report import write_outputs, write_report

__all__ = ["write_outputs", "write_report"]
