"""Which photo to label next, and which labels to look at again."""

import numpy as np
from numpy.typing import NDArray

_MOST_COMPARED = 1000


def most_telling(looks: NDArray[np.float32], done: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Order the photos that are not `done` by how much nearer each brings all to a labelled one.

    The first is the most typical, and later ones stand for what is not yet covered.

    Args:
        looks: (n, G) of unit length.

    >>> looks = np.array([[1, 0], [0.8, 0.6], [0.6, 0.8], [0.6, 0.8], [-1, 0]])
    >>> most_telling(looks, np.array([False, False, True, False, False])).tolist()
    [4, 0, 1, 3]
    """
    likeness = looks[:: -(-len(looks) // _MOST_COMPARED)] @ looks.T
    covered = likeness[:, done].max(axis=1, initial=-1)
    order = np.argsort(-np.maximum(likeness, covered[:, None]).sum(axis=0), kind="stable")
    return order[~done[order]]


def probably_wrong(
    probabilities: NDArray[np.float32], labels: NDArray[np.int64]
) -> NDArray[np.int64]:
    """List the photos whose label, unless it is -1, is not the model's first. The worst leads.

    >>> probably_wrong(np.array([[0.9, 0.1], [0.4, 0.6], [0.9, 0.1]]), np.array([0, 0, 1]))
    array([2, 1])
    """
    own = probabilities[np.arange(len(labels)), labels]
    order = np.argsort(own, kind="stable")
    return order[((labels >= 0) & (own < probabilities.max(axis=1)))[order]]
