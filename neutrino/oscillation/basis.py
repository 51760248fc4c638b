"""A probability as a short Chebyshev series in 1/E.

Every oscillation's phase is linear in 1/E, so a few dozen terms are exact to rounding. Each event
is integrated against each term once; a fit then calls the probability at those few energies alone.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from nfconstraint.arrays import Array, Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.oscillation.probability import Oscillation

SIZES = (1, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
TOLERANCE = 1e-6
# A table with kinks or steps never reaches that everywhere, and is held to this on average.
MEAN_TOLERANCE = 3e-4
TEST_POINTS = 2500


class EnergyBasis:
    """As many terms as `oscillation` needs between two energies, anywhere in its ranges."""

    def __init__(self, oscillation: Oscillation, lowest: float, highest: float) -> None:
        self.oscillation, self.lowest, self.highest = oscillation, lowest, highest
        self._centre, self._half = (1 / lowest + 1 / highest) / 2, (1 / lowest - 1 / highest) / 2
        probes, tests = oscillation.probes(), chebyshev.chebpts1(TEST_POINTS)
        exact = oscillation.table(self._energies(tests), probes)
        for self.size in SIZES:
            knots = chebyshev.chebpts1(self.size)
            self._knots = self._energies(knots)
            self._to_series = chebyshev.chebvander(knots, self.size - 1).T * (2 / self.size)
            self._to_series[0] /= 2
            self.probes = self.table(probes)
            errors = abs(chebyshev.chebvander(tests, self.size - 1) @ self.probes - exact)
            if errors.max() < TOLERANCE:
                return
        if errors.mean(axis=0).max() > MEAN_TOLERANCE:
            raise InputError(
                f"the oscillation probability turns too quickly, or jumps, between {lowest:.3g} "
                f"and {highest:.3g} GeV to be integrated over {oscillation.ranges}. Check the "
                "units (GeV, km, eV²), narrow the ranges, or average it at the lowest energies"
            )

    def series(self, values: Mapping[str, Any]) -> Array:
        """The coefficients at one point, in NumPy or JAX."""
        return self._to_series @ self.oscillation(self._knots, values)

    def table(self, values: Mapping[str, Any]) -> Floats:
        """The coefficients, (size, G), at G points."""
        return self._to_series @ self.oscillation.table(self._knots, values)

    def moments(self, energies: Floats, weights: Floats) -> Floats:
        """Each term's weighted sum over the last axis. Energies beyond an end count as that end."""
        x = np.clip((1 / energies - self._centre) / self._half, -1, 1)
        found = np.empty((self.size, *np.broadcast_shapes(x.shape, weights.shape)[:-1]))
        twice, before, term = 2 * x, x, np.ones_like(x)
        for order in range(self.size):
            found[order] = np.einsum("...i,...i", term, weights)
            before, term = term, twice * term - before
        return np.moveaxis(found, 0, -1)

    def _energies(self, x: Floats) -> Floats:
        return 1 / (self._centre + self._half * x)
