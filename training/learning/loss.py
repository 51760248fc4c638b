"""Regression of ln q on ln L, on any array library.

Every call gives the exact ln L, so the model is fitted to it directly, up to a constant. Near a
good model twice the loss is the variance of ln(L/q), which is 1 - rESS.
"""

import math
from collections.abc import Callable, Mapping

import jax
import numpy as np

from nfconstraint.arrays import Array, Floats, constant, namespace
from nfconstraint.density import Density
from nfconstraint.training.proposals import CENTRE_SPREAD, Kind

HUBER = 0.5
GRADIENT_WEIGHT = 1.5
# In many dimensions, pinning the mode hard costs fidelity elsewhere.
MODE_STIFFNESS, MOST_STIFF_UP_TO = 20.0, 20
# How far below the bulk, in ln L, a point still counts half.
TAIL_DEPTH = 8.0
# From this excess of ln q over ln L on, a draw begins to count as lost.
STRAY = 5.0
# A lost draw this many σ out counts half: it says little about where the model went wrong.
RUNAWAY = 8.0
# An error in one coordinate's slope beyond this counts less and less.
STEEP = 0.3


class Regression:
    """The default objective. Gradients are matched where the peak's Gaussian is a unit one."""

    def __init__(self, correlation: Floats) -> None:
        self._factor = np.linalg.cholesky(correlation)

    def __call__(self, density: Density, rows: Mapping[str, Array]) -> Array:
        points, error = rows["points"], None
        if "gradient" in rows:
            log_q, pull_back = jax.vjp(density.log_prob, points)
            (slope,) = pull_back(jax.numpy.ones_like(log_q))
            error = (slope - rows["gradient"]) @ constant(self._factor, points)
        else:
            log_q = density.log_prob(points)
        return regression_loss(log_q, rows, error, jax.lax.stop_gradient)


def _huber(square: Array) -> Array:
    return HUBER**2 * (namespace(square).sqrt(1 + square / HUBER**2) - 1)


def regression_loss(
    log_q: Array,
    rows: Mapping[str, Array],
    gradient_error: Array | None = None,
    fixed: Callable[[Array], Array] = lambda x: x,
) -> Array:
    """The mean loss over `rows`, whose ln L is measured from the best fit.

    `gradient_error` is in whitened coordinates. `fixed` hides a value from differentiation.
    """
    xp, size = namespace(log_q), rows["points"].shape[1]
    possible = xp.isfinite(rows["log_likelihood"])
    log_likelihood = xp.where(possible, rows["log_likelihood"], 0.0)
    residual = log_q - log_likelihood
    central = rows["kind"] == Kind.CENTRE.value
    offset = fixed(_robust_mean(residual, rows["weight"] * (possible & ~central)))
    # Draws next to a peak differ from each other only through the slope there. Magnifying those
    # differences puts the model's mode on the best fit, which the bulk alone would not.
    central_offset = fixed(_robust_mean(residual, rows["weight"] * (possible & central)))
    stiffness = xp.where(central, max(1.0, MODE_STIFFNESS * min(1.0, MOST_STIFF_UP_TO / size)), 1.0)
    deviation = xp.where(central, (residual - central_offset) / CENTRE_SPREAD, residual - offset)
    # A runaway draw has no weight, but its square could overflow and so spoil the whole batch.
    deviation = xp.where(possible, deviation, 0.0)

    # A point that is far below the bulk in both the model and the likelihood hardly matters.
    bulk = size / 2 + 3 * math.sqrt(size / 2) + TAIL_DEPTH
    depth = xp.maximum(-xp.maximum(log_likelihood, fixed(log_q) - offset) - bulk, 0.0)
    weight = rows["weight"] * possible / (1 + (depth / TAIL_DEPTH) ** 2)
    misfit = _huber(stiffness * deviation**2)
    if gradient_error is not None:
        # Where L falls to zero its slope is boundless, and one such coordinate must not dominate.
        squares = stiffness * STEEP**2 * xp.sum(xp.log1p((gradient_error / STEEP) ** 2), axis=1)
        misfit = misfit + 3 * GRADIENT_WEIGHT * rows["has_gradient"] * _huber(squares / 3)

    # Where the likelihood is zero or as good as zero, the loss is the model's mass there. The
    # regression alone is content with a model that fits every point and has its mass elsewhere.
    log_ratio = log_q - rows["log_proposal"]
    mass = xp.exp(xp.minimum(log_ratio, 0.0)) + xp.maximum(log_ratio, 0.0)
    stray = xp.where(possible, xp.clip((fixed(residual) - offset) / STRAY - 1, 0.0, 1.0), 1.0)
    stray = stray / (1 + xp.minimum(xp.max(xp.abs(rows["points"]), axis=1) / RUNAWAY, 1e3) ** 4)
    # That mass is handed to the good draws. Merely pushed away, it would go where none has been.
    push = fixed(xp.mean(stray * xp.exp(xp.minimum(log_ratio, 0.0))))
    good = possible * (fixed(residual) - offset < STRAY) * (rows["kind"] == Kind.PLAIN.value)
    gain = xp.sum(good * (log_q - fixed(log_q))) / (xp.sum(good) + 1)
    return xp.mean(weight * misfit + stray * mass) - push * gain


def _robust_mean(values: Array, weight: Array) -> Array:
    """The constant that minimises the Huber loss, by reweighting from the median."""
    xp = namespace(values)
    median = xp.sort(xp.where(weight > 0, values, xp.inf))[xp.sum(weight > 0) // 2]
    centre = xp.where(xp.any(weight > 0), median, 0.0)
    for _ in range(3):
        pull = weight / xp.sqrt(1 + ((values - centre) / HUBER) ** 2)
        centre = centre + xp.sum(pull * (values - centre)) / (xp.sum(pull) + 1e-20)
    return centre
