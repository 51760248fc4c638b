"""Hard edges that the samples show, though no bound was given for them."""

import math

import numpy as np
from scipy import special

from nfconstraint.arrays import Floats

FALSE_ALARM = 1e-3
# The edge is judged on this many effective samples next to it, against eight times as many.
NEAREST, WIDER = 25, 8
# A Gaussian tail that would have put this many effective samples beyond zero is not believed.
MISSING = 7.0


def lower_edge(
    column: Floats, weights: Floats, effective: float, tests: int, zero_is_likely: bool = True
) -> float:
    """Where the samples stop at their low end, or -inf if they just thin out."""
    least, share = column.min(), min(NEAREST / effective, 0.5 / WIDER)
    levels = [share, WIDER * share, 0.16, 0.5]
    near, far, low, median = np.quantile(column, levels, weights=weights, method="inverted_cdf")
    gap, inner = near - least, special.ndtri(share)
    # How far a Gaussian tail of the local width would have reached. The width is uncertain.
    width = 0.75 * (far - near) / (special.ndtri(WIDER * share) - inner)
    if not (width > 0 and median > low):
        return -math.inf
    stopping_short = (1 - special.ndtr(inner - gap / width) / share) ** (share * effective)
    if stopping_short < FALSE_ALARM / tests:
        return _roundest(least - 6 * gap / np.sum(column <= near), least)
    # Zero is where an edge is expected, so it takes less evidence, and may be approached softly.
    mean = np.average(column, weights=weights)
    spread = np.sqrt(np.average((column - mean) ** 2, weights=weights))
    missing = effective * special.ndtr(-median / min(spread, 2 * (median - low)))
    if zero_is_likely and 0 <= least < 2 * gap and (missing > MISSING or stopping_short < 0.05):
        return 0.0
    return -math.inf


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits from `low` to `high`."""
    if low <= 0 <= high:
        return 0.0
    magnitude = math.floor(math.log10(abs(high)))
    for decimals in range(-magnitude, 15 - magnitude):
        if (candidate := math.floor(high * 10.0**decimals) / 10.0**decimals) >= low:
            return min(round(candidate, decimals), float(high))
    return float(high)
