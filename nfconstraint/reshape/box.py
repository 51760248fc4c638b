"""A Gaussian inside a box: its peak, its mass and exact throws, however little of it is left.

This is minimax tilting (Botev, arXiv:1603.04166). Coordinates are drawn one after another from
shifted, truncated conditionals, and the shifts make the largest importance weight least.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, special

from nfconstraint import truncation
from nfconstraint.arrays import Floats, log_sum_exp
from nfconstraint.errors import InputError
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian
from nfconstraint.reshape.ranges import limits
from nfconstraint.sampling import BLOCK_ROWS, MAX_EMPTY_BLOCKS

# A bound this many σ from the peak cuts off a billionth of the mass.
REACH = 6.0
MASS_DRAWS = 2**13


class Box:
    def __init__(self, gaussian: Gaussian, parameters: Parameters) -> None:
        self._gaussian, self._parameters = gaussian, parameters
        lower, upper = limits(parameters)
        self._ends = (np.array([lower, upper]) - gaussian.mean) / gaussian.sigma
        self._correlation = gaussian.covariance / np.outer(gaussian.sigma, gaussian.sigma)
        self.peak = self._peak()
        self.near = np.minimum(self.peak - lower, upper - self.peak) < REACH * gaussian.sigma
        """Which parameters have a bound within reach."""

    def _peak(self) -> Floats:
        mean, (lower, upper) = self._gaussian.mean, self._parameters.limits
        if self._parameters.contains(mean):
            return mean
        at = np.flatnonzero(np.isfinite(self._ends).any(axis=0))
        whiten = np.linalg.inv(np.linalg.cholesky(self._correlation[np.ix_(at, at)]))
        found = optimize.lsq_linear(
            whiten, np.zeros(len(at)), self._ends[:, at], "bvls", tol=1e-14, max_iter=100 * len(at)
        )
        pulls = self._correlation[:, at] @ whiten.T @ whiten @ found.x
        peak = np.clip(mean + pulls * self._gaussian.sigma, lower, upper)
        peak[at] = np.choose(found.active_mask.astype(int) + 1, [lower[at], peak[at], upper[at]])
        return peak

    def log_mass(self) -> float:
        """Exact for one bound within reach, and a quasi-Monte-Carlo estimate for more."""
        if (count := int(self.near.sum())) < 2:
            ends = close_ends(*self._ends[:, self.near])
            return min(float(truncation.log_mass(*ends).sum()), 0.0)
        from scipy.stats import qmc  # slow to import

        uniform = qmc.Sobol(count, seed=0).random(MASS_DRAWS) + 2.0**-31
        _, log_weights = self._propose(special.ndtri(uniform))
        return min(float(log_sum_exp(log_weights)) - math.log(MASS_DRAWS), 0.0)

    def blocks(self, rng: np.random.Generator) -> Iterator[Floats]:
        """An endless stream of throws, like `sampling.blocks`."""
        (order, factor), ceiling = self._factor, self._tilt[1]
        count, empty = int(self.near.sum()), 0
        while empty < MAX_EMPTY_BLOCKS:
            first, log_weights = self._propose(rng.standard_normal((BLOCK_ROWS, count)))
            first = first[rng.standard_exponential(BLOCK_ROWS) > ceiling - log_weights]
            white = np.hstack([first, rng.standard_normal((len(first), len(order) - count))])
            pulls = (white @ factor.T)[:, np.argsort(order)]
            block = self._parameters.wrap(self._gaussian.mean + pulls * self._gaussian.sigma)
            block = block[self._parameters.contains(block)]
            empty = 0 if len(block) else empty + 1
            yield block
        raise InputError(f"cannot draw throws: {count} correlated bounds are too many at once")

    @cached_property
    def _factor(self) -> tuple[list[int], Floats]:
        """An order with the tightest remaining bound always next, and its Cholesky factor."""
        near = np.flatnonzero(self.near)
        ends, left = self._ends[:, near], self._correlation[np.ix_(near, near)]
        waiting, order = list(range(len(near))), []
        while waiting:
            sigma = np.sqrt(np.diag(left)[waiting])
            log_mass, mean, _ = _moments(*ends[:, waiting] / sigma)
            best = int(np.argmin(log_mass))
            chosen = waiting.pop(best)
            column = left[chosen] / sigma[best]
            ends, left = ends - column * mean[best], left - np.outer(column, column)
            order.append(int(near[chosen]))
        order += np.flatnonzero(~self.near).tolist()
        return order, linalg.cholesky(self._correlation[np.ix_(order, order)], lower=True)

    @cached_property
    def _conditionals(self) -> tuple[Floats, Floats]:
        """White coordinate `k` must lie within `ends[:, k] - slopes[k] @ white`."""
        (order, factor), count = self._factor, int(self.near.sum())
        scale = np.diag(factor)[:count]
        slopes = np.tril(factor[:count, :count], -1) / scale[:, None]
        return self._ends[:, order[:count]] / scale, slopes

    @cached_property
    def _tilt(self) -> tuple[Floats, float]:
        """The shifts, and the largest log-weight that they allow: a saddle point."""
        ends, slopes = self._conditionals
        unit = np.eye(len(slopes))

        def gradient_and_hessian(both: Floats) -> tuple[Floats, Floats]:
            white, shift = np.split(both, 2)
            _, mean, variance = _moments(*ends - slopes @ white - shift)
            bent = (variance - 1)[:, None] * slopes
            hessian = [[slopes.T @ bent, (bent - unit).T], [bent - unit, np.diag(variance)]]
            return np.hstack([slopes.T @ mean - shift, shift - white + mean]), np.block(hessian)

        (order, factor), count = self._factor, len(slopes)
        pulls = ((self.peak - self._gaussian.mean) / self._gaussian.sigma)[order[:count]]
        start = linalg.solve_triangular(factor[:count, :count], pulls, lower=True)
        found = optimize.root(gradient_and_hessian, np.tile(start, 2), jac=True, method="lm")
        if not abs(found.fun).max() < 1e-4:
            raise InputError("the bounds leave practically nothing of the Gaussian")
        white, shift = np.split(found.x, 2)
        log_mass = _moments(*ends - slopes @ white - shift)[0]
        return shift, float(log_mass.sum() + shift @ (shift / 2 - white))

    def _propose(self, base: Floats) -> tuple[Floats, Floats]:
        """White coordinates inside the box, and their log-weights."""
        (ends, slopes), shift = self._conditionals, self._tilt[0]
        white, log_weights = np.zeros(base.shape[::-1]), np.zeros(len(base))
        for k in range(len(slopes)):
            low, high = close_ends(*ends[:, k, None] - slopes[k, :k] @ white[:k] - shift[k])
            white[k] = shift[k] + truncation.confine(base[:, k], low, high)
            log_weights += truncation.log_mass(low, high) + shift[k] * (shift[k] / 2 - white[k])
        return white.T, log_weights


def close_ends(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    return truncation.close_open_ends(low, high, np.isfinite(low), np.isfinite(high))


def _moments(low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """The log-mass, mean and variance of the unit Gaussian between two ends."""
    low, high = close_ends(low, high)
    log_mass = truncation.log_mass(low, high)
    at_low, at_high = np.exp(-np.square([low, high]) / 2 - log_mass) / math.sqrt(2 * math.pi)
    mean = at_low - at_high
    return log_mass, mean, 1 + low * at_low - high * at_high - mean**2
