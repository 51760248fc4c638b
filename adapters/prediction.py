"""A prediction's mean, band and covariance over throws, in constant memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from nfconstraint import sampling
from nfconstraint.adapters.quantiles import Quantiles
from nfconstraint.arrays import Floats, frozen
from nfconstraint.errors import InputError
from nfconstraint.files import PathLike
from nfconstraint.flow import Flow, as_flow
from nfconstraint.parameters import as_floats

__all__ = ["Prediction", "predict", "predict_flux"]

# The covariance of this many bins takes 0.8 GB.
MAX_BINS = 10_000


@dataclass(frozen=True, eq=False)
class Prediction:
    """What a prediction does over `count` throws. Arrays have the shape of one prediction."""

    count: int
    best_fit: Floats
    """The prediction at the flow's mode."""
    mean: Floats
    covariance: Floats = field(repr=False)
    """Bin to bin, with the bins flattened in C order."""
    _quantiles: Quantiles = field(repr=False)

    @property
    def std(self) -> Floats:
        return np.sqrt(np.diag(self.covariance)).reshape(self.mean.shape)

    @property
    def correlation(self) -> Floats:
        """Bin to bin. A bin that never varies is uncorrelated with the others."""
        scale = np.where(self.std > 0, self.std, 1).ravel()
        correlation = np.clip(self.covariance / np.outer(scale, scale), -1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation

    @property
    def median(self) -> Floats:
        return self.quantile(0.5)

    def quantile(self, levels: ArrayLike) -> Floats:
        """Each bin's quantile at one level between 0 and 1, or at several along a first axis."""
        levels = as_floats(levels, "the quantile levels")
        if ((levels <= 0) | (levels >= 1)).any():
            raise InputError(f"quantile levels lie strictly between 0 and 1, not {levels}")
        self._require_throws_in(np.minimum(levels, 1 - levels).min(initial=0.5))
        return self._quantiles.at(levels.ravel()).reshape(levels.shape + self.mean.shape)

    def band(self, sigma: float = 1) -> tuple[Floats, Floats]:
        """The lower and upper edges of the central interval that holds as much as ±`sigma`."""
        if not sigma > 0:
            raise InputError(f"a band's sigma must be positive, not {sigma}")
        self._require_throws_in(tail := ndtr(-sigma))
        lower, upper = self.quantile([tail, 1 - tail])
        return lower, upper

    def _require_throws_in(self, tail: float) -> None:
        # Otherwise the most extreme throw would pass for a quantile that lies beyond it.
        if self.count * tail < 1 - 1e-9:
            raise InputError(
                f"{self.count:,} throws do not reach a tail of probability {tail:.2g}: use more"
            )


def predict(
    flow: Flow | PathLike,
    function: Callable[[Floats], ArrayLike],
    count: int = 10_000,
    seed: sampling.Seed = None,
    *,
    parameters: Iterable[str] | None = None,
    vectorized: bool = False,
    chunk_size: int = sampling.BLOCK_ROWS,
) -> Prediction:
    """Summarise `function` over the throws of `flow.sample(count, seed)`.

    The function takes the values of `parameters` (by default `flow.names`) as one array, and
    returns a number or an array of bins. If `vectorized`, it takes up to `chunk_size` throws as
    rows, and returns a prediction for each along its first axis.
    """
    flow = as_flow(flow)
    count = sampling.checked_count(count, "the number of throws", least=2)
    chunk_size = sampling.checked_count(chunk_size, "chunk_size", least=1)
    if isinstance(parameters, set | frozenset):
        raise InputError("parameters must be a list: a set would give the values in any order")
    positions = flow.model.parameters.positions(flow.names if parameters is None else parameters)
    # Sums run over blocks of a fixed size, so that `chunk_size` cannot change their rounding.
    blocks = flow.sample_chunks(count, seed, chunk_size=sampling.BLOCK_ROWS)

    def evaluate(throws: Floats, place: str, shape: tuple[int, ...] | None = None) -> Floats:
        values = throws.take(positions, axis=1)
        what = f"the prediction for {place}"
        result = function(values if vectorized else values[0])
        return checked_bins(result, what, len(throws) if vectorized else None, shape)

    best_fit = frozen(evaluate(flow.mode[None], "the best fit")[0])
    if not 1 <= best_fit.size <= MAX_BINS:
        raise InputError(f"a prediction has 1 to {MAX_BINS:,} bins, not {best_fit.size:,}")
    moments, quantiles = _Moments(best_fit.size), Quantiles(best_fit.size)
    step = chunk_size if vectorized else 1
    for block in blocks:
        rows = np.empty((len(block), *best_fit.shape))
        for start in range(0, len(block), step):
            place = f"{'the chunk from ' * vectorized}throw {moments.count + start}"
            part = slice(start, start + step)
            rows[part] = evaluate(block[part], place, best_fit.shape)
        rows = rows.reshape(len(block), -1)
        moments.add(rows)
        quantiles.add(rows)
    mean = frozen(moments.mean.reshape(best_fit.shape))
    return Prediction(count, best_fit, mean, frozen(moments.covariance), quantiles)


def predict_flux(
    flow: Flow | PathLike,
    nominal: Any,
    weights: ArrayLike,
    count: int = 10_000,
    seed: sampling.Seed = None,
) -> Prediction:
    """Summarise a histogram whose every bin is its nominal content times a parameter.

    `nominal` is an array, or a histogram of uproot or hist. `weights` has the same shape and
    names each bin's parameter. Bins may share one, and a bin with `None` stays nominal.
    """
    is_histogram = callable(getattr(nominal, "values", None))
    nominal = nominal.values() if is_histogram else nominal
    (contents,) = checked_bins(nominal, "the nominal histogram", rows=None, shape=None)
    names = np.array(weights, dtype=object)
    if names.shape != contents.shape:
        raise InputError(
            f"the nominal histogram has shape {contents.shape} but the names of its weights have "
            f"shape {names.shape}: give one name, or None, for each bin"
        )
    weighted = np.array([name is not None for name in names.flat], bool).reshape(names.shape)

    def reweight(values: Floats) -> Floats:
        factors = np.ones((len(values), *contents.shape))
        factors[:, weighted] = values
        return factors * contents

    return predict(flow, reweight, count, seed, parameters=names[weighted], vectorized=True)


def checked_bins(result: Any, what: str, rows: int | None, shape: tuple[int, ...] | None) -> Floats:
    """Predictions along a first axis. `rows` is None for a function that returns just one."""
    if result is None:
        raise InputError(f"{what} is None, where bins were expected")
    found = as_floats(result, what)
    if np.isinf(found).any():
        raise InputError(f"infinity in {what} at index {np.argwhere(np.isinf(found))[0].tolist()}")
    if rows is None:
        found = found[None]
    elif found.shape[:1] != (rows,):
        raise InputError(
            f"{what} has shape {found.shape}, but a vectorized function must return one row for "
            f"each throw, and was given {rows}"
        )
    if shape is not None and found.shape[1:] != shape:
        raise InputError(f"{what} has bins of shape {found.shape[1:]}, but {shape} at the best fit")
    return found


class _Moments:
    """The mean and covariance of rows that come in blocks, by Chan's pairwise update."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self._offset, self._squares = np.zeros(size), np.zeros((size, size))

    def add(self, rows: Floats) -> None:
        if not self.count:
            # Measured from one of the rows, a constant bin has a variance of exactly zero.
            self._origin = rows[0].copy()
        deviations = rows - self._origin
        centre = deviations.mean(axis=0)
        shift, share = centre - self._offset, len(rows) / (self.count + len(rows))
        terms = np.vstack([deviations - centre, shift * np.sqrt(self.count * share)])
        self._squares += terms.T @ terms
        self._offset += shift * share
        self.count += len(rows)

    @property
    def mean(self) -> Floats:
        return self._origin + self._offset

    @property
    def covariance(self) -> Floats:
        return self._squares / (self.count - 1)
