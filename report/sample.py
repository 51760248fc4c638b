"""Weighted points: a model's throws, a chain, or a prediction's values at either."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nfconstraint.arrays import Floats

NUMBERS_AT_ONCE = 2**16


class Sample:
    def __init__(self, points: Floats, weights: Floats | None = None) -> None:
        self.points = points
        """One row for each point, in the order that they were drawn."""
        weights = np.ones(len(points)) if weights is None else weights
        self.weights: Floats = weights / weights.sum()

    def __len__(self) -> int:
        return len(self.points)

    def with_points(self, points: Floats) -> "Sample":
        return Sample(points, self.weights)

    def thinned(self, count: int) -> "Sample":
        """At most `count` rows, evenly spaced."""
        rows = np.linspace(0, len(self) - 1, min(count, len(self))).astype(int)
        return self if count >= len(self) else Sample(self.points[rows], self.weights[rows])

    @property
    def worth(self) -> float:
        """The effective sample size that the weights alone allow."""
        return float(1 / np.sum(self.weights**2))

    def average(self, function: Callable[[Floats], ArrayLike]) -> Floats:
        """The weighted mean of a function of rows. A few go at a time, to spare memory."""
        step = max(1, NUMBERS_AT_ONCE // self.points.shape[1])
        blocks = (slice(start, start + step) for start in range(0, len(self), step))
        return np.sum([self.weights[b] @ np.asarray(function(self.points[b])) for b in blocks], 0)

    @cached_property
    def mean(self) -> Floats:
        # From one of the points, so that a constant column has a spread of exactly zero.
        return self.points[0] + self.average(lambda rows: rows - self.points[0])

    @cached_property
    def std(self) -> Floats:
        return np.sqrt(self.average(lambda rows: (rows - self.mean) ** 2))

    @cached_property
    def median(self) -> Floats:
        return self.quantile(0.5)

    def standardised(self, columns: Any = slice(None)) -> Floats:
        """These columns as distances from their means, in units of their widths."""
        pulls, std = self.points[:, columns] - self.mean[columns], self.std[columns]
        pulls /= np.where(std > 0, std, 1.0)
        return pulls

    @cached_property
    def correlation(self) -> Floats:
        """A constant column is uncorrelated with the others."""
        rows = self.standardised()
        rows *= np.sqrt(self.weights)[:, None]
        correlation = np.clip(rows.T @ rows, -1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation

    def quantile(self, levels: ArrayLike) -> Floats:
        levels = np.asarray(levels, np.float64)
        found = [
            np.quantile(column, levels, method="inverted_cdf", weights=self.weights)
            for column in self.points.T
        ]
        return np.stack(found, axis=-1)


def width_difference(own: Sample, other: Sample) -> Floats:
    """Δσ/σ̄ of each column: the difference of the two widths over their average."""
    total = own.std + other.std
    return 2 * (own.std - other.std) / np.where(total > 0, total, 1.0)
