"""Chains with known densities, and a test of a model against a chain that is not the product's."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import signal


def names(count):
    return [f"x{i}" for i in range(count)]


def autoregressive(rows, columns, memory, seed):
    """Unit Gaussians whose mean has an effective size of rows (1 - memory) / (1 + memory)."""
    noise = np.random.default_rng(seed).normal(size=(rows, columns))
    noise[1:] *= np.sqrt(1 - memory**2)
    return signal.lfilter([1.0], [1.0, -memory], noise, axis=0)


def metropolis(log_density, start, factor, steps, rng):
    """Every step, rejected ones included, and its log-density."""
    points, values = np.empty((steps, len(start))), np.empty(steps)
    point, value = np.array(start, float), log_density(start)
    for i in range(steps):
        proposed = point + factor @ rng.standard_normal(len(point))
        if np.log(rng.random()) < (found := log_density(proposed)) - value:
            point, value = proposed, found
        points[i], values[i] = point, value
    return points, values


def steps_of(chain, columns):
    """A chain with whole-number weights as (runs, steps, columns), a row for every step."""
    runs = []
    for run in chain.runs:
        pieces = list(chain.pieces(run))
        points = np.vstack([piece.points for piece in pieces])[run.burn_in :]
        weights = np.concatenate([piece.weights for piece in pieces])[run.burn_in :]
        runs.append(np.repeat(points, weights.astype(int), axis=0))
    return np.array(runs)[:, :, chain.parameters.positions(columns)]


def pulls(flow, steps):
    """Each mean, width, 2.5% and 97.5% quantile less the chain's, in ArviZ's standard errors."""
    throws, pooled = flow.sample(400_000, seed=2), steps.reshape(-1, steps.shape[-1])

    def pull(statistic, **method):
        error = array_stats.mcse(steps, chain_axis=0, draw_axis=1, **method)
        return (statistic(throws) - statistic(pooled)) / error

    return np.array(
        [
            pull(lambda x: x.mean(axis=0), method="mean"),
            pull(lambda x: x.std(axis=0), method="sd"),
            pull(lambda x: np.quantile(x, 0.025, axis=0), method="quantile", prob=0.025),
            pull(lambda x: np.quantile(x, 0.975, axis=0), method="quantile", prob=0.975),
        ]
    )
