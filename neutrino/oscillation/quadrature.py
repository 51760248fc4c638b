"""Each event's integral over the neutrino's energy, refined until it has converged.

The nodes are evenly spaced in the normal score of the energy given the observables, so they follow
each event's own narrow peak. Every second node is a coarser rule, which gives the error for free.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.density import EventDensity
from nfconstraint.neutrino.oscillation.basis import EnergyBasis

REACH = 5.0
COUNTS = (64, 128, 256, 512, 1024, 2048, 4096)
# Of an event's mean probability under the coarser rule. The finer one, which is kept, does better.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 2e-3, 1e-4
# The share of an event's energies that may lie beyond the basis.
MAX_BEYOND = 1e-4
BLOCK_NODES = 2**16


@dataclass(frozen=True, eq=False)
class Integrals:
    basis: EnergyBasis
    moments: Floats
    """(N, terms): the integral of the joint density times each term of the basis."""
    counts: NDArray[np.int64]
    """The nodes that each event needed."""


def rule(count: int) -> tuple[Floats, Floats]:
    """Normal scores, and their weights."""
    scores = np.linspace(-REACH, REACH, count)
    weights = np.exp(-(scores**2) / 2)
    return scores, weights / weights.sum()


def integrate(density: EventDensity, x: Floats, basis: EnergyBasis) -> Integrals:
    """The basis is widened if some event's energies reach beyond it."""
    moments, counts = np.empty((len(x), basis.size)), np.empty(len(x), np.int64)
    pending, lowest, highest = np.arange(len(x)), basis.lowest, basis.highest
    for count in COUNTS:
        scores, weights = rule(count)
        bulk, unsettled = np.searchsorted(np.cumsum(weights), MAX_BEYOND), []
        for rows in np.array_split(pending, len(pending) * count // BLOCK_NODES + 1):
            given = density.given(x[rows])
            energies = given.energies(scores)
            lowest = energies[:, bulk].min(initial=lowest)
            highest = energies[:, -1 - bulk].max(initial=highest)
            even, odd = (
                basis.moments(np.ascontiguousarray(energies[:, half::2]), weights[half::2])
                for half in (0, 1)
            )
            allowed = RELATIVE_TOLERANCE * (even + odd) @ basis.probes + ABSOLUTE_TOLERANCE
            unsettled.append(rows[(abs((even - odd) @ basis.probes) > allowed).any(axis=1)])
            moments[rows], counts[rows] = (even + odd) * np.exp(given.log_marginal)[:, None], count
        if (lowest, highest) != (basis.lowest, basis.highest):
            wider = EnergyBasis(basis.oscillation, 0.95 * lowest, 1.05 * highest)
            return integrate(density, x, wider)
        if not len(pending := np.concatenate(unsettled)):
            return Integrals(basis, moments, counts)
    first = dict(zip(density.observables, x[pending[0]].tolist(), strict=True))
    raise InputError(
        f"the integral over the energy has not converged with {COUNTS[-1]} nodes for "
        f"{len(pending):,} events, such as {first}: the probability turns too quickly there. "
        f"Narrow the ranges, {basis.oscillation.ranges}"
    )
