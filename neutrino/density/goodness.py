"""The χ² test of unseen events against the unit Gaussian, in the latent space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.density.event_density import EventDensity
from nfconstraint.neutrino.density.keys import row_keys, totals
from nfconstraint.neutrino.simulation import as_events
from nfconstraint.sampling import checked_count

REACH, MAX_BINS = 3.0, 1000
FALSE_ALARMS, FAIR_SHARE = 0.01, 0.3
MIN_CELLS, MIN_EVENTS = 5, 50

Integers = NDArray[np.intp]


@dataclass(frozen=True)
class GoodnessOfFit:
    chi2: float
    dof: int
    p_value: float
    """Of the test in all the latent coordinates together."""
    marginals: dict[str, float]
    """The p-value of each one alone, which is the more sensitive to a shift or a tail."""
    oversized: bool
    """Whether the events are enough to resolve the noise of those that were fitted."""

    @property
    def passed(self) -> bool:
        """A right density fails at most one time in a hundred."""
        p_values = [self.p_value, *self.marginals.values()]
        return min(p_values) * len(p_values) > FALSE_ALARMS

    def __str__(self) -> str:
        alone = ", ".join(f"{name} {p:.2g}" for name, p in self.marginals.items())
        hint = ". This many events also resolve the training sample's noise: try fewer"
        return (
            f"{'passed' if self.passed else 'FAILED'}: χ² = {self.chi2:.1f} for {self.dof} degrees "
            f"of freedom, p = {self.p_value:.2g} (alone: {alone})"
            + (hint if self.oversized and not self.passed else "")
        )


def goodness_of_fit(density: EventDensity, events: Any, bins: int = 50) -> GoodnessOfFit:
    """Test the density on simulated `events` that it was not trained on.

    Each latent coordinate has `bins` bins from -3 to 3, and the outermost reach to infinity.
    Neighbours are joined until every cell expects enough events.
    """
    events, names = as_events(events), (*density.observables, density.energy)
    if not 4 <= (bins := checked_count(bins, "bins")) <= MAX_BINS:
        raise InputError(f"bins must be from 4 to {MAX_BINS}, not {bins}")
    events = events.select(events.each_weight > 0)
    edges = np.linspace(-REACH, REACH, bins + 1)[1:-1]
    places = np.searchsorted(edges, density.latent(events))
    below = np.r_[0.0, special.ndtr(edges), 1.0]
    origins = np.unique(row_keys(events.array(names)), return_inverse=True)[1]
    least = 1 / _affordable_cells(totals(origins, events.each_weight))

    def test(columns: slice) -> tuple[float, int, float]:
        cells, shares = _join_bins(places[:, columns], below, least)
        chi2 = _chi2(cells, shares, origins, events.each_weight)
        return chi2, len(shares) - 1, float(stats.chi2.sf(chi2, len(shares) - 1))

    marginals = {name: test(slice(i, i + 1))[2] for i, name in enumerate(names)}
    fitted = density.flow.provenance.get("effective_events", np.inf)
    return GoodnessOfFit(*test(slice(None)), marginals, len(events) > FAIR_SHARE * fitted)


def _affordable_cells(weights: Floats) -> float:
    """With `n` events in each of `k` cells, χ² is too large by about `k / n` times the weights'
    skew. That must stay well under its spread, √(2k).
    """
    first, second, third = (np.sum((weights / weights.max(initial=0)) ** n) for n in (1, 2, 3))
    if (effective := first**2 / second if len(weights) else 0.0) < MIN_EVENTS:
        raise InputError(f"too few events for a χ² test: they are worth {effective:.0f}")
    skew = third * first / second**2 - 1
    return max((effective / (4 + 20 * skew)) ** (2 / 3), MIN_CELLS)


def _join_bins(places: Integers, below: Floats, least: float) -> tuple[Integers, Floats]:
    """Each event's cell and each cell's probability, which is `least` or more.

    The whole grid is halved again and again, so that the cells are compact in any dimension and
    do not depend on the events. `below` is the probability below each edge.
    """
    cells = np.empty(len(places), np.intp)
    shares: list[float] = []
    whole = np.repeat([[0], [len(below) - 1]], places.shape[1], axis=1)
    boxes = [(whole, np.arange(len(places)))]
    while boxes:
        box, rows = boxes.pop()
        low, high = below[box]
        share = np.prod(high - low)
        cuts = abs(below[:, None] - (low + high) / 2).argmin(axis=0)
        smaller = np.minimum(below[cuts] - low, high - below[cuts]) / (high - low)
        widths = np.where(share * smaller >= least, high - low, 0.0)
        if not widths.any():
            cells[rows] = len(shares)
            shares.append(share)
            continue
        axis = len(widths) - 1 - widths[::-1].argmax()  # of equals, the energy goes first
        before = places[rows, axis] < cuts[axis]
        for end, chosen in ((1, before), (0, ~before)):
            half = box.copy()
            half[end, axis] = cuts[axis]
            boxes.append((half, rows[chosen]))
    return cells, np.array(shares)


def _chi2(cells: Integers, shares: Floats, origins: Integers, weights: Floats) -> float:
    """Pearson's χ², with each cell counted in units of its own typical weight.

    Copies of one simulated event share an `origin`, and in one cell they count as one.
    """
    pairs, pair = np.unique(origins * len(shares) + cells, return_inverse=True)
    weights, cells = totals(pair, weights / weights.sum()), pairs % len(shares)
    found, squares = (totals(cells, w, len(shares)) for w in (weights, weights**2))
    unit = np.divide(squares, found, out=np.full(len(shares), squares.sum()), where=found > 0)
    # The total is free. Fitting it takes exactly one degree of freedom, whatever the units are.
    total = np.sum(found / unit) / np.sum(shares / unit)
    return float(np.sum((found - total * shares) ** 2 / (shares * unit)))
