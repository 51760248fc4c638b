"""The loops over events, compiled to machine code.

A bin's events lie side by side, and are used for every point while they are in the cache.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.errors import needs_extra

with needs_extra("neutrino"):
    import numba

# Free to reorder a sum, which SIMD needs, but not to assume that there is no NaN.
_compile = numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy", nogil=True)


class SortedEvents(NamedTuple):
    """Events in the order of their bins. Indices are unsigned, or each use would be checked."""

    starts: NDArray[np.uint64]
    """Where each bin begins, and where the last one ends."""
    weights: Floats
    flux_index: NDArray[np.uint16]
    slopes: Floats
    """Of shape (dials, events). A dial's weight is 1 + slope × response."""


Loop = Callable[[SortedEvents, Floats, Floats], Floats]


@cache
def rate_loop(dials: int) -> Loop:
    """From flux values and dial responses, one row a point, to rates of shape (points, bins).

    The compiler must know the number of dials to keep a weight in a register.
    """

    def rates(events: Any, flux: Floats, responses: Floats) -> Floats:
        starts, weights, flux_index, slopes = events
        out = np.empty((len(flux), len(starts) - 1))
        for bin_ in range(len(starts) - 1):
            for point in range(len(flux)):
                total = 0.0
                for event in range(starts[bin_], starts[bin_ + 1]):
                    weight = weights[event] * flux[point, flux_index[event]]
                    for dial in range(dials):
                        weight *= max(1 + slopes[dial, event] * responses[point, dial], 0.0)
                    total += weight
                out[point, bin_] = total
        return out

    return _compile(rates)


@cache
def derivative_loop(dials: int) -> Loop:
    """The same for the rates' derivatives: by each flux value, then by each response."""

    def derivatives(events: Any, flux: Floats, responses: Floats) -> Floats:
        starts, weights, flux_index, slopes = events
        points, first_dial = flux.shape
        out = np.zeros((points, len(starts) - 1, first_dial + dials))
        for bin_ in range(len(starts) - 1):
            start, count = starts[bin_], starts[bin_ + 1] - starts[bin_]
            partial = np.empty(count)
            for point in range(points):
                for i in range(count):
                    weight = weights[start + i]
                    for dial in range(dials):
                        weight *= max(1 + slopes[dial, start + i] * responses[point, dial], 0.0)
                    partial[i] = weight
                for i in range(count):
                    out[point, bin_, flux_index[start + i]] += partial[i]
                    partial[i] *= flux[point, flux_index[start + i]]
                for dial in range(dials):
                    total = 0.0
                    for i in range(count):
                        slope = slopes[dial, start + i]
                        # A floored event has no weight, so any positive divisor gives its zero.
                        total += partial[i] * slope / max(1 + slope * responses[point, dial], 1e-99)
                    out[point, bin_, first_dial + dial] = total
        return out

    return _compile(derivatives)
