"""Quantities in which a model's sample and a reference are compared."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import special

from nfconstraint.arrays import Floats
from nfconstraint.report.sample import Sample
from nfconstraint.training.samples.autocorrelation import effective_size

SIGMAS = np.arange(-3.0, 4.0)
CLIPPED = 0.0005
# A tail is heavy if that share reaches this many times as far as 2σ. A Gaussian's reaches 1.65.
HEAVY = 2.2
ROUNDING = 1e-14
QUANTILE_ROWS = 20_000


class Pair:
    """The same columns in the model and in the reference.

    If the two share their points and differ only in weight, they are `paired`: most of their
    noise then cancels.
    """

    def __init__(self, model: Sample, reference: Sample, labels: Sequence[str]) -> None:
        self.model, self.reference, self.labels = model, reference, labels
        self.paired = model.points is reference.points

    def clipped(self) -> "Pair":
        """With the outermost points moved in, since a few of them can dominate a moment.

        A tail that is heavy in both samples is clipped at 2σ. One that is heavy in only one
        is a real difference, and is left nearly whole.
        """
        quantiles = self._quantiles
        median, far, near = quantiles[:, [4]], quantiles[:, [0, -1]], quantiles[:, [2, -3]]
        heavy = (abs(far - median) > HEAVY * abs(near - median)) & (near != median)
        ends = np.where(heavy.all(axis=0), near, far)
        lower, upper = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
        return self._changed(lambda sample: sample.points.clip(lower, upper), [])

    def extended(self, make: Callable[[Sample], Floats], labels: Sequence[str]) -> "Pair":
        """With more columns, which `make` computes for each side."""
        return self._changed(lambda sample: np.c_[sample.points, make(sample)], labels)

    def _changed(self, make: Callable[[Sample], Floats], more: Sequence[str]) -> "Pair":
        model = self.model.with_points(make(self.model))
        points = model.points if self.paired else make(self.reference)
        changed = Pair(model, self.reference.with_points(points), [*self.labels, *more])
        changed.effective = np.r_[self.effective, np.full(len(more), self.effective.min())]
        return changed

    @cached_property
    def _quantiles(self) -> Floats:
        """With shape (sides, levels, columns)."""
        levels = np.r_[CLIPPED, special.ndtr(SIGMAS), 1 - CLIPPED]
        sides = self.model, self.reference
        return np.array([sample.thinned(QUANTILE_ROWS).quantile(levels) for sample in sides])

    @cached_property
    def thresholds(self) -> Floats:
        """The model's quantiles at `SIGMAS`."""
        return self._quantiles[0, 1:-1]

    @cached_property
    def scale(self) -> Floats:
        """The average width. A column that varies only by rounding must not be judged on that."""
        scale = (self.model.std + self.reference.std) / 2 + ROUNDING * abs(self.model.mean)
        return np.where(scale > 0, scale, 1.0)

    @cached_property
    def effective(self) -> Floats:
        """The reference's effective sample size in each column."""
        if self.paired:
            return np.full(len(self.labels), self.reference.worth)
        return effective_size(self.reference.points, self.reference.weights)


class Statistic(Protocol):
    """Many numbers of one kind, on a scale where each has an error near 1/√N."""

    pair: Pair
    columns: NDArray[np.intp]
    """For each number, the one or two columns that it is made from."""

    def values(self, sample: Sample) -> Floats: ...

    def influence(self, sample: Sample, k: int) -> Floats:
        """Each point's first-order effect on number `k`. Their scatter gives its error."""

    def describe(self, k: int, difference: float, error: float) -> str: ...


class Means:
    """In units of the two sides' average width."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.columns = pair, np.arange(len(pair.labels))[:, None]

    def values(self, sample: Sample) -> Floats:
        return sample.mean / self.pair.scale

    def influence(self, sample: Sample, k: int) -> Floats:
        return (sample.points[:, k] - sample.mean[k]) / self.pair.scale[k]

    def describe(self, k: int, difference: float, error: float) -> str:
        side = "high" if difference > 0 else "low"
        return (
            f"The mean of {self.pair.labels[k]} is {abs(difference):.3f} ± {error:.3f}σ too {side}"
        )


class Widths(Means):
    """Their difference is Δσ/σ̄."""

    def values(self, sample: Sample) -> Floats:
        return sample.std / self.pair.scale

    def influence(self, sample: Sample, k: int) -> Floats:
        pulls = (sample.points[:, k] - sample.mean[k]) / (sample.std[k] or 1.0)
        return (pulls**2 - 1) / 2 * sample.std[k] / self.pair.scale[k]

    def describe(self, k: int, difference: float, error: float) -> str:
        side = "wide" if difference > 0 else "narrow"
        size = f"Δσ/σ̄ = {difference:+.1%} ± {error:.1%}"
        return f"The model is too {side} in {self.pair.labels[k]}: {size}"


class Shares:
    """The share p below each of the model's quantiles from -3σ to 3σ, as 2 asin √p."""

    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.columns = np.tile(np.arange(len(pair.labels)), len(SIGMAS))[:, None]

    def values(self, sample: Sample) -> Floats:
        shares = [sample.average(partial(np.greater, row)) for row in self.pair.thresholds]
        return 2 * np.arcsin(np.sqrt(np.concatenate(shares).clip(0, 1)))

    def _below(self, sample: Sample, k: int) -> Floats:
        below = sample.points[:, self.columns[k, 0]] < self.pair.thresholds.flat[k]
        return below.astype(np.float64)

    def influence(self, sample: Sample, k: int) -> Floats:
        share = float(sample.weights @ (below := self._below(sample, k)))
        return (below - share) / math.sqrt(max(share * (1 - share), 1e-12))

    def describe(self, k: int, difference: float, error: float) -> str:
        sides = self.pair.model, self.pair.reference
        own, other = (float(sample.weights @ self._below(sample, k)) for sample in sides)
        side, own, other = ("below", own, other) if own < 0.6 else ("above", 1 - own, 1 - other)
        return (
            f"The model has {100 * own:.3g}% of {self.pair.labels[self.columns[k, 0]]} {side} "
            f"{self.pair.thresholds.flat[k]:.4g}, and should have {100 * abs(other):.3g}%"
        )


class Correlations:
    """As atanh ρ, on which 0.98 is as far from 0.99 as 0 is from 0.33."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.columns = pair, np.column_stack(np.triu_indices(len(pair.labels), 1))

    def values(self, sample: Sample) -> Floats:
        return np.arctanh(_short_of_one(sample.correlation[*self.columns.T]))

    def influence(self, sample: Sample, k: int) -> Floats:
        x, y = sample.standardised(self.columns[k]).T
        rho = _short_of_one(sample.correlation[*self.columns[k]])
        return (x * y - rho * (x**2 + y**2) / 2) / (1 - rho**2)

    def describe(self, k: int, difference: float, error: float) -> str:
        pair, (i, j) = self.pair, self.columns[k]
        own, other = (_as_text(side.correlation[i, j]) for side in (pair.model, pair.reference))
        return (
            f"The correlation of {pair.labels[i]} with {pair.labels[j]} is {own}, "
            f"and should be {other}"
        )


def _as_text(rho: float) -> str:
    """With enough digits to show its distance from 1."""
    return f"{rho:z.{2 - int(np.log10(1 - abs(rho))) if abs(rho) < 1 - 1e-12 else 2}f}"


def _short_of_one(rho: Floats) -> Floats:
    return np.clip(rho, -1 + 1e-12, 1 - 1e-12)
