"""Parsers of data layouts. None of them needs torch."""

from oacbm_mm.datasets.layouts.recognise import open_layout, read_source, scoring_split
from oacbm_mm.datasets.layouts.source import NO_COLUMNS, Columns, Source

__all__ = ["NO_COLUMNS", "Columns", "Source", "open_layout", "read_source", "scoring_split"]
