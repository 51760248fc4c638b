"""Columns that have no density as they stand: constants, labels, stray values and piles."""

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.training.samples.rows import Samples

MAX_LABELS = 20
ROWS = 1200
# A value is a stray if it is this many times as far out as the next but two, which is no more than
# this many interquartile ranges out. Tails as heavy as Cauchy's seldom do both.
STRAY, ORDINARY = 20, 4
# The share of the rows on a column's last value that makes a pile.
PILE = 0.03


def without_density(points: Floats) -> dict[int, str]:
    """The columns that are not continuous quantities, each with the reason."""
    reasons = {}
    for i, column in enumerate(points.T):
        distinct, steps = np.unique(column), np.diff(column)
        if np.ptp(column) <= 4 * np.spacing(abs(column[0])):
            reasons[i] = "constant"
        elif (column == np.round(column)).all() and len(column) > MAX_LABELS:
            if len(distinct) <= min(MAX_LABELS, len(column) / 4) or np.mean(steps > 0) > 0.9:
                reasons[i] = "a label or a counter"
        elif len(distinct) <= 3 and np.count_nonzero(steps) > MAX_LABELS:
            reasons[i] = "a label or a counter"
    return reasons


def stray(samples: Samples) -> tuple[int, int] | None:
    """The row and column of a lone value, such as a total or -999, that would decide a width."""
    low, middle, high = np.quantile(samples.spread(ROWS).points, [0.25, 0.5, 0.75], axis=0)
    reach = np.maximum(samples.points.max(axis=0) - middle, middle - samples.points.min(axis=0))
    for i in np.flatnonzero(reach > STRAY * (high - low)):
        distances = abs(samples.points[:, i] - middle[i])
        usual = np.unique(distances)[-4:][0]
        share = samples.mean(distances > STRAY * usual)
        if 0 < usual < ORDINARY * (high - low)[i] and share**0.5 * reach[i] > usual / 10:
            return int(distances.argmax()), int(i)
    return None


def pile(samples: Samples) -> tuple[int, float] | None:
    """A column that was clipped, and the end on which far more rows sit than on any other value."""
    for ends in (samples.points.min(axis=0), samples.points.max(axis=0)):
        counts = (samples.points == ends).sum(axis=0)
        for i in np.flatnonzero(counts > max(PILE * len(samples), MAX_LABELS)):
            column = samples.points[:, i]
            inner = column[(column > column.min()) & (column < column.max())]
            if counts[i] > 5 * np.unique_counts(inner).counts.max(initial=0):
                return int(i), float(ends[i])
    return None
