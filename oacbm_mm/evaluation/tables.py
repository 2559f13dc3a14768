"""Scores as text tables, for the log and the terminal."""

from collections.abc import Mapping

import numpy as np

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.evaluation.iou import PROTOCOLS, Counts, concept_iou
from oacbm_mm.io.tables import format_table

_MEANS = ("hIoU", "seen", "unseen")
_DETAILS, _ENDS = ("class/", "concept/", "corrected/"), ("low", "high")
_MAX_ROWS = 250


def summary_table(metrics: Mapping[str, float]) -> str:
    """One row a protocol with hIoU, seen and unseen; then one line for each other metric.

    The figures of single classes and concepts, and the curve of corrections, are left out.
    """
    rows: dict[str, dict[str, float]] = {}
    others = []
    for key, value in metrics.items():
        row, _, column = key.rpartition("/")
        if row.split("/")[0] in PROTOCOLS and column in _MEANS:
            rows.setdefault(row, {})[column] = value
        elif not (key.startswith(_DETAILS) or column in _ENDS):
            ends = [f"{metrics[name]:.1f}" for end in _ENDS if (name := f"{key}/{end}") in metrics]
            others.append(f"{key}: {value:.1f}" + f" ({' to '.join(ends)})" * bool(ends))
    cells = [
        [name, *(f"{row[column]:.1f}" if column in row else "-" for column in _MEANS)]
        for name, row in sorted(rows.items(), key=lambda row: PROTOCOLS.index(row[0].split("/")[0]))
    ]
    return "\n".join([format_table(["protocol", *_MEANS], cells), *others] if rows else others)


def concept_table(totals: Mapping[str, Counts], tree: ConceptTree) -> str:
    """The IoU by protocol of each concept that occurs in the ground truth."""
    present = np.flatnonzero(next(iter(totals.values())).true)
    ious = [concept_iou(counts) for counts in totals.values()]
    cells = [
        [
            tree.concepts[label].name,
            "unseen" if tree.unseen[label] else "seen",
            *(f"{iou[label]:.1f}" for iou in ious),
        ]
        for label in present[:_MAX_ROWS]
    ]
    table = format_table(["concept", "split", *totals], cells)
    if len(present) > _MAX_ROWS:
        table += f"\n{len(present) - _MAX_ROWS} more; --out writes them all to per_concept.csv"
    return table
