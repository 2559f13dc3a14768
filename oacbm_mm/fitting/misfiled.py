"""Which photos are probably in the wrong class, by a model that was not given their labels.

A model that has learned a wrong label agrees with it, so a training photo is judged by its
out-of-fold probabilities. The ranking is the self-confidence of confident learning.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oacbm_mm.fitting.fit import Fit
from oacbm_mm.io.storage import write_text

_FILE = "misfiled.json"


class Doubt(NamedTuple):
    """A photo that the model takes for another class than its own.

    Attributes:
        photo: Its file.
        filed: The name of its class, and `guess` that of the likeliest.
        probability: That of its own class. The lowest is the most doubtful.
    """

    photo: str
    filed: str
    guess: str
    probability: float


def probably_misfiled(probabilities: NDArray[Any], labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Find the photos whose class is not the likeliest.

    Args:
        probabilities: (n, C) from a model that did not learn from the photo.
        labels: (n,) each photo's class, or -1 to pass it over.

    Returns:
        Their rows, the most doubtful first.

    >>> probably_misfiled(np.array([[0.9, 0.1], [0.4, 0.6], [0.9, 0.1]]), np.array([0, 0, 1]))
    array([2, 1])
    """
    own = probabilities[np.arange(len(labels)), labels]
    order = np.argsort(own, kind="stable")
    return order[((labels >= 0) & (own < probabilities.max(axis=1)))[order]]


def doubts_of(
    records: Sequence[Mapping[str, Any]],
    probabilities: NDArray[Any],
    labels: NDArray[np.int64],
    classes: Sequence[str],
) -> list[Doubt]:
    """Name what `probably_misfiled` finds, but for the photos whose class a person confirmed.

    Args:
        records: The n photos, as a data set describes them.
        probabilities: (n, C).
        labels: (n,).
        classes: The C names.

    Returns:
        The doubts, the worst first.
    """
    return [
        Doubt(
            str(sample.photo),
            classes[labels[row]],
            classes[probabilities[row].argmax()],
            float(probabilities[row, labels[row]]),
        )
        for row in probably_misfiled(probabilities, labels)
        if (sample := records[row].get("sample")) and not sample.confirmed
    ]


def keep_doubts(fit: Fit, data: Any, classes: Sequence[str], work_dir: Path) -> None:
    """Leave the doubts about the training photos beside the run. A checkpoint names no photo.

    Args:
        fit: Of the data set `data`. Nothing is left unless it fitted a head.
        classes: The names of the seen classes.
    """
    if fit.logits is not None:
        records = list(map(data.get_data_info, fit.targets.index.tolist()))
        values = fit.logits.double().softmax(dim=1).numpy(), fit.targets.labels.numpy()
        doubts = doubts_of(records, *values, classes)
        # A file's name need not be valid Unicode, so it is escaped.
        write_text(work_dir / _FILE, json.dumps([one._asdict() for one in doubts], indent=1))


def kept_doubts(work_dir: Path) -> list[Doubt]:
    """Read what `keep_doubts` left. A file that is missing or damaged gives none."""
    try:
        return [Doubt(**one) for one in json.loads((work_dir / _FILE).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []
