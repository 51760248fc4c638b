"""What a reader makes of one file, before the user's choices are applied."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nfconstraint.arrays import Floats
from nfconstraint.errors import InputError, NFConstraintError
from nfconstraint.parameters import quote_names
from nfconstraint.training.chain import Values

MAX_COLUMNS = 100_000

Read = Callable[[Sequence[int]], Iterable[Floats]]
"""From the positions of columns to their values, in pieces of consecutive rows."""


@dataclass(frozen=True)
class Stream:
    label: str
    rows: int
    read: Read
    burn_in: int | None = None


@dataclass(kw_only=True)
class Contents:
    """A file's named columns, and what it says about each."""

    path: Path
    format: str
    columns: list[str]
    unused: dict[str, str] = field(default_factory=dict)
    """Columns that are parameters only if the user picks them, each with the reason."""
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    periodic: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise InputError(f"{self.path} has more than one column named {quote_names(repeated)}")

    def set_aside(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self.unused.setdefault(name, reason)

    def limit(self, names: Sequence[str], lower: Floats | None, upper: Floats | None) -> None:
        """Each side has a bound for each of `names`, or one for all."""
        ends = [np.nan if side is None else side for side in (lower, upper)]
        if any(np.shape(side) not in ((), (len(names),)) for side in ends):
            raise InputError(f"{self.path} does not have one bound for each of {len(names)} names")
        lowers, uppers = (np.broadcast_to(side, len(names)) for side in ends)
        self.bounds = dict(zip(names, map(span, lowers, uppers), strict=True))


@dataclass(kw_only=True)
class Table(Contents):
    """Samples."""

    streams: list[Stream]
    weight: str | None = None
    log_weight: str | None = None
    chain: str | None = None
    """The column that tells which chain each row belongs to."""
    value: str | None = None
    factor: float = 1.0
    """What turns the column `value` into ln L."""
    values: Values = Values.LOG_LIKELIHOOD
    adjust: Callable[[Floats, Floats], tuple[Floats, Floats]] | None = None
    """The format's own correction to the weights and to ln L."""


@dataclass(kw_only=True)
class Matrix(Contents):
    """A covariance."""

    covariance: Floats
    central: Floats | None
    name: str = ""
    """What the matrix is called inside its file."""
    central_source: str | None = None
    """The vector that the user chose for `central`."""
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        size, shape = len(self.columns), self.covariance.shape
        if shape != (size, size):
            raise InputError(f"{self.path} has {size} names but a matrix of shape {shape}")
        if self.central is not None and self.central.shape != (size,):
            raise InputError(f"{self.path} has {size} names but {self.central.size} central values")

    def scale(self, errors: Floats) -> None:
        """Errors beside a matrix either scale its correlations or repeat its diagonal."""
        diagonal = np.diag(self.covariance)
        if np.allclose(diagonal, 1):
            self.covariance = self.covariance * np.outer(errors, errors)
            self.notes.append("The matrix holds correlations, and is scaled by the errors.")
        elif not np.allclose(diagonal, errors**2, rtol=0.1, atol=0):
            raise InputError(f"{self.path}: the errors disagree with the diagonal of the matrix")


def span(lower: float, upper: float) -> tuple[float, float]:
    """Bounds from a file, where NaN means none."""
    return -np.inf if np.isnan(lower) else float(lower), np.inf if np.isnan(upper) else float(upper)


def given_names(names: Sequence[str] | None, count: int, path: Path, stem: str = "x") -> list[str]:
    """For columns that the file leaves unnamed: the user's names, or else numbered ones."""
    check_width(count, path)
    if names is None:
        return [f"{stem}_{i}" for i in range(count)]
    if len(names) != count:
        raise InputError(f"{len(names)} names were given, but {path} has {count} to be named")
    return list(names)


def element_names(name: str, labels: Sequence[Sequence[Any]], path: Path) -> list[str]:
    """`name[i,j]` for each element of an array in C order, from the labels along its axes."""
    shape = [len(axis) for axis in labels]
    check_width(int(np.prod(shape, dtype=float)), path)
    if all(axis == range(1) for axis in labels):  # as for weights of shape (N, 1)
        return [name]
    return [
        f"{name}[{','.join(str(axis[i]) for axis, i in zip(labels, index, strict=True))}]"
        for index in np.ndindex(*shape)
    ]


def check_width(count: int, path: Path) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{path} has {count:,} columns; the most that is read is {MAX_COLUMNS:,}")


class Gather:
    """Takes columns from a file's arrays, where one array may hold several."""

    def __init__(self, widths: Mapping[str, int], wanted: Sequence[int]) -> None:
        owners = [(key, i) for key, width in widths.items() for i in range(width)]
        self._size = len(wanted)
        self._places: dict[str, list[tuple[int, int]]] = {}
        for place, column in enumerate(wanted):
            key, i = owners[column]
            self._places.setdefault(key, []).append((place, i))
        self.keys = list(self._places)
        self.width = sum(widths[key] for key in self.keys)

    def __call__(self, rows: int, array: Callable[[str], Any]) -> Floats:
        columns = np.empty((self._size, rows))
        for key, pairs in self._places.items():
            places, own = map(list, zip(*pairs, strict=True))
            columns[places] = np.reshape(array(key), (rows, -1)).T[own]
        return columns.T


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Libraries raise all manner of errors on a damaged file."""
    try:
        yield
    except (NFConstraintError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"cannot read {path} as {kind}: it is damaged, cut short or laid out otherwise "
            f"({type(error).__name__}: {cause})"
        ) from error
