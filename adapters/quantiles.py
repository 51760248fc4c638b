"""Quantiles of many streams at once, without keeping the streams."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from nfconstraint.arrays import Floats

BUFFER = 4096
TAIL = 512
MARKERS = 512
TAIL_MARKER_RATIO = 1.1


class Quantiles:
    """Exact up to `BUFFER` values of each stream, and for the `TAIL` most extreme at either end.

    Between the tails, a few hundred values serve as markers, whose ranks among all values are
    counted exactly. A quantile is interpolated between the two that bracket it, so errors do not
    build up along the stream. The values must come in random order, as throws do.
    """

    def __init__(self, streams: int) -> None:
        self._buffer, self._filled = np.empty((streams, BUFFER)), 0
        self._count = self._count_when_marked = 0
        self._lowest = self._highest = self._markers = np.empty((streams, 0))
        # A value that repeats holds a range of ranks, so both of its ends are counted.
        self._first_ranks, self._last_ranks = np.empty((2, streams, 0), int)

    def add(self, rows: Floats) -> None:
        """Take values with shape (N, streams)."""
        while len(rows):
            if self._filled == BUFFER:
                self._absorb()
            used, rows = np.split(rows, [BUFFER - self._filled])
            self._buffer[:, self._filled : self._filled + len(used)] = used.T
            self._filled += len(used)

    def at(self, levels: Floats) -> Floats:
        """Shape (levels, streams), with the convention of `numpy.quantile`."""
        if not self._count:
            return np.quantile(self._buffer[:, : self._filled], levels, axis=1)
        if self._filled:
            self._absorb()
        wanted = levels * (self._count - 1)
        return np.column_stack([self._at_ranks(i, wanted) for i in range(len(self._buffer))])

    def _absorb(self) -> None:
        batch = self._buffer[:, : self._filled]
        batch.sort(axis=1)
        if not self._count:
            # Evenly spaced in σ, so that they are dense where the values are sparse.
            places = np.unique((BUFFER * ndtr(np.linspace(-4, 4, MARKERS))).astype(int))
            self._mark(batch[:, places], 0, -1)
        elif self._count > TAIL_MARKER_RATIO * self._count_when_marked:
            # The exact tails retreat as values come in, and leave markers behind them.
            ends = np.column_stack([self._lowest[:, -1], self._highest[:, 0]])
            ranks = [TAIL - 1, self._count - TAIL]
            self._mark(ends, ranks, ranks)
        for i, values in enumerate(batch):
            self._first_ranks[i] += values.searchsorted(self._markers[i], "left")
            self._last_ranks[i] += values.searchsorted(self._markers[i], "right")
        self._lowest = np.sort(np.hstack([self._lowest, batch[:, :TAIL]]))[:, :TAIL]
        self._highest = np.sort(np.hstack([self._highest, batch[:, -TAIL:]]))[:, -TAIL:]
        self._count, self._filled = self._count + self._filled, 0

    def _mark(self, values: Floats, first: ArrayLike, last: ArrayLike) -> None:
        """Add markers, with their ranks among the values absorbed so far."""
        self._markers = np.hstack([self._markers, values])
        self._first_ranks = np.hstack([self._first_ranks, np.broadcast_to(first, values.shape)])
        self._last_ranks = np.hstack([self._last_ranks, np.broadcast_to(last, values.shape)])
        self._count_when_marked = self._count

    def _at_ranks(self, i: int, wanted: Floats) -> Floats:
        tail, markers = np.arange(TAIL), self._markers[i]
        known = [tail, self._first_ranks[i], self._last_ranks[i], self._count - TAIL + tail]
        ranks, kept = np.unique(np.concatenate(known), return_index=True)
        values = np.concatenate([self._lowest[i], markers, markers, self._highest[i]])[kept]

        def sigmas(rank: ArrayLike) -> Floats:
            # Against these the values lie more nearly on a line than against their ranks.
            return ndtri(np.add(rank, 0.5) / self._count)

        neighbours = np.array([np.floor(wanted), np.ceil(wanted)])
        before, after = np.interp(sigmas(neighbours), sigmas(ranks), values)
        return before + (after - before) * (wanted % 1)
