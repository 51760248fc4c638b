"""Fit ln q to the log-likelihood values of a chain's rows."""

from collections.abc import Callable, Mapping

import jax
import numpy as np

from nfconstraint.arrays import Array
from nfconstraint.density import Density
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.learning.family import Family
from nfconstraint.training.learning.loss import regression_loss
from nfconstraint.training.proposals import Kind
from nfconstraint.training.samples.descent import Problem
from nfconstraint.training.samples.gaussians import coefficients
from nfconstraint.training.samples.rows import Samples

NOISE = 0.05
# Values fix the density only up to a constant, and only where the chain has been. This much of the
# points' own likelihood keeps the model's mass from going elsewhere.
ANCHOR = 0.02


def regression(
    family: Family,
    fitted: Samples,
    tuning: Samples,
    factor: float,
    log_evidence: float,
    effective: float,
) -> Problem:
    """`factor` turns the values into ln L, and `log_evidence` roughly normalises that."""
    size, volume = len(family.parameters), np.log(family.unit).sum()
    # In a Gaussian, the typical sample lies half a unit for each parameter below the peak.
    peak = factor * fitted.mean(fitted.values) + size / 2
    # With few effective samples for so many parameters, the anchor would only overfit them.
    anchor = ANCHOR * min(1.0, effective / (2 * coefficients(size)))

    def columns(samples: Samples) -> Columns:
        return {
            "points": family.to_working(samples.points),
            "log_likelihood": factor * samples.values - peak,
            "log_proposal": factor * samples.values - log_evidence + volume,
            "kind": np.full(len(samples), Kind.PLAIN),
        }

    def objective(density: Density, rows: Mapping[str, Array]) -> Array:
        return _loss(density.log_prob(rows["points"]), rows, anchor, jax.lax.stop_gradient)

    def misfit(density: Density) -> float:
        return 2 * float(_loss(density.log_prob(tuning.points) + volume, apart, ANCHOR))

    # A light row's value is as exact as a heavy one's, but matters less: the regression takes the
    # root of each weight. The anchor's `share` makes that up to the whole.
    chances, roots = np.sqrt(fitted.weights), np.sqrt(tuning.weights)
    rows = columns(fitted) | {"weight": np.ones(len(fitted)), "share": chances}
    apart = columns(tuning) | {"weight": roots / roots.mean(), "share": tuning.weights}
    worth = chances.sum() ** 2 / fitted.weights.sum()
    return Problem(objective, rows, chances, worth, NOISE, misfit)


def _loss(
    log_q: Array,
    rows: Mapping[str, Array],
    anchor: float,
    fixed: Callable[[Array], Array] = lambda x: x,
) -> Array:
    surprise = rows["share"] @ (rows["log_proposal"] - log_q) / rows["share"].sum()
    return regression_loss(log_q, rows, None, fixed) + anchor * surprise
