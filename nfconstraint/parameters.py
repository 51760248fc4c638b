"""Parameter names and ranges."""

import difflib
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.layers.base import MAX_PARAMETERS

MAX_NAME_LENGTH = 1_000


def quote_names(names: Iterable[str], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def suggestion(name: str, known: Collection[str]) -> str:
    """A clause that offers the known name nearest to a mistyped one, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""


def as_floats(values: ArrayLike, what: str) -> Floats:
    """User input as a float64 array with no NaN."""
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise InputError(f"{what} has masked values")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("got complex numbers")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be an array of real numbers: {error}") from None
    if np.isnan(array).any():
        place = f" at index {np.argwhere(np.isnan(array))[0].tolist()}" if array.ndim else ""
        raise InputError(f"NaN in {what}{place}")
    return array


def _listed(names: Iterable[str]) -> list[str]:
    if not isinstance(names, Iterable):
        raise InputError(f"expected a list of parameter names, not {names!r:.80}")
    return [names] if isinstance(names, str) else list(names)


def _checked_names(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        raise InputError(f"names must be a list of names, not the single string {names!r}")
    if isinstance(names, set | frozenset):
        raise InputError("names must be a list: a set has no order")
    given = tuple(_listed(names))
    if not 1 <= len(given) <= MAX_PARAMETERS:
        raise InputError(f"a model has 1 to {MAX_PARAMETERS} parameters, not {len(given)}")
    for name in given:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise InputError(
                f"a parameter name must be 1 to {MAX_NAME_LENGTH} printable characters, "
                f"not {name!r:.80}"
            )
    if repeated := [name for name, count in Counter(given).items() if count > 1]:
        raise InputError(f"duplicate parameter names: {quote_names(map(str, repeated))}")
    return tuple(map(str, given))


class Parameters:
    """Names in the user's order, with their bounds. A periodic one's bounds span one period."""

    def __init__(
        self,
        names: Iterable[str],
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        periodic: Iterable[str] = (),
    ) -> None:
        self.names = _checked_names(names)
        self._position = {name: i for i, name in enumerate(self.names)}
        self.lower = self._bounds(lower, -np.inf, "lower")
        self.upper = self._bounds(upper, np.inf, "upper")
        if (empty := self.lower >= self.upper).any():
            raise InputError(f"the lower bound is not below the upper for {self.quote(empty)}")
        self.is_periodic = np.isin(np.arange(len(self)), self.positions(periodic))
        self.is_periodic.flags.writeable = False
        with np.errstate(over="ignore"):  # C++ programs give ±DBL_MAX for no bound
            self.period = frozen(np.where(self.is_periodic, self.upper - self.lower, 0))
        if (endless := np.isinf(self.period)).any():
            raise InputError(f"periodic parameters need both bounds: {self.quote(endless)}")

    def _bounds(self, given: Any, missing: float, side: str) -> Floats:
        """One bound for each name, from a number, a list, or a mapping by name."""
        if hasattr(given, "keys"):
            self.positions(given.keys())
            given = [given.get(name) for name in self.names]
        values = np.array(given, dtype=object)
        if values.shape not in ((), (len(self),)):
            raise InputError(f"{side} has shape {values.shape}, but there are {len(self)} names")
        listed = [missing if v is None else v for v in np.broadcast_to(values, len(self))]
        return frozen(as_floats(listed, side))

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameters, (self.names, self.lower, self.upper, self.periodic)

    @property
    def periodic(self) -> tuple[str, ...]:
        return tuple(self.names[i] for i in np.flatnonzero(self.is_periodic))

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """The bounds that a point must respect. A periodic parameter has none."""
        return (
            np.where(self.is_periodic, -np.inf, self.lower),
            np.where(self.is_periodic, np.inf, self.upper),
        )

    def quote(self, chosen: NDArray[np.bool_]) -> str:
        return quote_names(self.names[i] for i in np.flatnonzero(chosen))

    def positions(self, names: Iterable[str]) -> list[int]:
        """Where each name stands. A single string is one name."""
        wanted = _listed(names)
        for name in wanted:
            if name not in self._position:
                raise InputError(f"unknown parameter {name!r}{suggestion(name, self.names)}")
        return [self._position[name] for name in wanted]

    def subset(self, positions: Sequence[int]) -> "Parameters":
        names = [self.names[i] for i in positions]
        periodic = [self.names[i] for i in positions if self.is_periodic[i]]
        return Parameters(names, self.lower[list(positions)], self.upper[list(positions)], periodic)

    def contains(self, points: Floats) -> NDArray[np.bool_]:
        """Whether each point is finite and within the limits, the limits themselves included."""
        # Only comparisons, so that JAX can trace it.
        lower, upper = np.clip(self.limits, -sys.float_info.max, sys.float_info.max)
        return ((points >= lower) & (points <= upper)).all(axis=-1)

    def wrap(self, points: Floats) -> Floats:
        """`points` with every periodic parameter brought into its range."""
        wrapped, angles = np.array(points), self.is_periodic
        lower, upper = self.lower[angles], self.upper[angles]
        wrapped[..., angles] = lower + (wrapped[..., angles] - lower) % (upper - lower)
        return wrapped

    def separation(self, origin: Floats, points: Floats) -> Floats:
        """`points - origin`, going the short way round in each periodic parameter."""
        way, period = points - origin, (self.upper - self.lower)[self.is_periodic]
        way[..., self.is_periodic] -= period * np.round(way[..., self.is_periodic] / period)
        return way

    def unwrapped(self, centre: Floats, points: Floats) -> Floats:
        """`points` with each angle within half a period of `centre`."""
        if not self.periodic:
            return points
        turns = np.round((points - centre) / np.where(self.is_periodic, self.period, np.inf))
        return points - turns * self.period

    def as_points(self, given: Any, what: str = "the points") -> Floats:
        """An array of shape (D,) or (N, D), from an array or from anything indexed by name."""
        if hasattr(given, "to_dict") and not hasattr(given, "keys"):
            given = given.to_dict()  # Minuit's values, whose order need not be ours
        labels = given.keys() if hasattr(given, "keys") else None
        labels = getattr(getattr(given, "dtype", None), "names", None) or labels
        if labels is not None:
            given = self._stack_by_name(given, set(labels), what)
        points = as_floats(given, what)
        if points.ndim not in (1, 2) or points.shape[-1] != len(self):
            raise InputError(
                f"{what} must have shape ({len(self)},) or (N, {len(self)}), not {points.shape}"
            )
        return points

    def _stack_by_name(self, given: Any, labels: set[str], what: str) -> Floats:
        if missing := [name for name in self.names if name not in labels]:
            hint = suggestion(missing[0], [str(label) for label in labels - set(self.names)])
            hint = hint.replace("did you mean", "is it misspelt as")
            raise InputError(f"no value in {what} for {quote_names(missing)}{hint}")
        columns = [as_floats(given[name], f"{name!r}") for name in self.names]
        if len(shapes := {column.shape for column in columns} - {()}) > 1:
            raise InputError(f"the columns of {what} differ in shape: {sorted(shapes)}")
        return np.stack(np.broadcast_arrays(*columns), axis=-1)
