"""Find again where a profile reaches a confidence level, starting from Minuit's own answer."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize, stats

from nfconstraint.arrays import Floats

# Of the distance from the best fit.
TOLERANCE = 2e-3
GROWTH = 1.3
MAX_STRETCH = 100.0
# A profile this far below zero has found a better minimum than the best fit.
LOWER = 0.1


def delta_chi2(cl: float, dimensions: int) -> float:
    """As in iminuit, `cl` is a probability, or a number of σ if it is 1 or more."""
    return stats.chi2.isf(stats.chi2.sf(cl**2, 1) if cl >= 1 else 1 - cl, dimensions)


def crossing(
    profile: Callable[[Floats], float], level: float, best: Floats, found: Floats, limits: Floats
) -> Floats:
    """The point on the ray from `best` through `found` where `profile` reaches `level`.

    It stops at the `limits`, which have a row for each coordinate. It is NaN if a fit fails or
    finds a better minimum.
    """
    ends = np.where(found < best, limits[:, 0], limits[:, 1])
    moved = found != best
    if not (moved.any() or (best == limits.T).any()):
        return best * math.nan
    furthest = min((ends - best)[moved] / (found - best)[moved], default=1.0)

    def point(stretch: float) -> Floats:
        return np.clip(best + stretch * (found - best), *limits.T)

    def excess(stretch: float) -> float:
        rise = profile(point(stretch))
        return math.sqrt(abs(rise) / level) - 1 if rise > -LOWER else math.nan

    near, far = 0.0, 1.0
    while (gap := excess(far)) < -TOLERANCE:
        if far >= furthest:
            return point(far)
        if far > MAX_STRETCH:
            return best * math.nan
        near, far = far, min(far * GROWTH, furthest)
    if math.isnan(gap):
        return best * math.nan
    if gap < TOLERANCE:
        return point(far)
    try:
        return point(optimize.brentq(excess, near, far, xtol=TOLERANCE))
    except ValueError:  # brentq's answer to a NaN
        return best * math.nan
