"""Reshape a model of the standard yardstick, and score the results on the true likelihood.

python benchmarks/reshaping.py standard.nfm
"""

import sys
import time

import numpy as np
from scipy import optimize
from yardsticks import yardstick

import nfconstraint

KEPT = ["flux_0", "flux_5", "flux_9", "flux_20", "flux_50", "flux_60", "dial_0", "dial_3", "dial_7"]
DRAWS = 40_000


def timed(operation):
    began = time.process_time()
    result = operation(KEPT)
    seconds, validation = time.process_time() - began, result.validation
    print(
        f"{operation.__name__}: {seconds:.0f} s of CPU, rESS against the parent "
        f"{validation.ress:.2%}, reference error {validation.reference_error:.3f}"
    )
    return result


def score_marginal(marginal, flow, truth, kept):
    """The true marginal is the parent's throws, weighted by L/q."""
    throws = flow.sample(DRAWS, seed=1)
    log_weights = -truth.nll(throws) - flow.log_prob(throws)
    weights, levels = np.exp(log_weights - log_weights.max()), [0.16, 0.5, 0.84]
    true = np.quantile(throws[:, kept], levels, axis=0, weights=weights, method="inverted_cdf")
    found = np.quantile(marginal.sample(10 * DRAWS, seed=2), levels, axis=0)
    worst = abs((found - true) / throws[:, kept].std(axis=0)).max()
    print(f"  worst error of a 16%, 50% or 84% quantile: {worst:.3f} σ")


def score_profile(profile, truth, kept):
    free = np.setdiff1d(range(len(truth.names)), kept)
    factor = np.linalg.cholesky(np.linalg.inv(np.linalg.inv(truth.covariance)[np.ix_(free, free)]))
    slope = np.linalg.solve(truth.covariance[np.ix_(kept, kept)], truth.covariance[kept])

    def true_profile(values):
        start = truth.best_fit + (values - truth.best_fit[kept]) @ slope

        def cost(step):
            point = start.copy()
            point[free] += factor @ step
            return truth.nll(point), truth.gradient(point)[free] @ factor

        return optimize.minimize(cost, np.zeros(len(free)), jac=True, method="L-BFGS-B").fun

    points = profile.sample(100, seed=1)
    true = 2 * (np.array([true_profile(point) for point in points]) - truth.nll(truth.best_fit))
    found = 2 * (profile.log_prob(profile.mode) - profile.log_prob(points))
    error = np.sqrt(np.mean((found**0.5 - true**0.5) ** 2))
    print(f"  RMS error of sqrt(Δχ²) on 100 throws: {error:.3f}")


if __name__ == "__main__":
    flow, truth = nfconstraint.load(sys.argv[1]), yardstick("standard").source
    kept = [flow.names.index(name) for name in KEPT]
    print(flow)
    score_marginal(timed(flow.marginal), flow, truth, kept)
    score_profile(timed(flow.profile), truth, kept)
