"""What a flow is fitted to: a chain's points alone, or its log-likelihood values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import jax
import numpy as np

from nfconstraint.arrays import Array, Floats
from nfconstraint.density import Density
from nfconstraint.training.learning.buffer import Columns
from nfconstraint.training.learning.family import Family
from nfconstraint.training.learning.loss import regression_loss
from nfconstraint.training.proposals import Kind
from nfconstraint.training.samples.descent import Problem
from nfconstraint.training.samples.gaussians import coefficients
from nfconstraint.training.samples.rows import Samples
from nfconstraint.training.search.blocks import SMALL

NOISE = 0.05
# Values fix the density only up to a constant, and only where the chain has been. This much of the
# points' own likelihood keeps the model's mass from going elsewhere.
ANCHOR = 0.02
# A throw this many times the points' range from their middle has run away.
RUNAWAY, RUNAWAY_PENALTY = 3.0, 200.0


def maximum_likelihood(
    family: Family, fitted: Samples, tuning: Samples, effective: float
) -> Problem:
    """The `fitted` samples are worth `effective` independent ones."""

    def misfit(density: Density) -> float:
        surprise = -float(tuning.mean(density.log_prob(tuning.points)))
        return surprise + RUNAWAY_PENALTY * _runaway_share(density, fitted.points)

    rows = {"points": family.to_working(fitted.points)}
    problem = Problem(_mean_surprise, rows, fitted.weights, effective, 1.0, misfit)
    # This gradient is noisy even at the optimum. A small model can afford to average it down.
    small = len(family.parameters) <= SMALL
    return replace(problem, batch=1024, trial_steps=600) if small else problem


def _runaway_share(density: Density, points: Floats) -> float:
    """Of widened throws, those that land far beyond every point.

    Scales that feed one another can throw one draw in a million so far that it spoils a width,
    at no cost in the likelihood of any point.
    """
    size, low, high = points.shape[1], points.min(axis=0), points.max(axis=0)
    base = np.random.default_rng(0).standard_normal((min(20_000, 1_000_000 // size), size))
    throws = density.from_base(base * (1 + min(0.4, 1.3 / math.sqrt(size))))
    distances = abs(density.parameters.separation((low + high) / 2, throws))
    return float(np.mean(~(distances < RUNAWAY * (high - low)).all(axis=1)))


def _mean_surprise(density: Density, rows: Mapping[str, Array]) -> Array:
    return -density.log_prob(rows["points"]).mean()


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
