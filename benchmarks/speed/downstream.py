"""The fits that a model is timed in. Each depends on the model's names and widths alone."""

import blackjax
import jax
import numpy as np
from iminuit.cost import LeastSquares

from nfconstraint.adapters.jax import from_base, log_prob_base
from nfconstraint.adapters.pyhf import Workspace

BINS, SAMPLES, MOST_SHARED = 20, 5, 60


def far_detector(flow):
    """An oscillated spectrum without a gradient, which depends on up to 60 of the parameters."""
    rng, energy = np.random.default_rng(0), np.linspace(0.3, 2, BINS)
    shared = np.sort(rng.permutation(len(flow.names))[:MOST_SHARED])
    centre, sigma = flow.mode[shared], np.sqrt(np.diag(flow.covariance))[shared]
    response = rng.normal(0, 0.05 / len(shared) ** 0.5, (BINS, len(shared))) / sigma

    def rate(energy, *given):
        theta, *values = given
        survival = 1 - np.sin(2 * theta) ** 2 * np.sin(1 / energy) ** 2
        return 100 * survival * np.exp(response @ (values - centre))

    data = rng.normal(rate(energy, 0.5, *centre), 5)
    return LeastSquares(energy, data, 5, rate, name=["theta", *(flow.names[i] for i in shared)])


def workspace(flow, path=None):
    """A signal region with a `normsys` or `histosys` for each parameter.

    With the model's `path`, it replaces their Gaussian terms.
    """
    rng, sigma = np.random.default_rng(0), np.sqrt(np.diag(flow.covariance))
    rates = rng.uniform(5, 40, (SAMPLES, BINS))
    samples = [{"name": f"s{i}", "data": [*row], "modifiers": []} for i, row in enumerate(rates)]
    for i, name in enumerate(flow.names):
        size = 0.3 / len(sigma) ** 0.5
        if i % 2:
            up, down = rng.uniform(0, size, 2) * rng.choice([-1, 1])
            kind, data = "normsys", {"hi": 1 + up, "lo": 1 - down}
        else:
            row = rates[i % SAMPLES]
            shift = row * rng.normal(0, size, BINS)
            kind, data = "histosys", {"hi_data": [*row + shift], "lo_data": [*row - 0.7 * shift]}
        samples[i % SAMPLES]["modifiers"].append({"name": name, "type": kind, "data": data})
    signal = np.linspace(0, 20, BINS)
    modifiers = [{"name": "mu", "type": "normfactor", "data": None}]
    if path:
        modifiers.append({"name": "near", "type": "nfconstraint", "data": {"file": str(path)}})
    samples.append({"name": "signal", "data": [*signal], "modifiers": modifiers})
    counts = rng.poisson(rates.sum(axis=0) + signal)
    return Workspace(
        {
            "channels": [{"name": "region", "samples": samples}],
            "observations": [{"name": "region", "data": counts.tolist()}],
            "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
            "version": "1.0.0",
        }
    )


def nuts_step(flow):
    """One step in the base space, with a measurement of the first parameter."""
    parameters, constraint = from_base(flow), log_prob_base(flow)

    def posterior(z):
        return constraint(z) - (parameters(z)[0] - flow.mode[0]) ** 2 / (2 * flow.covariance[0, 0])

    size, key = len(flow.names), jax.random.key(0)
    nuts = blackjax.nuts(posterior, size**-0.25, np.ones(size))
    step, state = jax.jit(nuts.step), nuts.init(jax.random.normal(key, (size,)))
    return lambda: jax.block_until_ready(step(key, state))
