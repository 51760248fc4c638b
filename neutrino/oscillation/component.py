"""The signal, or one background: a density, a rate, an oscillation and a reweighting."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nfconstraint.arrays import Array, Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.density import as_density
from nfconstraint.neutrino.oscillation.basis import EnergyBasis
from nfconstraint.neutrino.oscillation.histogram import HistogramDensity
from nfconstraint.neutrino.oscillation.probability import NO_OSCILLATION, Oscillation
from nfconstraint.parameters import Parameters, quote_names

Reweight = Callable[[Mapping[str, Array], Array], Array]

# The share of the spectrum, at each end, that the basis may leave out.
SPECTRUM_TAIL = 1e-7


class Component:
    """The signal or a background, of which `count` events are expected without oscillation.

    `density` is an `EventDensity`, its file, or a `HistogramDensity`. `oscillation` is None for
    events that do not oscillate. `reweight(events, values)` gives a factor for each event:
    `events` holds the observables and the energy by name, and `values` is an array in the order
    of `nuisances`. The nuisances of a conditional density are parameters too, without being listed,
    and `count` holds at their nominal values.
    """

    def __init__(
        self,
        density: Any,
        count: float,
        oscillation: Oscillation | None,
        *,
        reweight: Reweight | None = None,
        nuisances: Sequence[str] = (),
    ) -> None:
        if not (isinstance(count, float | int | np.number) and 0 < count < math.inf):
            raise InputError(
                f"the events expected without oscillation must be a positive number, not {count!r}"
            )
        if not (oscillation is None or isinstance(oscillation, Oscillation)):
            raise InputError(
                "the oscillation must be two_flavour(), Oscillation(function, ranges) or None, "
                f"not {oscillation!r:.80}"
            )
        if (reweight is None) != (len(nuisances) == 0):
            raise InputError("reweight and the names of its nuisances must be given together")
        if isinstance(density, HistogramDensity) and reweight:
            raise InputError("a histogram cannot be reweighted: use a learned density")
        self.density: Any = density if hasattr(density, "spectrum") else as_density(density)
        self.count, self.oscillation = float(count), oscillation or NO_OSCILLATION
        self.reweight, self.reweighted = reweight, Parameters(nuisances).names if reweight else ()
        self.nuisances = tuple(dict.fromkeys((*self.reweighted, *self.density.nuisances)))
        if both := [name for name in self.nuisances if name in self.oscillation.ranges]:
            raise InputError(f"{quote_names(both)} cannot be a nuisance: the oscillation has it")
        self._spectrum = self.density.spectrum()
        self.basis = EnergyBasis(self.oscillation, *_reach(*self._spectrum))
        self._total = self.basis.moments(*self._spectrum)

    @property
    def limits(self) -> dict[str, tuple[float, float]]:
        """Each parameter's range. A conditional density is known only where it was simulated."""
        simulated = {name: self.density.simulated_range[name] for name in self.density.nuisances}
        unlimited = dict.fromkeys(self.reweighted, (-math.inf, math.inf))
        return {**self.oscillation.ranges, **unlimited, **simulated}

    def total(self, basis: EnergyBasis) -> Floats:
        """The moments of the whole nominal spectrum (equation 29)."""
        return self.count * (self._total if basis is self.basis else basis.moments(*self._spectrum))


def _reach(energies: Floats, weights: Floats) -> tuple[float, float]:
    tails = [SPECTRUM_TAIL, 1 - SPECTRUM_TAIL]
    lowest, highest = np.quantile(energies, tails, weights=weights, method="inverted_cdf")
    # The margin is for nuisances that move the energy.
    return 0.95 * lowest, 1.05 * highest
