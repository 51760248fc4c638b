"""Samples as the readers give them and as `fit_samples` takes them: a description and a stream."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters, as_floats
from nfconstraint.sampling import checked_count

NUMBERS_IN_A_PIECE = 2_000_000


def rows_in_a_piece(columns: int) -> int:
    return max(1, NUMBERS_IN_A_PIECE // max(1, columns))


class Values(Enum):
    """What is known about a chain's log-likelihood column. Each value describes it to the user."""

    ABSENT = "none"
    LOG_LIKELIHOOD = "converted to ln L"
    UNKNOWN_CONVENTION = "sign and factor unknown"
    WITH_JACOBIAN = "includes the sampler's Jacobian, so it is not the density of these values"


class Piece(NamedTuple):
    """Consecutive rows in float64. They may be views of the user's arrays: do not write to them."""

    points: Floats
    weights: Floats
    log_likelihood: Floats | None


@dataclass(frozen=True)
class Run:
    """One Markov chain, walker or table, in the order in which it was drawn."""

    label: str
    rows: int
    read: Callable[[], Iterable[Piece]]
    burn_in: int | None = None
    """The leading rows that the file calls burn-in, if it says. The stream includes them."""

    def with_burn_in(self, burn_in: float | None) -> "Run":
        """With the user's burn-in, a fraction or a number of rows, in place of the file's."""
        if burn_in is None:
            return self
        if isinstance(burn_in, Real) and 0 < burn_in < 1:
            rows = round(burn_in * self.rows)
        else:
            rows = checked_count(burn_in, "the burn-in, unless it is a fraction below 1,")
        if rows >= self.rows:
            raise InputError(
                f"a burn-in of {rows:,} leaves none of the {self.rows:,} rows of {self.label}"
            )
        return replace(self, burn_in=rows)


@dataclass(frozen=True)
class Chain:
    """Runs over the same parameters. The bounds are those that the file or the user states."""

    parameters: Parameters
    runs: tuple[Run, ...]
    values: Values = Values.ABSENT
    notes: tuple[str, ...] = ()
    """Sentences for the user: what was left out and why, and which columns have a role."""
    dropped: tuple[str, ...] = ()
    """Columns that the user left out. If they were sampled, the values depend on them."""
    source: str = "samples"

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters.names

    @property
    def rows(self) -> int:
        return sum(run.rows for run in self.runs)

    def pieces(self, run: Run) -> Iterator[Piece]:
        """Read a run from its start: finite points and values, and finite weights of 0 or more."""
        first = 0
        for piece in run.read():
            self._check(piece, run.label, first)
            first += len(piece.points)
            if len(piece.points):
                yield piece
        if first != run.rows:
            raise InputError(f"{run.label} had {run.rows:,} rows and now has {first:,}: copy it")

    def _check(self, piece: Piece, label: str, first: int) -> None:
        points, weights, values = piece
        if not np.isfinite(points).all():
            row, column = np.argwhere(~np.isfinite(points))[0]
            fault = f"{self.names[column]!r} is {points[row, column]}"
        elif (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            row = bad.argmax()
            fault = f"the weight is {weights[row]:g}; weights must be finite and not negative"
        elif values is not None and (bad := ~np.isfinite(values) & (weights > 0)).any():
            row = bad.argmax()
            fault = f"the log-likelihood is {values[row]}"
        else:
            return
        raise InputError(f"{label}, sample {first + row + 1:,}: {fault}")

    @classmethod
    def from_arrays(
        cls,
        points: Any,
        names: Iterable[str] | None,
        weights: ArrayLike | None = None,
        log_likelihood: ArrayLike | None = None,
        lower: Any = None,
        upper: Any = None,
        periodic: Iterable[str] = (),
    ) -> "Chain":
        """`points` is (steps, D), (chains, steps, D) or a table indexed by name."""
        if isinstance(points, str | os.PathLike):
            raise InputError(f"expected samples, not {points!r:.80}: read_chain opens a file")
        if names is None and not hasattr(points, "keys"):
            raise InputError("give names=, one for each column of the points")
        parameters = Parameters(points.keys() if names is None else names, lower, upper, periodic)
        by_name = hasattr(points, "keys") or getattr(getattr(points, "dtype", 0), "names", None)
        array = parameters.as_points(points) if by_name else as_floats(points, "the points")
        if array.ndim == 1 and len(parameters) == 1:
            array = array[:, None]
        if array.ndim not in (2, 3) or array.shape[-1] != len(parameters):
            raise InputError(
                f"the points must have shape (steps, {len(parameters)}) or "
                f"(chains, steps, {len(parameters)}), not {array.shape}"
            )
        if not array.size:
            raise InputError("there are no points")
        if array.ndim == 3 and _steps_come_first(array):
            raise InputError(
                f"the points of shape {array.shape} follow one another along the first axis, as "
                "emcee's do, but must be (chains, steps, D): use swapaxes(0, 1) on them, and on "
                "their weights and values"
            )
        shape = array.shape[:-1]
        counts = _per_point(np.ones(shape) if weights is None else weights, shape, "weights")
        values = None
        if log_likelihood is not None:
            values = _per_point(log_likelihood, shape, "log_likelihood")
        stack = array if array.ndim == 3 else array[None]
        runs = tuple(
            Run(
                f"chain {i + 1}" if len(stack) > 1 else "the points",
                len(rows),
                partial(_cut, Piece(rows, counts[i], None if values is None else values[i])),
            )
            for i, rows in enumerate(stack)
        )
        return cls(parameters, runs, Values.ABSENT if values is None else Values.LOG_LIKELIHOOD)


def _steps_come_first(array: Floats) -> bool:
    """Neighbouring steps are more alike than distant ones, while chains come in no order."""
    if not len(array) > array.shape[1] > 1:
        return False
    some = array[-1000:, :100, :8]
    with np.errstate(all="ignore"):  # infinities are refused later, with their row
        near, far = (abs(some[lag:] - some[:-lag]).mean(axis=(0, 1)) for lag in (1, len(some) // 2))
    return 2 * int((near < 0.8 * far).sum()) > some.shape[2] and some[:, :, 0].size > 500


def _per_point(given: ArrayLike, shape: tuple[int, ...], what: str) -> Floats:
    array = as_floats(given, what)
    if array.shape != shape:
        raise InputError(f"{what} must have one value for each point, {shape}, not {array.shape}")
    return np.atleast_2d(array)


def _cut(whole: Piece) -> Iterator[Piece]:
    points, weights, values = whole
    size = rows_in_a_piece(points.shape[1])
    for start in range(0, len(points), size):
        rows = slice(start, start + size)
        yield Piece(points[rows], weights[rows], None if values is None else values[rows])
