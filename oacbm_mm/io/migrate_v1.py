"""Recognising the runs of release 0.1.0, whose `fit` and `explain` had digests of their own.

What is hashed here must stay as that release hashed it.
"""

import hashlib
from ast import literal_eval
from collections.abc import Mapping, Sequence
from pathlib import Path
from pprint import saferepr
from typing import Any

from oacbm_mm.io.photos import read_frame
from oacbm_mm.io.progress import progress
from oacbm_mm.io.run_dir import RunRecord
from oacbm_mm.io.storage import digest

_FLAGS = "_command photos model concepts box mask device fast readout concepts_per_class"
_FLAGS += " set off concept"


def explain_run_id(flags: Mapping[str, Any], rows: Any, file_stamps: Sequence[Any]) -> str:
    """Give the id that this `explain` or `ground` had. A newer flag counts only where it is set."""
    flags = {name: value for name, value in flags.items() if value or name in _FLAGS.split()}
    text = "".join(map(ascii, [("0.1.0", flags, rows), *file_stamps]))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fit_record(
    record: RunRecord,
    config: Path,
    inputs: Mapping[str, str],
    rows: Any,
    sources: Sequence[Any],
    weights: Mapping[str, Any],
) -> RunRecord:
    """Put today's digest in place of each old one that still holds. The others then differ."""
    digests = {
        "the tree": _digest(repr(rows).encode()),
        "the data": _data_digest(sources),
        "the starting weights": _digest(*(x.double().numpy().tobytes() for x in weights.values())),
    }
    before = {
        name: value if name in digests else saferepr(literal_eval(value))
        for name, value in record["inputs"].items()
    }
    before |= {name: inputs[name] for name in digests if before.get(name) == digests[name]}
    unedited = config.exists() and _digest(config.read_bytes()) == record["config"]
    return {"config": digest(config.read_bytes()) if unedited else None, "inputs": before}


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _data_digest(sources: Sequence[Any]) -> str:
    digests = []
    for source in sources:
        digests.append(ascii(source.parts))
        for one in progress(source.samples, f"Reading {source.path}"):
            maps = one.regions.draw(read_frame(one.photo)) if one.regions else ()
            arrays = (array.tobytes() for array in (*maps, one.attributes) if array is not None)
            words = ascii((one.name, one.object, one.points, one.box)).encode()
            digests.append(_digest(words, one.photo.read_bytes(), *arrays))
    return _digest("".join(digests).encode())
