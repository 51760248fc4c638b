"""Group the rows that repeat, without sorting whole rows."""

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats

_MIXER, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def totals(groups: NDArray[np.intp], weights: Floats, count: int = 0) -> Floats:
    """The sum of the weights in each of `count` or more groups."""
    return np.asarray(np.bincount(groups, weights, count), float)


def row_keys(rows: Floats, seed: int = 0) -> NDArray[np.uint64]:
    """A number for each row that looks random, and is the same for equal rows."""
    keys = np.full(len(rows), seed % 2**64, np.uint64)
    for column in rows.T:
        keys ^= (column + 0.0).view(np.uint64)  # the sum turns -0.0 into 0.0
        for _ in range(2):
            keys ^= keys >> _HALF
            keys *= _MIXER
    return keys
