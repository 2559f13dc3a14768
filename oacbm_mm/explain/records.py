"""An explanation as the text that each output file gets of it, whichever process writes them."""

import json
from typing import Any, NamedTuple

from oacbm_mm.explain.coco import photo_record
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.page_data import PageEncoder, PagePhoto
from oacbm_mm.explain.table import table_header, table_rows


class Record(NamedTuple):
    """One photo. What was not asked for is empty.

    Attributes:
        entry: For `explanations.json`.
        unknown: Whether it is none of the classes.
        coco: A line with its `photo_record`.
        header: The line that its `rows` of the table need.
    """

    entry: str
    unknown: bool
    page: PagePhoto | None
    coco: str
    header: str
    rows: str


class Recorder:
    """Makes records. What depends on the vocabulary alone is worked out when that changes."""

    def __init__(self, save_coco: bool = False, save_csv: bool = False) -> None:
        self._save_coco, self._save_csv, self._page = save_coco, save_csv, PageEncoder()
        self._vocabulary: object = None
        self._header = ""

    def __call__(self, explanation: Explanation, for_page: bool = True) -> Record:
        """Leave the page's part out, which takes the longest, unless `for_page`."""
        last, self._vocabulary = self._vocabulary, (explanation.tree, explanation.rule)
        is_new = last != self._vocabulary
        if is_new and self._save_csv:
            self._header = table_header(explanation)
        return Record(
            json_text(explanation.to_json()),
            bool(explanation.rule and explanation.unknown),
            self._page(explanation) if for_page else None,
            json.dumps(photo_record(explanation, is_new)) + "\n" if self._save_coco else "",
            self._header,
            table_rows(explanation) if self._save_csv else "",
        )


def json_text(entry: dict[str, Any]) -> str:
    """Format it on one line. With an indent, Python's encoder is five times as slow."""
    return json.dumps(entry, ensure_ascii=False, allow_nan=False)
