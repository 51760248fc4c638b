"""The simple models: a Gaussian with the samples' moments, and one that fits their values."""

import numpy as np
from scipy import linalg, optimize
from scipy.sparse.linalg import LinearOperator, lsqr

from nfconstraint.arrays import Floats
from nfconstraint.flow import Flow
from nfconstraint.parameters import Parameters
from nfconstraint.prior import Gaussian
from nfconstraint.reshape.gaussian import build
from nfconstraint.training.samples.rows import Samples

BOUND_REACH = 4.0
# Between bounds a direction may be flat. It is given this curvature, in units of its spread.
FLATTEST = 0.02
MAX_OPERATIONS = 2e11


def as_model(parameters: Parameters, mean: Floats, covariance: Floats) -> Flow:
    symmetric = (covariance + covariance.T) / 2
    return Flow(build(Gaussian(parameters.names, mean, symmetric), parameters))


def with_moments(parameters: Parameters, mean: Floats, covariance: Floats) -> Flow:
    """The Gaussian that has this mean and covariance once it is cut off at the bounds.

    This is expectation propagation run backwards: what each cut adds to its own parameter's
    precision and slope is found in one dimension, and is taken out of the whole.
    """
    sigma = np.sqrt(np.diag(covariance))
    low, high = (np.array(parameters.limits) - mean) / sigma
    if not len(near := np.flatnonzero(np.minimum(-low, high) < BOUND_REACH)):
        return as_model(parameters, mean, covariance)
    precision = np.linalg.inv(covariance / np.outer(sigma, sigma))
    added = np.zeros(len(mean))
    added[near] = [1 - _curvature_before_cut(low[i], high[i]) for i in near]
    # Correlated parameters cannot each be flatter than they look.
    largest = np.linalg.eigvals(np.linalg.solve(precision, np.diag(added))).real.max()
    added *= min(1.0, (1 - FLATTEST) / max(largest, 0.5))
    slope = np.zeros(len(mean))
    slope[near] = [_slope_before_cut(low[i], high[i], 1 - added[i]) for i in near]
    uncut = np.linalg.inv(precision - np.diag(added))
    return as_model(parameters, mean + sigma * (uncut @ slope), uncut * np.outer(sigma, sigma))


def _cut_moments(low: float, high: float, curvature: float, slope: float) -> tuple[float, float]:
    """The mean and variance of `exp(slope x - curvature x² / 2)` from `low` to `high`."""
    x = np.linspace(max(low, -12.0), min(high, 12.0), 801)
    x = (x[1:] + x[:-1]) / 2
    exponent = slope * x - curvature * x**2 / 2
    density = np.exp(exponent - exponent.max())
    mean = np.average(x, weights=density)
    return float(mean), float(np.average((x - mean) ** 2, weights=density))


def _slope_before_cut(low: float, high: float, curvature: float) -> float:
    """That which leaves the mean at zero."""
    steepest = 2 + 2 / min(-low, high)
    return optimize.brentq(lambda s: _cut_moments(low, high, curvature, s)[0], -steepest, steepest)


def _curvature_before_cut(low: float, high: float) -> float:
    """That which leaves the variance at one, or as near as a Gaussian can come."""

    def excess(curvature: float) -> float:
        return _cut_moments(low, high, curvature, _slope_before_cut(low, high, curvature))[1] - 1

    if excess(FLATTEST) <= 0:
        return FLATTEST
    return optimize.brentq(excess, FLATTEST, 1.1, xtol=1e-4)


def coefficients(size: int) -> int:
    """How many numbers a quadratic in `size` parameters has."""
    return (size + 1) * (size + 2) // 2


def quadratic(
    samples: Samples, log_likelihood: Floats, mean: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """The mean and covariance of the least-squares quadratic through `log_likelihood`.

    The given ones are the samples' own. They make the problem well conditioned.
    """
    size, factor = len(mean), np.linalg.cholesky(covariance)
    rows = slice(None, None, max(1, len(samples) // (5 * coefficients(size) + 5000)))
    white = linalg.solve_triangular(factor, (samples.points[rows] - mean).T, lower=True).T
    excess = log_likelihood[rows] + np.sum(white**2, axis=1) / 2

    def predicted(solution: Floats) -> Floats:
        slope, change = solution[:size], solution[size:].reshape(size, size)
        values = np.einsum("ij,ij->i", white @ change / 2**0.5 + slope, white)
        return values - values.mean()

    def gradient(residuals: Floats) -> Floats:
        weighted = white.T * (residuals - residuals.mean())
        return np.r_[weighted.sum(axis=1), (weighted @ white).ravel() / 2**0.5]

    operator = LinearOperator((len(white), size + size**2), predicted, gradient, dtype=float)
    passes = int(np.clip(MAX_OPERATIONS / (4 * len(white) * size**2), 20, 500))
    solution = lsqr(operator, excess - excess.mean(), atol=1e-9, btol=1e-9, iter_lim=passes)[0]
    curvatures, axes = np.linalg.eigh(np.eye(size) - 2**0.5 * solution[size:].reshape(size, size))
    spread = axes / np.maximum(curvatures, FLATTEST) @ axes.T
    return mean + factor @ spread @ solution[:size], factor @ spread @ factor.T
