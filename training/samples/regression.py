"""Fit ln q to the log-likelihood values of a chain's rows."""

from collections.abc import Mapping

import jax
import numpy as np

from nfconstraint.arrays import Array, Floats
from nfconstraint.density import Density
from nfconstraint.training.buffer import Columns
from nfconstraint.training.family import Family
from nfconstraint.training.loss import regression_loss
from nfconstraint.training.proposals import Kind
from nfconstraint.training.samples.descent import Problem
from nfconstraint.training.samples.rows import Samples

NOISE = 0.1
# Values fix the density only up to a constant, and only where the chain has been. A little of the
# points' own likelihood keeps the model's mass from going elsewhere.
ANCHOR = 0.02


def regression(
    family: Family, fitted: Samples, tuning: Samples, factor: float, log_evidence: float
) -> Problem:
    """`factor` turns the values into ln L, and `log_evidence` roughly normalises that."""
    # In a Gaussian, the typical sample lies half a unit for each parameter below the peak.
    peak = factor * fitted.mean(fitted.values) + len(family.parameters) / 2
    volume = np.log(family.unit).sum()

    def columns(samples: Samples) -> Columns:
        return {
            "points": family.to_working(samples.points),
            "log_likelihood": factor * samples.values - peak,
            "log_proposal": factor * samples.values - log_evidence + volume,
            "weight": np.ones(len(samples)),
            "kind": np.full(len(samples), Kind.PLAIN),
            "share": _chances(samples) * _chances(samples).sum() / samples.weights.sum(),
        }

    apart = columns(tuning)

    def misfit(density: Density) -> float:
        return 2 * float(_loss(density.log_prob(tuning.points) + volume, apart))

    return Problem(_objective, columns(fitted), _chances(fitted), len(fitted), NOISE, misfit)


def _chances(samples: Samples) -> Floats:
    """A light row's value is as exact as a heavy one's, but matters less."""
    return np.sqrt(samples.weights)


def _objective(density: Density, rows: Mapping[str, Array]) -> Array:
    return _loss(density.log_prob(rows["points"]), rows, jax.lax.stop_gradient)


def _loss(log_q: Array, rows: Mapping[str, Array], *fixed: Array) -> Array:
    surprise = (rows["share"] * (rows["log_proposal"] - log_q)).mean()
    return regression_loss(log_q, rows, None, *fixed) + ANCHOR * surprise
