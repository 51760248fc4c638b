"""How well a weighted, autocorrelated series determines its mean."""

from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import needs_extra

BLOCKS = 512
COLUMNS_AT_ONCE = 32


def arviz() -> Any:
    with needs_extra("train"):
        from arviz_stats.base import array_stats

    return array_stats


def effective_size(series: Floats, weights: Floats) -> Floats:
    """For each column, how many independent samples would determine its mean as well.

    Runs are simply joined end to end, so that disagreement between them lowers the result.
    """
    columns = series.reshape(len(series), -1)
    starts = range(0, columns.shape[1], COLUMNS_AT_ONCE)
    sizes = [_from_blocks(columns[:, i : i + COLUMNS_AT_ONCE], weights) for i in starts]
    return np.concatenate(sizes).reshape(series.shape[1:])


def mean_and_error(series: Floats, weights: Floats) -> tuple[float, float]:
    mean = np.average(series, weights=weights)
    variance = np.average((series - mean) ** 2, weights=weights)
    return float(mean), float(np.sqrt(variance / effective_size(series, weights)))


def _from_blocks(columns: Floats, weights: Floats) -> Floats:
    """Means over stretches of equal weight form an unweighted series with the same mean."""
    shares, count = weights / weights.sum(), min(BLOCKS, len(weights))
    centred = columns - shares @ columns
    spread = np.sqrt(shares @ centred**2)
    terms = shares[:, None] * centred / np.where(spread > 0, spread, 1.0)
    ends, reached = np.linspace(0, 1, count + 1), np.r_[0.0, np.cumsum(shares)]
    sums = [np.interp(ends, reached, np.r_[0.0, np.cumsum(column)]) for column in terms.T]
    blocks = count * np.diff(sums, axis=1)
    sizes = np.full(len(blocks), np.inf)
    if count >= 8 and (varied := blocks.var(axis=1) > 1e-12).any():
        sizes[varied] = arviz().ess(blocks[varied, None], method="mean") / blocks[varied].var(
            axis=1
        )
    return np.minimum(sizes, len(weights))
