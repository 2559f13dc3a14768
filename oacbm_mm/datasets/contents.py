"""A digest of what a data set holds, by which stored results are known to be its own."""

import json
from collections.abc import Iterator
from pathlib import Path

from oacbm_mm.datasets.base import ConceptDataset, Record
from oacbm_mm.io.photos import read_frame
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import digest


def contents_digest(data: ConceptDataset) -> str:
    """Digest the tree and every photo and label, but not the files' dates or place."""
    numbers = progress(range(len(data)), f"Reading {data.data_root}")
    photos = [digest(*_contents(data.get_data_info(number))) for number in numbers]
    return digest(json.dumps(data.tree.to_records(), sort_keys=True), *photos)


def _contents(record: Record) -> Iterator[bytes | str]:
    yield str(record.get("gt_label"))
    yield record["img"].tobytes() if "img" in record else Path(record["img_path"]).read_bytes()
    if "window" in record:
        yield str(record["window"])
    if sample := record.get("sample"):
        for key, array in record["alignment"].annotations(sample, read_frame(sample.photo)).items():
            yield from (key, array.tobytes())
