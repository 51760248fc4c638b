"""Fit ln q to the log-likelihood values of a chain's rows."""

import numpy as np

from nfconstraint.density import Density
from nfconstraint.training.buffer import Columns
from nfconstraint.training.family import Family
from nfconstraint.training.loss import Regression, regression_loss
from nfconstraint.training.proposals import Kind
from nfconstraint.training.samples.descent import Problem
from nfconstraint.training.samples.rows import Samples

NOISE = 0.1
# Values cannot see mass that a model puts where the chain has never been, but ln q at the tuning
# rows can. It helps to choose a checkpoint. As part of the objective it would only overfit.
SURPRISE = 0.05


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
        }

    # A light row's value is as exact as a heavy one's, but matters less.
    chances, apart = np.sqrt(fitted.weights), columns(tuning)
    apart["weight"] = np.sqrt(tuning.weights) / np.sqrt(tuning.weights).mean()

    def misfit(density: Density) -> float:
        log_q = density.log_prob(tuning.points) + volume
        return float(2 * regression_loss(log_q, apart) - SURPRISE * tuning.mean(log_q))

    worth = chances.sum() ** 2 / fitted.weights.sum()
    objective = Regression(family.peaks[0].correlation)
    return Problem(objective, columns(fitted), chances, worth, NOISE, misfit)
