"""Expected events in each bin, as a function of the systematic parameters."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.neutrino.near.event_sums import SortedEvents, derivative_loop, rate_loop
from nfconstraint.neutrino.near.polynomial import Polynomial
from nfconstraint.neutrino.near.systematics import Systematics
from nfconstraint.neutrino.simulation import Events
from nfconstraint.sampling import checked_count

# Points that go through the events together.
BLOCK = 128


class Histogram:
    """The sum in each bin of `systematics.weights(events, x, detector)`, exact to rounding.

    Args:
        bins: Each event's bin, from 0 to below `count`, or -1 to leave the event out.
    """

    def __init__(
        self,
        systematics: Systematics,
        events: Events,
        bins: ArrayLike,
        count: int,
        detector: str = "nd280",
    ) -> None:
        self.systematics, count = systematics, checked_count(count, "count", least=1)
        index = _checked_bins(bins, len(events), count)
        order = np.argsort(index, kind="stable")[np.count_nonzero(index < 0) :]
        events, index = events.select(order), index[order]
        slopes = [dial.slope(events[dial.column]) for dial in systematics.dials]
        self._events = SortedEvents(
            np.searchsorted(index, np.arange(count + 1)).astype(np.uint64),
            np.array(events.each_weight),
            systematics.flux.index(events, detector).astype(np.uint16),
            np.reshape(slopes, (len(slopes), len(events))),
        )
        self._powers = np.array([dial.power for dial in systematics.dials])
        self._alphas = np.array([dial.alpha for dial in systematics.dials])
        self.nominal = frozen(np.bincount(index, events.each_weight, count))
        self.variance = frozen(np.bincount(index, events.each_weight**2, count))
        """Of `nominal`, from the finite number of events."""

    def rates(self, x: Any) -> Floats:
        """Of shape (bins,) for one point, and (N, bins) for N."""
        points = self.systematics.parameters.as_points(x)
        rows = np.atleast_2d(points)
        rates = np.empty((len(rows), len(self.nominal)))
        for start in range(0, len(rows), BLOCK):
            rates[start : start + BLOCK] = self._block_rates(rows[start : start + BLOCK])
        return rates if points.ndim == 2 else rates[0]

    def jacobian(self, x: Any) -> tuple[Floats, Floats]:
        """The rates, and their derivatives by the parameters along a further, last axis."""
        points = self.systematics.parameters.as_points(x)
        rows, first_dial = np.atleast_2d(points), len(self.systematics.flux.names)
        flux, responses = self._split(rows)
        derivatives = derivative_loop(len(self._powers))(self._events, flux, responses)
        derivatives[..., first_dial:] *= self._powers * rows[:, None, first_dial:] ** (
            self._powers - 1
        )
        # A rate is linear in the flux values.
        rates = (derivatives[..., :first_dial] @ flux[..., None])[..., 0]
        return (rates, derivatives) if points.ndim == 2 else (rates[0], derivatives[0])

    def _block_rates(self, rows: Floats) -> Floats:
        flux, responses = self._split(rows)
        if self._polynomial and (abs(responses * self._alphas) <= 1).all():
            return self._polynomial.rates(flux, responses)
        return rate_loop(len(self._powers))(self._events, flux, responses)

    def _split(self, rows: Floats) -> tuple[Floats, Floats]:
        flux, dials = np.split(rows, [len(self.systematics.flux.names)], axis=1)
        # One layout, since the loops are compiled again for each.
        return np.array(flux, order="C"), np.array(dials**self._powers - 1, order="C")

    @cached_property
    def _polynomial(self) -> Polynomial | None:
        return Polynomial(self._events) if Polynomial.pays_for(self._events) else None


def _checked_bins(bins: ArrayLike, events: int, count: int) -> np.ndarray:
    index = np.asarray(bins)
    if index.shape != (events,) or index.dtype.kind not in "iu":
        raise InputError(
            f"bins must hold one integer for each of the {events:,} events, "
            f"not {index.dtype} of shape {index.shape}"
        )
    if (outside := (index < -1) | (index >= count)).any():
        raise InputError(f"bins go from -1 to {count - 1}, but one is {index[outside][0]}")
    return index.astype(np.intp)
