"""A chain's distinct rows in memory, thinned if there are too many."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.training.chain import Chain

MAX_ROWS, MAX_NUMBERS = 250_000, 36_000_000
GOLDEN = (5**0.5 - 1) / 2
# The lightest rows are dropped while they hold less than this share of the weight between them.
NEGLIGIBLE = 1e-7

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Samples:
    """Distinct rows with positive weights, run after run, each run in the order it was drawn."""

    points: Floats
    weights: Floats
    values: Floats
    """The log-likelihood column as it was given, or zeros."""
    run: Integers
    row: Integers
    """Where in its run each row stood."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "Samples":
        return Samples(*(column[rows] for column in vars(self).values()))

    def runs(self) -> Iterator["Samples"]:
        starts = np.flatnonzero(np.diff(self.run, prepend=-1))
        return (self[a:b] for a, b in zip(starts, [*starts[1:], len(self)], strict=True))

    def spread(self, count: int) -> "Samples":
        """At most `count` rows from all along the chain."""
        return self[:: -(-len(self) // count)]

    def mean(self, series: Floats) -> Any:
        return self.weights @ series / self.weights.sum()

    @property
    def worth(self) -> float:
        """The effective sample size that the weights alone allow."""
        return float(self.weights.sum() ** 2 / np.sum(self.weights**2))

    @property
    def progress(self) -> Floats:
        """The share of the weight that comes before each row."""
        return (np.cumsum(self.weights) - self.weights) / self.weights.sum()


def gather(chain: Chain, skipped: list[int]) -> tuple[Samples, float]:
    """The rows after the `skipped` ones of each run, and the share of those that fitted in."""
    size = len(chain.names)
    capacity = min(chain.rows, MAX_ROWS, max(MAX_NUMBERS // size, 8 * size))
    kept = Samples(
        np.empty((capacity, size)), *np.empty((2, capacity)), *np.empty((2, capacity), np.int64)
    )
    filled, share = 0, 1.0
    for piece in _distinct_pieces(chain, skipped):
        while filled + np.count_nonzero(_is_kept(piece, share)) > capacity:
            share *= 0.9
            filled = _write(kept, 0, kept[:filled][_is_kept(kept[:filled], share)])
        filled = _write(kept, filled, piece[_is_kept(piece, share)])
    if not filled:
        raise InputError("no row with a positive weight is left after the burn-in")
    kept = kept[:filled]
    return _weighty(_merged(replace(kept, weights=kept.weights / kept.weights.max()))), share


def _is_kept(samples: Samples, share: float) -> NDArray[np.bool_]:
    """Multiples of the golden ratio pick rows evenly, and a smaller share from among a larger."""
    return (samples.row + samples.run + 1) * GOLDEN % 1 < share


def _write(target: Samples, start: int, rows: Samples) -> int:
    for name, column in vars(rows).items():
        getattr(target, name)[start : start + len(rows)] = column
    return start + len(rows)


def _distinct_pieces(chain: Chain, skipped: list[int]) -> Iterator[Samples]:
    """A rejected step repeats a row, which here adds to that row's weight instead."""
    for index, (run, skip) in enumerate(zip(chain.runs, skipped, strict=True)):
        first = 0
        for points, weights, values in chain.pieces(run):
            row = first + np.arange(len(points))
            first += len(points)
            values = np.zeros(len(row)) if values is None else values
            piece = Samples(points, weights, values, np.full(len(row), index), row)
            if len(piece := piece[(row >= skip) & (weights > 0)]):
                moved = (piece.points[1:] != piece.points[:-1]).any(axis=1)
                starts = np.flatnonzero(np.r_[True, moved])
                yield replace(piece[starts], weights=np.add.reduceat(piece.weights, starts))


def _merged(samples: Samples) -> Samples:
    """Join copies that lie apart, as after resampling, so that none is both fitted and held out."""
    # A random copy stands for all. The first would gather the heavy rows at the chain's start.
    order = np.random.default_rng(0).permutation(len(samples))
    keys = np.array([hash(point.tobytes()) for point in samples.points])
    _, first, group = np.unique(keys[order], return_index=True, return_inverse=True)
    weights = np.zeros(len(samples))
    weights[order[first]] = np.bincount(group, samples.weights[order])
    return replace(samples, weights=weights)


def _weighty(samples: Samples) -> Samples:
    ascending = np.sort(samples.weights)
    least = ascending[np.searchsorted(np.cumsum(ascending), NEGLIGIBLE * ascending.sum())]
    return samples if least == ascending[0] else samples[samples.weights >= least]
