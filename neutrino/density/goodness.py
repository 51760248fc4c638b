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
from nfconstraint.neutrino.simulation.derived import with_derived
from nfconstraint.neutrino.simulation.events import effective_count
from nfconstraint.sampling import checked_count

REACH, MAX_BINS = 3.0, 1000
FALSE_ALARMS = 0.01
MIN_CELLS, MIN_EVENTS = 5, 50

Integers = NDArray[np.intp]


@dataclass(frozen=True)
class GoodnessOfFit:
    """What `goodness_of_fit` found."""

    chi2: float
    dof: int
    p_value: float
    """Of the test in all the latent coordinates together."""
    marginals: dict[str, float]
    """The p-value of each one alone, which is the more sensitive to a shift or a tail."""
    passed: bool
    """A density as good as its training sample allows fails at most one time in a hundred."""
    within_noise: bool
    """Whether some p is low, but the noise of the training sample could explain it."""

    def __str__(self) -> str:
        alone = ", ".join(f"{name} {p:.2g}" for name, p in self.marginals.items())
        hint = ". The training sample's own noise could explain a p this low"
        hint += "" if self.passed else ": test on no more events than were fitted"
        return (
            f"{'passed' if self.passed else 'FAILED'}: χ² = {self.chi2:.1f} for {self.dof} degrees "
            f"of freedom, p = {self.p_value:.2g} (alone: {alone})"
            + (hint if self.within_noise else "")
        )


def goodness_of_fit(density: EventDensity, events: Any, bins: int = 50) -> GoodnessOfFit:
    """Test the density on simulated `events` that it was not trained on.

    Each latent coordinate has `bins` bins from -3 to 3, and the outermost reach to infinity.
    Neighbours are joined until every cell expects enough events.
    """
    names = (*density.observables, density.energy)
    events = with_derived(as_events(events), names)
    if not 4 <= (bins := checked_count(bins, "bins")) <= MAX_BINS:
        raise InputError(f"bins must be from 4 to {MAX_BINS}, not {bins}")
    events = events.select(events.each_weight > 0)
    edges = np.linspace(-REACH, REACH, bins + 1)[1:-1]
    places = np.searchsorted(edges, density.latent(events))
    below = np.r_[0.0, special.ndtr(edges), 1.0]
    origins = np.unique(row_keys(events.array(names)), return_inverse=True)[1]
    effective, affordable = _events_and_cells(totals(origins, events.each_weight))

    def test(columns: Integers) -> tuple[float, int]:
        cells, shares = _join_bins(columns, below, 1 / affordable)
        return _chi2(cells, shares, origins, events.each_weight), len(shares) - 1

    chi2, dof = np.transpose([test(columns) for columns in (places, *places.T[:, :, None])])
    joint, *alone = stats.chi2.sf(chi2, dof).tolist()
    marginals = dict(zip(names, alone, strict=True))

    def fits(allowance: float) -> bool:
        return bool(stats.chi2.sf(chi2 / (1 + allowance), dof).min() * len(dof) > FALSE_ALARMS)

    # A fit that followed its sample's every fluctuation would add this share to each χ². The flow
    # is smoother than that, and without the limit a large enough test would pass anything.
    noise = effective / density.flow.provenance.get("effective_events", np.inf)
    passed, within_noise = fits(min(noise, 1)), fits(noise) and not fits(0)
    return GoodnessOfFit(float(chi2[0]), int(dof[0]), joint, marginals, passed, within_noise)


def _events_and_cells(weights: Floats) -> tuple[float, float]:
    """The effective number of events, and the most cells that they can fill.

    With `n` events in each of `k` cells, χ² is too large by about `k / n` times the weights'
    skew. That must stay well under its spread, √(2k).
    """
    if (effective := effective_count(weights)) < MIN_EVENTS:
        raise InputError(f"too few events for a χ² test: they are worth {effective:.0f}")
    skew = np.sum((weights / weights.sum()) ** 3) * effective**2 - 1
    return effective, max((effective / (4 + 20 * skew)) ** (2 / 3), MIN_CELLS)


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
