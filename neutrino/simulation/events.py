"""A table of events."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint import sampling
from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError
from nfconstraint.neutrino.simulation.columns import check_values, refuse
from nfconstraint.neutrino.simulation.expression import Expression
from nfconstraint.parameters import quote_names, suggestion

WEIGHT = "weight"


class Events:
    """Named columns of one length, in GeV and radians, with weights or without.

    `columns` is a mapping, a DataFrame or a structured array. One called "weight" is the weights.
    """

    def __init__(
        self, columns: Any, weights: ArrayLike | None = None, notes: Iterable[str] = ()
    ) -> None:
        given = named_arrays(columns)
        for name in _weight_columns(given):
            if weights is not None:
                raise InputError(f"the weights are given twice, once as the column {name!r}")
            weights = given.pop(name)
        if not given:
            raise InputError("events need at least one column")
        self._columns = _checked(given)
        self.weights: Floats | None = _checked_weights(weights, len(self))
        self.notes = tuple(notes)
        """What the reader did that the user should know."""

    def _made_of(self, columns: dict[str, Any], weights: Floats | None) -> "Events":
        """From values that are checked already: a selection's median says nothing of units."""
        events = object.__new__(Events)
        events._columns, events.weights, events.notes = columns, weights, self.notes
        return events

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._columns)

    @property
    def each_weight(self) -> Floats:
        """The weights, which are 1 for unweighted events."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def total(self) -> float:
        """The sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise InputError("events[...] takes the name of a column: pick events with select")
        if name not in self._columns:
            raise missing([name], self._columns)
        return self._columns[name]

    def __repr__(self) -> str:
        kind = "" if self.weights is None else " weighted"
        return f"<{len(self):,}{kind} events: {quote_names(self.names)}>"

    def array(self, names: Iterable[str]) -> Floats:
        """These columns side by side."""
        return np.stack(list(self.only(names)._columns.values()), axis=1, dtype=float)

    def only(self, names: Iterable[str]) -> "Events":
        names = as_names(names)
        if absent := [name for name in names if name not in self]:
            raise missing(absent, self._columns)
        return self._made_of({name: self[name] for name in names}, self.weights)

    def with_columns(self, **columns: ArrayLike) -> "Events":
        """A copy with columns added or replaced."""
        if _weight_columns(columns):
            raise InputError("set the weights with with_weights")
        return self._made_of(self._columns | _checked(columns, len(self)), self.weights)

    def with_weights(self, weights: ArrayLike | None) -> "Events":
        """A copy with these weights in place of any that it has."""
        return self._made_of(self._columns, _checked_weights(weights, len(self)))

    def select(self, which: str | slice | ArrayLike) -> "Events":
        """The events that a mask, positions, a slice or text such as "p_mu < 2" picks."""
        if isinstance(which, str):
            which = Expression(which).mask(self.__getitem__)
        rows: Any = which if isinstance(which, slice) else np.atleast_1d(which)
        if not np.size(rows):  # NumPy takes an empty list for floats
            rows = slice(0)
        if np.ndim(rows) > 1:
            raise InputError(f"a selection has one axis, not the shape {rows.shape}")
        try:
            columns = {name: _locked(values[rows]) for name, values in self._columns.items()}
        except IndexError as error:
            raise InputError(f"cannot select from {len(self):,} events: {error}") from None
        return self._made_of(columns, None if self.weights is None else _locked(self.weights[rows]))

    def split(self, first: float, seed: sampling.Seed = None) -> tuple["Events", "Events"]:
        """Two random parts. `first` is the first one's share, or as an int its length."""
        count = first if isinstance(first, Integral) else first * len(self)
        if not 0 <= count <= len(self):
            raise InputError(f"cannot split {first} off {len(self):,} events")
        chosen = sampling.generator(seed).permutation(len(self)) < round(count)
        return self.select(chosen), self.select(~chosen)


def concatenate(parts: Iterable[Events]) -> Events:
    """One table after another. They must have the same columns."""
    parts = list(parts)
    if not parts:
        raise InputError("there are no tables of events to concatenate")
    for part in parts:
        if odd := sorted(set(part.names) ^ set(parts[0].names)):
            raise InputError(f"only some of the tables have {quote_names(odd)}")
    weights = None
    if any(part.weights is not None for part in parts):
        weights = _locked(np.concatenate([part.each_weight for part in parts]))
    columns = {
        name: _locked(np.concatenate([part[name] for part in parts])) for name in parts[0].names
    }
    joined = parts[0]._made_of(columns, weights)
    joined.notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return joined


def named_arrays(table: Any) -> dict[str, Any]:
    """The columns of a mapping, a DataFrame, or a structured or awkward array."""
    if isinstance(table, np.ndarray):
        names = table.dtype.names
    elif hasattr(table, "keys"):
        names = table.keys()
    else:
        kinds = ("column_names", "fields", "columns")
        names = next((getattr(table, kind) for kind in kinds if hasattr(table, kind)), None)
    if names is None:
        raise InputError(
            "events must have named columns, as a dict, a DataFrame or a structured array has, "
            f"but this is a plain {type(table).__name__}"
        )
    return {str(name): table[name] for name in names}


def as_names(names: Iterable[str]) -> list[str]:
    """A single string is one name."""
    listed = [names] if isinstance(names, str) else list(names)
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"name one or more columns, each once, not {listed}")
    return listed


def missing(names: list[str], known: Collection[str], advice: str = "") -> InputError:
    """The error for absent columns. `advice` is given if no known name is similar."""
    return InputError(
        f"there is no column {quote_names(names)}; the events have {quote_names(known, 30)}"
        + (suggestion(names[0], known) or advice)
    )


def numbers(values: Any, name: str) -> Any:
    """One column as a new array: whole numbers and flags keep their type."""
    try:
        array = np.array(values)
    except ValueError:  # rows of different lengths
        array = np.empty((0, 0))
    if array.ndim != 1 or array.dtype.kind not in "biuf" or np.ma.is_masked(values):
        raise InputError(f"{name!r} must hold one real number for each event")
    return array.astype(float, copy=False) if array.dtype.kind == "f" else array


def effective_count(weights: Floats) -> float:
    """The number of unweighted events that would have the same statistical error."""
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()  # cross sections in cm² are tiny
    return float(scaled.sum() ** 2 / np.sum(scaled**2))


def _weight_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower() in (WEIGHT, WEIGHT + "s")]


def _checked(given: Mapping[str, Any], length: int | None = None) -> dict[str, Any]:
    columns = {name: _locked(numbers(values, name)) for name, values in given.items()}
    for name, values in columns.items():
        length = len(values) if length is None else length
        if len(values) != length:
            raise InputError(f"{name!r} has {len(values):,} values for {length:,} events")
    check_values(columns)
    return columns


def _checked_weights(weights: ArrayLike | None, length: int) -> Floats | None:
    if weights is None:
        return None
    values = _checked({WEIGHT: weights}, length)[WEIGHT].astype(float, copy=False)
    refuse(values < 0, values, "a weight cannot be negative")
    return _locked(values)


def _locked(array: Any) -> Any:
    array.flags.writeable = False
    return array
