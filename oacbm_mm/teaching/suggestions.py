"""Which photo to label next."""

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
